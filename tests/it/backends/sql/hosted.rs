//! Poolers and hosted services. Where Debian lacks the program, a stand-in gives its errors.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use cronlock::store::Fault;

use super::super::any_sql::{self, findings, first_read};
use super::super::{assert_rejected, assert_unreachable};
use crate::servers::mysql::Mysql;
use crate::servers::postgres::{self, PASSWORD, Pgpool, Postgres};
use crate::support::cli::Site;
use crate::support::pki::{Authority, Issued};
use crate::support::store::{assert_refused, try_url};

/// Serves each connection to a new loopback port, and gives that port.
fn stand_in(serve: impl Fn(TcpStream) -> io::Result<()> + Send + 'static) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(client))));
    port
}

/// What comes of a server that answers the login (FATAL) or the first query (ERROR) with this error.
fn postgres_says(severity: &'static str, code: &'static str, text: &'static str) -> Result<(), Fault> {
    let message =
        |kind: u8, body: &[u8]| [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let port = stand_in(move |mut client| {
        let (mut request, ready) = ([0; 1 << 14], message(b'Z', b"I"));
        let _ = client.read(&mut request)?;
        if severity == "ERROR" {
            client.write_all(&[message(b'R', &[0; 4]), ready.clone()].concat())?;
            let _ = client.read(&mut request)?;
        }
        let error = message(b'E', format!("S{severity}\0C{code}\0M{text}\0\0").as_bytes());
        client.write_all(&[error, ready].concat())?;
        io::copy(&mut client, &mut io::sink()).map(drop)
    });
    first_read(&format!("postgres://app:x@127.0.0.1:{port}/app?sslmode=disable"))
}

fn mysql_packet(number: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[number], payload].concat()
}

fn mysql_error(number: u8, code: u16, state: &str, text: &str) -> Vec<u8> {
    mysql_packet(number, &[&[0xff][..], &code.to_le_bytes(), format!("#{state}{text}").as_bytes()].concat())
}

fn read_mysql_packet(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    from.read_exact(&mut packet)?;
    let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    from.take(length.into()).read_to_end(&mut packet)?;
    Ok(packet)
}

/// What comes of a server without TLS that answers the login with this error.
fn mysql_says(code: u16, state: &'static str, text: &'static str) -> Result<(), Fault> {
    let port = stand_in(move |mut client| {
        let greeting = b"\x0a8.0.40\0\x01\0\0\0scramble\0\x0f\xa2\x2d\x02\0\x0f\0\x15\0\0\0\0\0\0\0\0\0\0twelve bytes\0mysql_native_password\0";
        client.write_all(&mysql_packet(0, greeting))?;
        read_mysql_packet(&mut client)?;
        client.write_all(&mysql_error(2, code, state, text))
    });
    first_read(&format!("mysql://app:x@127.0.0.1:{port}/app"))
}

#[track_caller]
fn assert_final(result: Result<(), Fault>, remedy: &str) {
    assert!(matches!(&result, Err(Fault::Refused(text)) if text.contains(remedy)), "{result:?}");
}

#[test]
fn passing_errors_are_outages() {
    for (severity, code, text) in [
        ("FATAL", "XX000", "Max client connections reached"),
        ("ERROR", "XX000", "Couldn't connect to compute node"),
        ("FATAL", "XX000", "{:shutdown, :db_termination}"),
        ("FATAL", "57P03", "the database system is shutting down"),
        ("ERROR", "55000", "recovery is in progress"),
        ("ERROR", "25006", "read-only"),
    ] {
        assert_unreachable(postgres_says(severity, code, text), text);
    }
    for (code, state, text) in [
        (1105, "HY000", "primary is not serving, there may be a reparent operation in progress"),
        (1047, "08S01", "WSREP has not yet prepared node for application use"),
        (1290, "HY000", "read-only"),
        (1836, "HY000", "read-only"),
    ] {
        assert_unreachable(mysql_says(code, state, text), text);
    }
}

