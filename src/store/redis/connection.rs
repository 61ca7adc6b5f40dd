//! One connection to one server.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Cmd, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, TlsCertificates, Value, cmd,
};

use super::address::NodeAddress;
use super::fault::{self, parse};
use crate::store::tls::{self, TlsFiles};
use crate::store::url::Secret;
use crate::store::{Fault, Result};

/// It only ends the thread of a dead connection. Callers give up, or try elsewhere, much sooner.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct RedisLogin {
    pub user: Option<String>,
    pub password: Option<Secret>,
}

/// All that it takes to connect, but the address.
#[derive(Clone)]
pub struct Dialer {
    pub login: RedisLogin,
    pub db: u32,
    pub tls: Option<TlsCertificates>,
}

/// The driver wants PEM text. It is parsed here too, so that a bad file is named before any call.
pub fn certificates(files: &TlsFiles) -> anyhow::Result<TlsCertificates> {
    let provider = tls::provider();
    if files.roots.is_some() {
        files.load_roots()?;
    }
    if let Some((chain, key)) = files.load_identity()? {
        rustls::sign::CertifiedKey::from_der(chain, key, &provider).context("sslkey does not fit sslcert")?;
    }
    let client_tls = match &files.identity {
        Some((cert, key)) => {
            Some(ClientTlsConfig { client_cert: fs::read(cert)?, client_key: fs::read(key)? })
        }
        None => None,
    };
    Ok(TlsCertificates { client_tls, root_cert: files.roots.as_ref().map(fs::read).transpose()? })
}

impl Dialer {
    pub fn dial(&self, address: &NodeAddress) -> Result<RedisConnection> {
        let connection = self.open(address).map_err(|error| fault::of_link(address, &error))?;
        let mut link = RedisConnection { connection, address: address.clone() };
        // Not left to the driver, which takes any error here for a wrong password. Nor sent with
        // the first call, which would then run as the wrong user or in the wrong database.
        let mut greeting = Vec::new();
        let RedisLogin { user, password } = &self.login;
        if user.is_some() || password.is_some() {
            greeting.push(
                cmd("AUTH").arg(user).arg(password.as_ref().map(Secret::current).unwrap_or_default()).take(),
            );
        }
        if self.db != 0 {
            greeting.push(cmd("SELECT").arg(self.db).take());
        }
        if !greeting.is_empty() {
            link.exchange(&greeting)?.into_iter().try_for_each(parse::<()>)?;
        }
        Ok(link)
    }

    /// Gives what `work` makes of the first server that it succeeds on, starting at `attempt`.
    pub fn dial_any<T>(
        &self,
        addresses: &[NodeAddress],
        attempt: usize,
        work: impl Fn(RedisConnection) -> Result<T>,
    ) -> Result<T> {
        let mut worst = Fault::unreachable("no server is listed");
        let first = attempt.checked_rem(addresses.len()).unwrap_or(0);
        for address in addresses.iter().cycle().skip(first).take(addresses.len()) {
            match self.dial(address).and_then(&work) {
                Ok(found) => return Ok(found),
                Err(fault) if matches!(worst, Fault::Unreachable(_)) => worst = fault,
                Err(_) => {}
            }
        }
        Err(worst)
    }

    fn open(&self, address: &NodeAddress) -> RedisResult<Connection> {
        let address = match (address.clone(), &self.tls) {
            (NodeAddress::Tcp(host, port), Some(_)) => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
            (NodeAddress::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (NodeAddress::Unix(path), _) => ConnectionAddr::Unix(path),
        };
        let info = address
            .into_connection_info()?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true))
            .set_redis_settings(RedisConnectionInfo::default().set_skip_set_lib_name());
        let client = match &self.tls {
            Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
            None => Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(SILENCE_LIMIT)?;
        connection.set_read_timeout(Some(SILENCE_LIMIT))?;
        connection.set_write_timeout(Some(SILENCE_LIMIT))?;
        Ok(connection)
    }
}

pub struct RedisConnection {
    connection: Connection,
    pub address: NodeAddress,
}

impl RedisConnection {
    /// One round trip. An error that the server gives for a command is among the replies.
    pub fn exchange<'a>(&mut self, commands: impl IntoIterator<Item = &'a Cmd>) -> Result<Vec<Value>> {
        let packed: Vec<_> = commands.into_iter().map(Cmd::get_packed_command).collect();
        let mut replies = Vec::new();
        let sent = self.connection.send_packed_command(&packed.concat());
        let received = sent.and_then(|()| {
            packed.iter().try_for_each(|_| self.connection.recv_response().map(|reply| replies.push(reply)))
        });
        match (received, replies.first()) {
            (Ok(()), _) => Ok(replies),
            // A server that is full, or in protected mode, says so and hangs up.
            (Err(_), Some(Value::ServerError(error))) if fault::is_farewell(error) => {
                Err(fault::of_reply(error))
            }
            (Err(error), _) => Err(fault::of_link(&self.address, &error)),
        }
    }

    /// One round trip for a fixed number of commands.
    pub fn ask<const N: usize>(&mut self, commands: [&Cmd; N]) -> Result<[Value; N]> {
        self.exchange(commands)?.try_into().map_err(|_| fault::garbled())
    }
}
