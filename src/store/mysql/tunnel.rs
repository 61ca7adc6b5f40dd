//! TLS that checks the server's authority and not its name, which the driver cannot do safely.
//!
//! The driver speaks plaintext to a socket in a private folder, and a thread carries that to the
//! server over TLS. Cloud SQL and a stock MySQL need it, since their certificates list no host.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::{fs, thread};

use mysql::{Conn, OptsBuilder};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use crate::store::tls::{SslMode, TlsFiles};

/// The first bytes of a server's packets during a login.
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
const FAST_LOGIN_SUCCEEDED: [u8; 2] = [0x01, 0x03];

/// A request for TLS is this much of a login, with `CLIENT_SSL` set in its second byte.
const TLS_REQUEST_LENGTH: usize = 32;
const CLIENT_SSL: u8 = 0x08;

pub fn log_in(options: OptsBuilder, host: &str, port: u16, files: &TlsFiles) -> mysql::Result<Conn> {
    let config = files.for_rustls(SslMode::VerifyCa).map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    let server = TcpStream::connect((host, port))?;
    server.set_nodelay(true)?;
    setsockopt(&server, sockopt::KeepAlive, &true).map_err(io::Error::from)?;
    let hang_up = server.try_clone()?;

    let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    let carrier = thread::Builder::new().spawn(move || {
        let (mut driver, _) = listener.accept()?;
        let mut server = StreamOwned::new(tls, server);
        let result = carry_login(&mut driver, &mut server).and_then(|()| carry(&mut driver, &mut server));
        let _ = server.sock.shutdown(Shutdown::Both);
        result
    })?;
    Conn::new(options.socket(Some(path.to_string_lossy()))).map_err(|error| {
        // The thread may be waiting for either side.
        let _ = (hang_up.shutdown(Shutdown::Both), UnixStream::connect(&path));
        match (carrier.join(), error) {
            (_, refusal @ mysql::Error::MySqlError(_)) => refusal,
            (Ok(Err(cause)), _) if cause.kind() == ErrorKind::InvalidData => cause.into(),
            (_, error) => error,
        }
    })
}

/// The request for TLS is a packet that the driver knows nothing of, so until the login ends the
/// server's sequence numbers are one ahead of the driver's.
fn carry_login(
    driver: &mut UnixStream,
    server: &mut StreamOwned<ClientConnection, TcpStream>,
) -> io::Result<()> {
    let (number, greeting) = read_packet(&mut server.sock)?;
    write_packet(driver, number, &greeting)?;
    let (number, mut login) = read_packet(driver)?;
    if login.len() < TLS_REQUEST_LENGTH {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    login[1] |= CLIENT_SSL;
    write_packet(&mut server.sock, number, &login[..TLS_REQUEST_LENGTH])?;
    write_packet(server, number.wrapping_add(1), &login)?;
    loop {
        let (number, answer) = read_packet(server)?;
        write_packet(driver, number.wrapping_sub(1), &answer)?;
        if matches!(answer.first(), Some(&OK | &ERROR)) {
            return Ok(());
        }
        if answer != FAST_LOGIN_SUCCEEDED {
            let (number, reply) = read_packet(driver)?;
            write_packet(server, number.wrapping_add(1), &reply)?;
        }
    }
}

/// Copies both ways until either side hangs up.
fn carry(driver: &mut UnixStream, server: &mut StreamOwned<ClientConnection, TcpStream>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let mut sides =
            [driver.as_fd(), server.sock.as_fd()].map(|side| PollFd::new(side, PollFlags::POLLIN));
        match poll(&mut sides, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        let [from_driver, from_server] = sides.map(|side| side.any().unwrap_or(true));
        if from_driver {
            match driver.read(&mut buffer)? {
                0 => return Ok(()),
                length => server.write_all(&buffer[..length]).and_then(|()| server.flush())?,
            }
        } else if from_server {
            if server.conn.read_tls(&mut server.sock)? == 0 {
                return Ok(());
            }
            let length =
                server.conn.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            io::copy(&mut server.conn.reader().take(length as u64), driver)?;
        }
    }
}

/// A packet is three bytes of length, a sequence number and the payload.
fn read_packet(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let mut payload = vec![0; u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize];
    from.read_exact(&mut payload)?;
    Ok((header[3], payload))
}

fn write_packet(to: &mut impl Write, number: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&payload.len().to_le_bytes()[..3], &[number], payload].concat())?;
    to.flush()
}
