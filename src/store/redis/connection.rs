//! One connection to one server. The `redis` crate packs the commands and parses the replies.
//! The socket is ours, so that TLS is checked as on every other backend.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Parser, RedisError, Value, cmd};
use rustls::StreamOwned;

use super::address::NodeAddress;
use super::diagnosis;
use super::fault::{self, parse};
use crate::store::tls::{self, ClientTls};
use crate::store::url::Secret;
use crate::store::{Fault, Result};

/// It only ends the thread of a dead connection. Callers give up, or try elsewhere, much sooner.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(90);
/// A server that says nothing at all for this long may be waiting for another protocol.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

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
    pub tls: Option<Arc<ClientTls>>,
}

impl Dialer {
    pub fn dial(&self, address: &NodeAddress) -> Result<RedisConnection> {
        let mut link = RedisConnection::open(address, self.tls.as_deref())?;
        // Not sent with the first call, which would then run as the wrong user or in the wrong database.
        let mut greeting = Vec::new();
        let RedisLogin { user, password } = &self.login;
        if user.is_some() || password.is_some() {
            let password = password.as_ref().map(Secret::current).unwrap_or_default();
            greeting.push(cmd("AUTH").arg(user).arg(password).take());
        }
        if self.db != 0 {
            greeting.push(cmd("SELECT").arg(self.db).take());
        }
        if !greeting.is_empty() {
            link.exchange(&greeting)?.into_iter().try_for_each(parse::<()>)?;
            link.has_served = false;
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
}

trait ByteStream: Read + Write {}
impl<T: Read + Write> ByteStream for T {}

pub struct RedisConnection {
    stream: Box<dyn ByteStream>,
    parser: Parser,
    pub address: NodeAddress,
    /// The socket under `stream`, until the server has sent its first byte on it.
    unheard: Option<TcpStream>,
    is_encrypted: bool,
    /// It has answered more than a login, so the URL fits the server.
    has_served: bool,
}

impl RedisConnection {
    fn open(address: &NodeAddress, tls: Option<&ClientTls>) -> Result<Self> {
        let broken = |error: io::Error| fault::of_link(address, &error.into());
        let (stream, unheard): (Box<dyn ByteStream>, _) = match address {
            NodeAddress::Unix(path) => {
                let socket = UnixStream::connect(path).map_err(broken)?;
                socket.set_read_timeout(Some(SILENCE_LIMIT)).map_err(broken)?;
                socket.set_write_timeout(Some(SILENCE_LIMIT)).map_err(broken)?;
                (Box::new(socket), None)
            }
            NodeAddress::Tcp(host, port) => {
                let mut socket = tls::connect((&**host, *port), SILENCE_LIMIT).map_err(broken)?;
                let unheard = Some(socket.try_clone().map_err(broken)?);
                match tls {
                    Some(tls) => {
                        let mut session = tls::session(tls.current(), host)?;
                        session.write_tls(&mut socket).map_err(broken)?;
                        (Box::new(StreamOwned::new(session, socket)), unheard)
                    }
                    None => (Box::new(socket), unheard),
                }
            }
        };
        let (parser, address, is_encrypted) = (Parser::new(), address.clone(), tls.is_some());
        let mut link = Self { stream, parser, address, unheard, is_encrypted, has_served: false };
        if is_encrypted {
            link.await_first_byte()?;
        }
        Ok(link)
    }

    /// One round trip. An error that the server gives for a command is among the replies.
    pub fn exchange<'a>(&mut self, commands: impl IntoIterator<Item = &'a Cmd>) -> Result<Vec<Value>> {
        let packed: Vec<_> = commands.into_iter().map(Cmd::get_packed_command).collect();
        let mut replies = Vec::new();
        if let Err(error) = self.stream.write_all(&packed.concat()).and_then(|()| self.stream.flush()) {
            return Err(self.broken(&error.into()));
        }
        self.await_first_byte()?;
        while replies.len() < packed.len() {
            match (self.parser.parse_value(&mut self.stream), replies.first()) {
                // Only after `track_flushes`. A watch takes any fault for news.
                (Ok(Value::Push { .. }), _) => return Err(Fault::unreachable("a database was flushed")),
                (Ok(reply), _) => replies.push(reply),
                // A server that is full, or in protected mode, says so and hangs up.
                (Err(_), Some(Value::ServerError(error))) if fault::is_farewell(error) => {
                    return Err(fault::of_reply(error));
                }
                (Err(error), _) => return Err(self.broken(&error)),
            }
        }
        self.has_served = true;
        Ok(replies)
    }

    /// One round trip for a fixed number of commands.
    pub fn ask<const N: usize>(&mut self, commands: [&Cmd; N]) -> Result<[Value; N]> {
        self.exchange(commands)?.try_into().map_err(|_| fault::garbled())
    }

    /// Has `FLUSHDB` and `FLUSHALL` fail the exchange that is then under way, even a blocking one.
    /// Returns false if the server will not tell of them.
    pub fn track_flushes(&mut self) -> Result<bool> {
        // Only version 3 of the protocol can push. With OPTIN no key is tracked, and flushes are all that comes.
        let replies = self.ask([cmd("HELLO").arg(3), cmd("CLIENT").arg(&["TRACKING", "ON", "OPTIN"])])?;
        Ok(!replies.iter().any(|reply| matches!(reply, Value::ServerError(_))))
    }

    /// A server that expects TLS and a client that does not, or the reverse, can wait for each
    /// other for ever. That is a mistake in the URL, and must not pass for an outage.
    fn await_first_byte(&mut self) -> Result<()> {
        let Some(socket) = self.unheard.take() else { return Ok(()) };
        let is_silent = socket.set_read_timeout(Some(SUSPECT_AFTER)).is_ok()
            && socket.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        if is_silent && let Some(refusal) = diagnosis::mismatch(&self.address, self.is_encrypted) {
            return Err(refusal);
        }
        socket
            .set_read_timeout(Some(SILENCE_LIMIT))
            .map_err(|error| fault::of_link(&self.address, &error.into()))
    }

    fn broken(&self, error: &RedisError) -> Fault {
        let mismatch =
            if self.has_served { None } else { diagnosis::mismatch(&self.address, self.is_encrypted) };
        mismatch.unwrap_or_else(|| fault::of_link(&self.address, error))
    }
}
