//! Finds the writable host, and agrees with it on TLS as libpq does.

use std::time::Duration;

use postgres::config::SslMode as Negotiation;
use postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::driver::{ON_PRIMARY, Postgres};
use super::fault;
use super::settings::{PostgresHost, PostgresSettings};
use crate::store::blocking::{self, Server, Sharing};
use crate::store::tls::{Reloading, SslMode, TlsFiles};
use crate::store::url::Url;
use crate::store::{Access, Fault, Opener, Result};

pub fn opener(url: Url, access: &Access) -> anyhow::Result<Opener> {
    let settings = PostgresSettings::resolve(url, &|name| std::env::var(name).ok())?;
    let mut access = access.clone();
    if settings.targets.len() == 1 {
        access.timing.hedge_after = access.timing.hedge_costly_login_after;
    }
    Ok(blocking::opener(PostgresServer::new(settings, &access.namespace)?, &access))
}

struct PostgresServer {
    settings: PostgresSettings,
    /// Absent if no connection can use it.
    tls: Option<Reloading<MakeRustlsConnect>>,
    namespace: String,
}

impl PostgresServer {
    fn new(settings: PostgresSettings, namespace: &str) -> anyhow::Result<Self> {
        let PostgresSettings { mode, files, targets, .. } = &settings;
        let encrypts = *mode != SslMode::Disable && !targets.iter().all(PostgresHost::is_socket);
        // Where libpq has a file of authorities, every mode checks against it.
        let check = if files.roots.is_some() { SslMode::VerifyCa.max(*mode) } else { *mode };
        let build = move |files: &TlsFiles| files.for_rustls(check).map(MakeRustlsConnect::new);
        let tls = encrypts.then(|| Reloading::new(files.clone(), build)).transpose()?;
        Ok(Self { settings, tls, namespace: namespace.into() })
    }

    fn config(&self, target: &PostgresHost) -> Config {
        let PostgresSettings { user, database, application, options, channel_binding, .. } = &self.settings;
        let mut config = Config::new();
        config.host(&target.host).port(target.port).user(user).dbname(database);
        config.application_name(application).channel_binding(*channel_binding);
        // This ends the thread of a call that was given up on a dead link.
        config.keepalives_idle(Duration::from_secs(60));
        if let Some(address) = target.address {
            config.hostaddr(address);
        }
        if let Some(password) = self.settings.password(target) {
            config.password(password);
        }
        if let Some(options) = options {
            config.options(options);
        }
        config
    }

    fn log_in(&self, target: &PostgresHost) -> Result<Client> {
        let plain = || self.config(target).ssl_mode(Negotiation::Disable).connect(NoTls);
        let Some(tls) = self.tls.as_ref().filter(|_| !target.is_socket()) else { return Ok(plain()?) };
        let encrypted = |negotiation| self.config(target).ssl_mode(negotiation).connect(tls.current());
        // pg_hba.conf may accept the other way, but a wrong password is wrong both ways.
        let has_other_way = |error: &postgres::Error| !fault::is_wrong_password(error);
        match self.settings.mode {
            SslMode::Allow => match plain() {
                Err(error) if has_other_way(&error) => match error.into() {
                    Fault::Refused(_) => Ok(encrypted(Negotiation::Prefer)?),
                    outage => Err(outage),
                },
                result => Ok(result?),
            },
            SslMode::Prefer => match encrypted(Negotiation::Prefer) {
                Err(error) if has_other_way(&error) => match error.into() {
                    refusal @ Fault::Refused(_) => plain().map_err(|second| match second.into() {
                        Fault::Refused(_) => refusal,
                        outage => outage,
                    }),
                    outage => Err(outage),
                },
                result => Ok(result?),
            },
            _ => Ok(encrypted(Negotiation::Require)?),
        }
    }

    /// `None` if the host is a replica. A lone host is not asked, since each call finds out.
    fn writable(&self, target: &PostgresHost) -> Result<Option<Client>> {
        let mut client = self.log_in(target)?;
        let sql = format!("{ON_PRIMARY}SELECT WHERE current_setting('transaction_read_only') = 'off'");
        let writable = self.settings.targets.len() == 1 || client.execute_typed(&sql, &[])? == 1;
        Ok(writable.then_some(client))
    }
}

impl Server for PostgresServer {
    type Driver = Postgres;

    const IDLE_LIMIT: Option<Duration> = Some(Duration::from_secs(1));

    fn sharing(&self) -> Option<Sharing> {
        let PostgresSettings { targets, user, database, schema, options, mode, single_writer, .. } =
            &self.settings;
        let server = format!("{targets:?}");
        // The user and the options can choose the schema too.
        let tables =
            format!("{:?}", (&server, user, database, schema, options, mode, single_writer, &self.namespace));
        Some(Sharing { server, tables })
    }

    fn connect(&self, attempt: usize) -> Result<Postgres> {
        let targets = &self.settings.targets;
        let mut failure = fault::read_only();
        for target in targets.iter().cycle().skip(attempt % targets.len()).take(targets.len()) {
            match self.writable(target) {
                Ok(Some(client)) => return Ok(Postgres::new(client, &self.namespace, &self.settings)),
                Ok(None) => {}
                // This may be the primary, or a replica may be about to take its place.
                Err(outage @ Fault::Unreachable(_)) => failure = outage,
                Err(refusal) => return Err(refusal),
            }
        }
        Err(failure)
    }
}
