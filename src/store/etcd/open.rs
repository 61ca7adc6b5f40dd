//! From an etcd URL to its store.

use std::sync::{Arc, Mutex};

use anyhow::{bail, ensure};

use super::driver::EtcdDriver;
use super::gateway::{EtcdCluster, Gateway};
use crate::store::Result;
use crate::store::access::{Access, Opener};
use crate::store::blocking::{self, Server};
use crate::store::tls::{self, ClientTls};
use crate::store::url::Url;

const DEFAULT_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "/cronlock";
/// The flags of etcdctl.
const SYNONYMS: [(&str, &str); 3] = [("cacert", "sslrootcert"), ("cert", "sslcert"), ("key", "sslkey")];
const IGNORED: [&str; 4] = ["command-timeout", "dial-timeout", "keepalive-time", "keepalive-timeout"];

pub fn opener(mut url: Url, access: &Access) -> anyhow::Result<Opener> {
    for (theirs, ours) in SYNONYMS {
        url.rename(theirs, ours);
    }
    for name in IGNORED {
        url.take(name);
    }
    let has_tls_scheme = url.scheme == "etcds";
    let tls = tls::take_settings(&mut url, has_tls_scheme)?.map(ClientTls::load).transpose()?;
    url.refuse_other_options()?;
    ensure!(url.has_network_hosts(), "an etcd URL needs a host, as in etcd://HOST:2379");
    let login = match (url.user, url.password) {
        (Some(user), Some(password)) => Some((user, password)),
        (Some(_), None) => bail!("the etcd user has no password; add one, or use --password-file"),
        // A password from the settings may be meant for another backend.
        (None, password) if password.is_none() || password == access.password => None,
        (None, _) => bail!("an etcd password needs a user, as in etcd://USER:PASSWORD@HOST"),
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let endpoints =
        url.hosts.iter().map(|host| format!("{scheme}://{}", host.with_default_port(DEFAULT_PORT)));
    let cluster =
        Arc::new(EtcdCluster { endpoints: endpoints.collect(), tls, login, token: Mutex::default() });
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
        Ok(EtcdDriver {
            gateway: Gateway::new(self.cluster.clone(), attempt),
            root: self.root.clone(),
            granted: None,
        })
    }
}
