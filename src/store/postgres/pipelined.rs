//! A SCRAM login that takes one round trip where the driver's takes three.
//!
//! ```text
//! startup, SCRAM's first message  ->
//!                                 <-  "use SCRAM", the challenge
//! the proof, the first query      ->
//!                                 <-  the server's signature, "ready", the rows
//! ```
//!
//! PostgreSQL reads these in order however early they come, but a pooler may not. So we go step by
//! step until a [`ScramNote`] says that it is safe. Either way the driver hears nothing from the server
//! until the signature has been checked. It talks to a pipe, which tells it at once that it is in.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::maybe_done;
use postgres_protocol::authentication::sasl::{
    ChannelBinding as Binding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use rustls::ClientConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpStream;
use tokio_postgres::config::{ChannelBinding, SslMode as Negotiation};
use tokio_postgres::{Config, Error, NoTls};
use tokio_rustls::TlsConnector;

use super::client::Connected;
use super::end_point;
use super::scram_note::ScramNote;
use super::settings::PostgresHost;

/// AuthenticationOk and ReadyForQuery.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
/// The kinds of authentication message.
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;
const LONGEST_MESSAGE: usize = 1 << 16;

trait Duplex: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

pub struct PipelinedLogin<'a> {
    pub target: &'a PostgresHost,
    pub config: &'a Config,
    pub tls: Option<ClientConfig>,
    pub note: ScramNote,
}

/// How far a login has come when the driver takes over.
enum LoginStage {
    /// The driver must deal with this message: an error, or a request for another kind of login.
    Answered(Vec<u8>),
    /// The proof is yet to be sent.
    Challenged { scram: Box<ScramSha256>, is_usual_mechanism: bool },
}

impl PipelinedLogin<'_> {
    /// The outer error comes before the password has been used. The driver's own login can then tell
    /// what is wrong, if anything is.
    pub async fn log_in(self, may_hurry: bool) -> io::Result<Result<Connected, Error>> {
        let hurries = may_hurry && self.note.holds();
        let (server, end_point) = self.connect().await?;
        let mut server = BufReader::new(server);
        let (greeting, unfinished, process) = match self.begin(&mut server, end_point, hurries).await? {
            LoginStage::Answered(message) => (message, None, None),
            LoginStage::Challenged { scram, .. } if hurries => (WELCOME.into(), Some(scram), None),
            LoginStage::Challenged { scram, is_usual_mechanism } => {
                match finish(&mut server, *scram, &[]).await {
                    Ok(Ok(process)) => (WELCOME.into(), None, process.filter(|_| is_usual_mechanism)),
                    Ok(Err(refusal)) => (refusal, None, None),
                    Err(error) => (failure("08006", &format!("the login broke off: {error}")), None, None),
                }
            }
        };

        let (ours, theirs) = tokio::io::duplex(LONGEST_MESSAGE);
        let mut pipe = Box::pin(maybe_done(pass_on(server, ours, greeting, unfinished)));
        let mut config = self.config.clone();
        let mut login = Box::pin(config.ssl_mode(Negotiation::Disable).connect_raw(theirs, NoTls));
        let connected = tokio::select! {
            connected = &mut login => connected,
            () = &mut pipe => login.await,
        };
        Ok(connected.map(|(client, connection)| {
            let traffic = async move { tokio::join!(connection, pipe).0 };
            Connected { client, traffic: traffic.boxed_local(), claim: process.map(|id| (self.note, id)) }
        }))
    }

    /// With TLS it also gives the digest of the server's certificate, to bind the login to.
    async fn connect(&self) -> io::Result<(Box<dyn Duplex>, Option<Vec<u8>>)> {
        let PostgresHost { host, address, port } = self.target;
        let mut socket = match address {
            Some(address) => TcpStream::connect((*address, *port)).await?,
            None => TcpStream::connect((host.as_str(), *port)).await?,
        };
        socket.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(self.config.get_keepalives_idle());
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;

        let Some(tls) = self.tls.clone() else { return Ok((Box::new(socket), None)) };
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' if self.config.get_ssl_mode() == Negotiation::Prefer => return Ok((Box::new(socket), None)),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        let name = host.clone().try_into().map_err(io::Error::other)?;
        let stream = TlsConnector::from(Arc::new(tls)).connect(name, socket).await?;
        let end_point =
            stream.get_ref().1.peer_certificates().and_then(|chain| end_point::of(chain.first()?));
        Ok((Box::new(stream), end_point))
    }

    async fn begin(
        &self,
        server: &mut impl Duplex,
        end_point: Option<Vec<u8>>,
        hurries: bool,
    ) -> io::Result<LoginStage> {
        let config = self.config;
        let end_point = end_point.filter(|_| config.get_channel_binding() != ChannelBinding::Disable);
        let start = |offers_binding: bool, to: &mut BytesMut| {
            let (mechanism, binding) = match (&end_point, offers_binding) {
                (Some(digest), true) => (SCRAM_SHA_256_PLUS, Binding::tls_server_end_point(digest.clone())),
                (Some(_), false) => (SCRAM_SHA_256, Binding::unrequested()),
                (None, _) => (SCRAM_SHA_256, Binding::unsupported()),
            };
            let scram = ScramSha256::new(config.get_password().unwrap_or_default(), binding);
            frontend::sasl_initial_response(mechanism, scram.message(), to).map(|()| scram)
        };
        let parameters = [
            ("client_encoding", Some("UTF8")),
            ("user", config.get_user()),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("application_name", config.get_application_name()),
        ];
        let mut request = BytesMut::new();
        let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        frontend::startup_message(given, &mut request)?;
        // PostgreSQL offers binding whenever there is TLS, and refuses a mechanism that it did not offer.
        let started = hurries.then(|| start(true, &mut request)).transpose()?;
        send(server, &request.split()).await?;

        let answer = receive(server).await?;
        let offers = |name: &str| {
            let names = authentication(&answer, SASL).unwrap_or_default();
            names.split(|byte| *byte == 0).any(|offered| offered == name.as_bytes())
        };
        if is_error(&answer) {
            return Ok(LoginStage::Answered(answer));
        }
        let is_usual_mechanism = offers(if end_point.is_some() { SCRAM_SHA_256_PLUS } else { SCRAM_SHA_256 });
        let mut scram = match started {
            Some(scram) if is_usual_mechanism => scram,
            Some(_) => {
                self.note.write(false);
                return Err(io::ErrorKind::Unsupported.into());
            }
            None if offers(SCRAM_SHA_256) => {
                let scram = start(offers(SCRAM_SHA_256_PLUS), &mut request)?;
                send(server, &request).await?;
                scram
            }
            None => return Ok(LoginStage::Answered(answer)),
        };

        let answer = receive(server).await?;
        if is_error(&answer) {
            return Ok(LoginStage::Answered(answer));
        }
        scram.update(authentication(&answer, SASL_CONTINUE).ok_or(io::ErrorKind::InvalidData)?)?;
        Ok(LoginStage::Challenged { scram: Box::new(scram), is_usual_mechanism })
    }
}

