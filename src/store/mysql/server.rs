//! From a URL to a store.

use std::sync::Arc;
use std::time::Duration;

use super::driver::Mysql;
use super::login::MysqlLogin;
use super::pin::Pins;
use super::session::MysqlSession;
use super::settings::{MysqlAddress, MysqlSettings};
use crate::store::blocking::{self, Server, Sharing};
use crate::store::url::Url;
use crate::store::{Access, Opener, Result};

pub fn opener(url: Url, access: &Access) -> anyhow::Result<Opener> {
    let settings = MysqlSettings::resolve(url)?;
    let single_writer = settings.single_writer;
    let server = match &settings.address {
        MysqlAddress::Socket(path) => path.clone(),
        MysqlAddress::Tcp(host, port) => format!("{host}:{port}"),
    };
    let MysqlSettings { user, database, mode, .. } = &settings;
    let tables = format!("{:?}", (&server, user, database, mode, single_writer, &access.namespace));
    let sharing = Sharing { server, tables };
    let login = Arc::new(MysqlLogin::new(settings)?);
    let pins = Arc::new(Pins::new(login.clone(), access.timing.lease.ttl));
    Ok(blocking::opener(
        MysqlServer { login, pins, single_writer, sharing, namespace: access.namespace.clone() },
        access,
    ))
}

struct MysqlServer {
    login: Arc<MysqlLogin>,
    pins: Arc<Pins>,
    single_writer: bool,
    sharing: Sharing,
    namespace: String,
}

impl Server for MysqlServer {
    type Driver = Mysql;

    const IDLE_LIMIT: Option<Duration> = Some(Duration::from_secs(1));

    fn sharing(&self) -> Option<Sharing> {
        Some(self.sharing.clone())
    }

    fn connect(&self, _attempt: usize) -> Result<Mysql> {
        let session = MysqlSession::brief(self.login.log_in(None)?);
        Ok(Mysql::new(session, &self.namespace, self.pins.clone(), self.single_writer))
    }
}
