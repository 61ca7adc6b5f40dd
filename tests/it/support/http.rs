//! A loopback HTTP server that answers some requests itself, and passes the others on.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// A status and a body.
pub type Answer = (u16, String);

pub struct HttpMock {
    pub address: SocketAddr,
    /// The first line and the headers of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl HttpMock {
    /// Where `answer` gives nothing, the request goes to the loopback port `behind`.
    pub fn start(
        behind: Option<u16>,
        answer: impl Fn(&str) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let (requests, answer) = (Arc::downgrade(&mock.requests), Arc::new(answer));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Some(requests), answer) = (requests.upgrade(), answer.clone()) else { return };
                thread::spawn(move || {
                    serve(client, behind, |head| {
                        requests.lock().unwrap().push(head.into());
                        answer(head)
                    })
                });
            }
        });
        mock
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn serve(
    mut client: TcpStream,
    behind: Option<u16>,
    answer: impl Fn(&str) -> Option<Answer>,
) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if let Some((status, text)) = answer(&head) {
        return write!(
            client,
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
            text.len()
        );
    }
    let mut server = TcpStream::connect(("127.0.0.1", behind.unwrap()))?;
    server.write_all(&[head.trim_end().as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
    io::copy(&mut server, &mut client).map(drop)
}