/// Sends the proof and then `query`, and reads until the server is ready. Gives the number of its
/// process, or an error message for the driver.
async fn finish(
    server: &mut impl Duplex,
    mut scram: ScramSha256,
    query: &[u8],
) -> io::Result<Result<Option<i32>, Vec<u8>>> {
    let mut request = BytesMut::new();
    frontend::sasl_response(scram.message(), &mut request)?;
    request.extend_from_slice(query);
    send(server, &request).await?;

    let answer = receive(server).await?;
    if is_error(&answer) {
        return Ok(Err(answer));
    }
    if let Err(error) = scram.finish(authentication(&answer, SASL_FINAL).unwrap_or_default()) {
        return Ok(Err(failure("28P01", &format!("the server did not confirm the password: {error}"))));
    }
    let mut process = None;
    loop {
        let message = receive(server).await?;
        match message[..] {
            [b'E', ..] => return Ok(Err(message)),
            [b'K', _, _, _, _, a, b, c, d, ..] => process = Some(i32::from_be_bytes([a, b, c, d])),
            [b'Z', ..] => return Ok(Ok(process)),
            _ => {}
        }
    }
}

/// Answers the driver's startup with `greeting`, and then joins it to the server until either hangs up.
async fn pass_on(
    mut server: impl Duplex,
    mut driver: DuplexStream,
    greeting: Vec<u8>,
    unfinished: Option<Box<ScramSha256>>,
) -> io::Result<()> {
    let length = driver.read_u32().await?.saturating_sub(4);
    tokio::io::copy(&mut (&mut driver).take(length.into()), &mut tokio::io::sink()).await?;
    driver.write_all(&greeting).await?;
    if let Some(scram) = unfinished {
        let mut query = Vec::with_capacity(LONGEST_MESSAGE);
        driver.read_buf(&mut query).await?;
        if let Err(refusal) = finish(&mut server, *scram, &query).await? {
            // The login has returned, so only a new one can try the other way that `sslmode` allows.
            let may_depend_on_tls = refusal.split(|byte| *byte == 0).any(|field| field == b"C28000");
            return if may_depend_on_tls { Ok(()) } else { driver.write_all(&refusal).await };
        }
    }
    let ((mut requests, mut to_driver), (mut answers, mut to_server)) =
        (tokio::io::split(driver), tokio::io::split(server));
    tokio::select! {
        sent = tokio::io::copy(&mut requests, &mut to_server) => sent?,
        received = tokio::io::copy(&mut answers, &mut to_driver) => received?,
    };
    to_server.shutdown().await
}

async fn send(server: &mut impl Duplex, bytes: &[u8]) -> io::Result<()> {
    server.write_all(bytes).await?;
    server.flush().await
}

/// One message, with its kind and its length.
async fn receive(server: &mut impl Duplex) -> io::Result<Vec<u8>> {
    let mut head = [0; 5];
    server.read_exact(&mut head).await?;
    let [_, length @ ..] = head;
    let length = usize::try_from(u32::from_be_bytes(length)).unwrap_or(usize::MAX);
    if !(4..=LONGEST_MESSAGE).contains(&length) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = head.to_vec();
    message.resize(1 + length, 0);
    server.read_exact(&mut message[head.len()..]).await?;
    Ok(message)
}

fn is_error(message: &[u8]) -> bool {
    message.starts_with(b"E")
}

/// What an authentication message of this kind carries.
fn authentication(message: &[u8], kind: u32) -> Option<&[u8]> {
    message.strip_prefix(b"R")?.get(4..)?.strip_prefix(&kind.to_be_bytes())
}

/// An error message as a server would send it.
fn failure(code: &str, text: &str) -> Vec<u8> {
    let fields = format!("SFATAL\0C{code}\0M{}\0\0", text.replace('\0', " "));
    let length = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
    [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat()
}
