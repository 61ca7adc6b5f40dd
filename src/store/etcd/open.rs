//! From an etcd URL to its store.

use std::sync::{Arc, Mutex};

use anyhow::{bail, ensure};

use super::driver::EtcdDriver;
use super::gateway::{EtcdCluster, Gateway};
use crate::store::Result;
use crate::store::access::{Access, Opener};
use crate::store::blocking::{self, Server};
use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::Url;

const DEFAULT_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "/cronlock";

pub fn opener(mut url: Url, access: &Access) -> anyhow::Result<Opener> {
    let encrypted = url.scheme == "etcds";
    let files = TlsFiles::take_if(&mut url, encrypted)?;
    url.refuse_other_options()?;
    ensure!(
        !url.hosts.is_empty() && url.hosts.iter().all(|host| !host.name.is_empty()),
        "an etcd URL needs a host, as in etcd://HOST:2379"
    );
    if let Some(files) = files.as_ref().filter(|files| files.identity.is_some()) {
        // The HTTP client would panic on a key that does not fit its certificate.
        files.for_rustls(SslMode::Prefer)?;
    }
    let login = match (url.user, url.password) {
        (Some(user), Some(password)) => Some((user, password)),
        (Some(_), None) => bail!("the etcd user has no password; add one, or use --password-file"),
        // A password from the settings may be meant for another backend.
        (None, password) if password.is_none() || password == access.password => None,
        (None, _) => bail!("an etcd password needs a user, as in etcd://USER:PASSWORD@HOST"),
    };
    let scheme = if encrypted { "https" } else { "http" };
    let endpoints =
        url.hosts.iter().map(|host| format!("{scheme}://{}", host.with_default_port(DEFAULT_PORT)));
    let cluster = Arc::new(EtcdCluster {
        endpoints: endpoints.collect(),
        tls: files.as_ref().map(TlsFiles::for_http).transpose()?,
        login,
        token: Mutex::default(),
    });
    let prefix = Some(url.path.trim_end_matches('/')).filter(|path| !path.is_empty());
    let root = format!("{}/{}", prefix.unwrap_or(DEFAULT_PREFIX), access.namespace);
    Ok(blocking::opener(Etcd { cluster, root }, access))
}

struct Etcd {
    cluster: Arc<EtcdCluster>,
    root: String,
}

impl Server for Etcd {
    type Driver = EtcdDriver;

    const LISTENS: bool = true;

    fn connect(&self, attempt: usize) -> Result<EtcdDriver> {
        Ok(EtcdDriver { gateway: Gateway::new(self.cluster.clone(), attempt), root: self.root.clone() })
    }
}
