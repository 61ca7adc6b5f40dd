//! The login to PostgreSQL that does not wait for each answer.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cronlock::store::Fault;

use super::super::any_sql::first_read;
use crate::servers::postgres::{PASSWORD, Postgres};
use crate::support::cli::Site;
use crate::support::pki::Authority;
use crate::support::relay::Relay;
use crate::support::store::{assert_refused, try_url};
use crate::support::wait_until;

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_run_takes_five_round_trips() {
    let server = Postgres::new();
    let relay = Relay::to(&[server.port]);
    let site = Site::at(&[relay.reroute(&server.url())]);
    // The first run learns how to log in. A stall of the machine adds a login, so the best run counts.
    wait_until("a run of five round trips", || {
        let before = relay.round_trips();
        site.call("run --key k -- true").ok();
        relay.round_trips() - before <= 5
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn what_a_host_has_learnt_may_be_out_of_date() {
    let (mut server, home) = (Postgres::new(), Site::local());
    let url = &server.url();
    let learn = || (0..2).for_each(|_| try_url(url).unwrap());
    learn();
    let failures = |server: &Postgres| server.log().matches("password authentication failed").count();
    assert_refused(&url.replace(PASSWORD, "wrong"), "password authentication failed");
    assert_eq!(failures(&server), 1);
    server.sql("ALTER ROLE app NOLOGIN");
    assert_refused(url, "not permitted to log in");
    server.sql("ALTER ROLE app LOGIN");

    let authority = Authority::new(&home.path(""), "ours");
    let issued = authority.issue(None, &["127.0.0.1"]);
    for method in ["scram-sha-256", "trust", "scram-sha-256", "password"] {
        server.serve_tls(&issued, &authority.cert, &format!("hostssl all all all {method}"));
        learn();
        try_url(&format!("{url}?channel_binding=disable")).unwrap();
    }
    let hba = server.folder.path().join("data/pg_hba.conf");
    fs::write(hba, "local all all trust\nhostssl all all all reject\nhost all all all md5\n").unwrap();
    server.restart();
    learn();
}

/// Stands before a server, and spoils its SCRAM signature while `spoils` is set.
fn spoiler(server: u16, spoils: Arc<AtomicBool>) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", server))?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        let mut buffer = [0; 1 << 14];
        while let length @ 1.. = server.read(&mut buffer)? {
            let signature = buffer[..length].windows(6).position(|bytes| bytes == b"\0\0\0\x0cv=");
            if let Some(at) = signature.filter(|_| spoils.load(Ordering::Relaxed)) {
                buffer[at + 6..][..8].fill(b'A');
            }
            client.write_all(&buffer[..length])?;
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(client))));
    port
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn no_answer_counts_from_a_server_with_a_wrong_signature() {
    let (server, spoils) = (Postgres::new(), Arc::new(AtomicBool::new(true)));
    let port = spoiler(server.port, spoils.clone());
    let url = &server.url().replace(&format!(":{}/", server.port), &format!(":{port}/"));
    for _before_and_after_learning in 0..2 {
        spoils.store(true, Ordering::Relaxed);
        let result = first_read(url);
        assert!(
            matches!(&result, Err(Fault::Refused(text)) if text.contains("did not confirm")),
            "{result:?}"
        );
        spoils.store(false, Ordering::Relaxed);
        first_read(url).unwrap();
    }
}