#[test]
fn lasting_errors_have_their_own_remedies() {
    for (severity, code, text, remedy) in [
        ("FATAL", "XX000", "Tenant or user not found", "project after a dot"),
        (
            "ERROR",
            "XX000",
            "password authentication failed for user 'app'",
            "check the user and the password",
        ),
        (
            "ERROR",
            "XX000",
            "connection is insecure (try using `sslmode=require`)",
            "sslmode=require or stronger",
        ),
        ("ERROR", "42883", "unknown function: row_security_active()", "CockroachDB"),
        ("ERROR", "0A000", "unimplemented", "CockroachDB"),
    ] {
        assert_final(postgres_says(severity, code, text), remedy);
    }
    for (code, state, text, remedy) in [
        (3955, "HY000", "Account is blocked for 1 day(s)", "unlocked"),
        (1251, "08004", "Client does not support authentication protocol", "caching_sha2_password"),
        (
            1064,
            "42000",
            "You have an error in your SQL syntax; check your TiDB version",
            "lack some of their SQL",
        ),
        (1235, "42000", "VT12001: unsupported", "lack some of their SQL"),
    ] {
        assert_final(mysql_says(code, state, text), remedy);
    }
}

#[test]
fn a_url_that_libpq_refuses_never_runs_the_job_unlocked() {
    for url in [
        "postgres://[::1",
        "postgres://[]/db",
        "postgres://127.0.0.1/d%zz",
        "postgres://127.0.0.1/d?schema=a%22b",
    ] {
        let output = Site::at(&[url.into()]).call("run --on-unavailable run -- echo ran");
        assert_eq!((output.code(), &*output.stdout), (78, ""), "{url}");
    }
    assert_rejected(
        "postgres://127.0.0.1/d?a=1&pgbouncer=true&sslfactory=x",
        "no option `a` or `sslfactory`",
    );
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_is_tried_when_plaintext_is_refused_as_vitess_does() {
    const CLIENT_SSL: u8 = 0x08;
    let mut server = Mysql::new();
    let Issued { cert, key } = Authority::new(server.folder.path(), "ours").issue(None, &["127.0.0.1"]);
    server.options = vec![format!("--ssl-cert={}", cert.display()), format!("--ssl-key={}", key.display())];
    server.restart();
    let real = server.port;
    let port = stand_in(move |mut client| {
        let mut server = TcpStream::connect(("127.0.0.1", real))?;
        client.write_all(&read_mysql_packet(&mut server)?)?;
        let login = read_mysql_packet(&mut client)?;
        if login[5] & CLIENT_SSL == 0 {
            let text = "server does not allow insecure connections, client must use SSL/TLS";
            return client.write_all(&mysql_error(2, 1105, "HY000", text));
        }
        server.write_all(&login)?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
        Ok(())
    });
    let url = server.url().replace(&real.to_string(), &port.to_string());
    try_url(&url).unwrap();
    assert_refused(&format!("{url}?sslmode=disable"), "use sslmode=require");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn pgpool_sends_every_call_to_the_primary() {
    let primary = Postgres::new();
    let standby = primary.replica();
    let pgpool = Pgpool::before(&primary, &standby);
    let site = Site::at(&[pgpool.url()]);
    // Each connection picks one of the two servers for its reads.
    for id in 0..12 {
        site.call(&format!("run --key k --id {id} -- true")).ok();
        first_read(&pgpool.url()).unwrap();
    }
    any_sql::texts_and_leases_are_exact(&pgpool.url());
    assert!(findings(&pgpool.url()).contains("asynchronous"));
    assert_refused(&pgpool.url().replace(PASSWORD, "wrong"), "password");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_schema_in_the_url_holds_the_tables_also_through_a_pooler() {
    let (server, pooler) = postgres::with_pooler();
    server.sql("CREATE SCHEMA \"My-jobs\" AUTHORIZATION app");
    let url = format!("{}?pgbouncer=true&connection_limit=1&schema=My-jobs", pooler.url());
    any_sql::one_contender_wins_each_key(&url, 5);
    let schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'cronlock%'";
    assert_eq!(server.sql(schemas), "My-jobs");
    assert_refused(&url.replace("My-jobs", "missing"), "create the schema");
}

/// These are the roles and the default grants of a Supabase project.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_tables_are_closed_to_a_web_api() {
    let server = Postgres::new();
    server.sql(
        "CREATE ROLE anon; CREATE ROLE authenticated;
         ALTER DEFAULT PRIVILEGES FOR ROLE app IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated",
    );
    any_sql::one_contender_wins_each_key(&server.url(), 5);
    let grants =
        "SELECT count(*) FROM information_schema.table_privileges WHERE grantee IN ('anon', 'authenticated')";
    assert_eq!((&*server.sql(grants), &*findings(&server.url())), ("0", ""));
    server.sql("GRANT SELECT ON cronlock_entries TO anon");
    assert!(findings(&server.url()).contains("cronlock_entries is open to anon"));
}
