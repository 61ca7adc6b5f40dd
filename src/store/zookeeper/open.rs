//! From a ZooKeeper URL to its store.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use zookeeper_client::Acls;

use super::connection::Ensemble;
use super::session::ZkSession;
use super::store::ZooKeeper;
use super::tree::Tree;
use crate::store::access::{Access, Opener};
use crate::store::tls::{self, SslMode};
use crate::store::url::Url;

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_CHROOT: &str = "/cronlock";
/// The protocol counts milliseconds in 32 bits.
const LONGEST_SESSION: Duration = Duration::from_millis(i32::MAX as u64);

pub fn opener(mut url: Url, access: &Access) -> anyhow::Result<Opener> {
    let has_tls_scheme = url.scheme == "zks";
    let (mode, files) = tls::take_settings(&mut url, has_tls_scheme)?.unzip();
    ensure!(
        mode.is_none_or(|mode| mode == SslMode::VerifyFull),
        "the ZooKeeper driver always checks a certificate and its name; remove sslmode, or say verify-full"
    );
    url.refuse_other_options()?;
    ensure!(url.has_network_hosts(), "a ZooKeeper URL needs a host, as in zk://HOST:2181");
    let chroot = Some(url.path.trim_end_matches('/')).filter(|path| !path.is_empty());
    let chroot = chroot.unwrap_or(DEFAULT_CHROOT);
    ensure!(
        chroot.split('/').skip(1).all(|name| !["", ".", ".."].contains(&name)),
        "the chroot of a ZooKeeper URL must be a plain path, as in zk://HOST/apps/cronlock"
    );

    let connector = zookeeper_client::Client::connector()
        .with_session_timeout(access.timing.lease.ttl.min(LONGEST_SESSION));
    let (mut login, mut acls) = (None, Acls::anyone_all());
    match (&url.user, &url.password) {
        (Some(user), Some(password)) => {
            login = Some((user.clone(), password.clone()));
            acls = Acls::creator_all();
        }
        (Some(_), None) => bail!("the ZooKeeper user has no password; add one, or use --password-file"),
        // A password from the settings may be meant for another backend.
        (None, password) => ensure!(
            password.is_none() || *password == access.password,
            "a ZooKeeper password needs a user, as in zk://USER:PASSWORD@HOST"
        ),
    }
    #[cfg(not(feature = "zookeeper-tls"))]
    ensure!(files.is_none(), "this build has no zks://; build cronlock with `--features zookeeper-tls`");
    let servers = Arc::new(Ensemble {
        addresses: url.hosts.iter().map(|host| host.with_default_port(DEFAULT_PORT)).collect(),
        connector,
        login,
        #[cfg(feature = "zookeeper-tls")]
        tls: files.map(|files| tls::Reloading::new(files, super::tls::Tls::load)).transpose()?,
    });
    let tree = Tree { root: format!("{chroot}/{}", access.namespace), acls };
    let (hedge_after, ttl) = (access.timing.hedge_after, access.timing.lease.ttl);
    Ok(Rc::new(move || {
        let session = ZkSession::new(servers.clone(), hedge_after);
        Box::new(ZooKeeper { session, tree: tree.clone(), ttl })
    }))
}
