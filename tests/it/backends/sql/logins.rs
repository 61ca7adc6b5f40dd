//! Logins that change or fail while cronlock is at work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Duration;

use super::super::any_sql::first_read;
use crate::servers::mysql::{self, Mysql};
use crate::servers::postgres::{self, Postgres};
use crate::support::cli::Site;
use crate::support::pki::{Authority, Issued};
use crate::support::store::{assert_refused, try_url};

/// Runs a job through each URL, and has `rotate` make all their first logins useless.
fn jobs_outlast(urls: &[String], rotate: impl FnOnce()) {
    const TTL: Duration = Duration::from_secs(8);
    let sites: Vec<_> = urls.iter().map(|url| Site::at(std::slice::from_ref(url))).collect();
    let workers: Vec<_> =
        sites.iter().map(|site| site.start_worker("a", &format!("--ttl {}", TTL.as_secs()))).collect();
    rotate();
    sleep(TTL);
    for (site, worker) in sites.iter().zip(workers) {
        site.end_worker("a");
        worker.wait().exits(0);
        assert_eq!(site.state().running().count(), 0);
    }
}

/// Writes a client certificate for `name` over the same two files, and gives their options.
fn certify(authority: &Authority, name: &str) -> String {
    let Issued { cert, key } = authority.issue(Some(name), &[]);
    let [to_cert, to_key] = ["client.crt", "client.key"].map(|name| cert.with_file_name(name));
    fs::rename(cert, &to_cert).unwrap();
    fs::rename(key, &to_key).unwrap();
    format!("sslmode=require&sslcert={}&sslkey={}", to_cert.display(), to_key.display())
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn rotation_kills_no_job_on_postgres() {
    let (mut server, home) = (Postgres::new(), Site::local());
    let [old, new] = ["old", "new"].map(|name| Authority::new(&home.path(""), name));
    server.sql("CREATE ROLE certified LOGIN IN ROLE app");
    let issued = old.issue(None, &["127.0.0.1"]);
    let hba = "hostssl all certified all cert\nhost all app all scram-sha-256";
    server.serve_tls(&issued, &old.cert, hba);
    try_url(&server.url()).unwrap();
    let write = |password: &str| {
        let passfile = home.write("pgpass", format!("*:*:*:app:{password}\n"));
        fs::set_permissions(&passfile, fs::Permissions::from_mode(0o600)).unwrap();
        (home.write("password", password), passfile)
    };
    let (file, passfile) = write(postgres::PASSWORD);
    let url = server.url().replace(postgres::PASSWORD, "");
    let urls = [
        format!("{url}?password_file={}", file.display()),
        format!("{url}?passfile={}", passfile.display()),
        format!("{url}?user=certified&{}", certify(&old, "certified")),
    ];
    jobs_outlast(&urls, || {
        server.sql("ALTER ROLE app PASSWORD 'rotated'");
        write("rotated");
        certify(&new, "certified");
        server.sql(&format!("ALTER SYSTEM SET ssl_ca_file = '{}'", new.cert.display()));
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename <> 'postgres'");
        server.sql("SELECT pg_reload_conf()");
    });
}

fn serve_tls(server: &mut Mysql) -> Authority {
    let authority = Authority::new(server.folder.path(), "ours");
    let Issued { cert, key } = authority.issue(Some("server"), &["127.0.0.1"]);
    let files = [("cert", &cert), ("key", &key), ("ca", &authority.cert)];
    server.options = files.map(|(name, path)| format!("--ssl-{name}={}", path.display())).into();
    server.restart();
    authority
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn rotation_kills_no_job_on_mysql() {
    let (mut server, home) = (Mysql::new(), Site::local());
    let authority = serve_tls(&mut server);
    let require = |name: &str| format!("certified REQUIRE SUBJECT '/O=cronlock tests/CN={name}'");
    server.sql(&format!("CREATE USER {}; GRANT ALL ON app.* TO certified", require("old")));
    let urls = [
        format!(
            "{}?password_file={}",
            server.url().replace(mysql::PASSWORD, ""),
            home.write("password", mysql::PASSWORD).display()
        ),
        format!("mysql://certified@127.0.0.1:{}/app?{}", server.port, certify(&authority, "old")),
    ];
    jobs_outlast(&urls, || {
        server.sql(&format!("ALTER USER app IDENTIFIED BY 'rotated'; ALTER USER {}", require("new")));
        home.write("password", "rotated");
        certify(&authority, "new");
        server.sql("KILL USER app; KILL USER certified");
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_wrong_password_is_tried_once_and_ed25519_works() {
    let mut server = Mysql::new();
    let tries = |server: &Mysql, options: &str| {
        let denied = || server.log().matches("Access denied").count();
        let before = denied();
        first_read(&(server.url().replace(mysql::PASSWORD, "wrong") + options)).unwrap_err();
        denied() - before
    };
    assert_eq!(tries(&server, ""), 1);
    serve_tls(&mut server);
    // This host had noted that the server lacks TLS, and learns otherwise.
    tries(&server, "");
    assert_eq!(tries(&server, ""), 1);
    for mode in ["disable", "allow", "prefer", "require"] {
        assert_eq!(tries(&server, &format!("?sslmode={mode}")), 1);
    }

    server.sql("ALTER USER app REQUIRE SSL");
    try_url(&server.url()).unwrap();

    let password = mysql::PASSWORD;
    server.sql(&format!(
        "INSTALL SONAME 'auth_ed25519'; ALTER USER app IDENTIFIED VIA ed25519 USING PASSWORD('{password}')"
    ));
    try_url(&server.url()).unwrap();
    assert_refused(&server.url().replace(password, "wrong"), "Access denied");
    server.sql("UNINSTALL SONAME 'auth_ed25519'");
    assert_refused(&server.url(), "is not loaded");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_moment_of_read_only_costs_no_run() {
    let (mysql, postgres) = (Mysql::new(), Postgres::new());
    let set = |on: u8| {
        mysql.sql(&format!("SET GLOBAL read_only = {on}"));
        postgres.sql(&format!("ALTER ROLE app SET default_transaction_read_only = {on}"));
    };
    set(1);
    let sites = [mysql.url(), postgres.url()].map(|url| Site::at(&[url]));
    let runs =
        sites.each_ref().map(|site| site.spawn(&mut site.command("run --connect-timeout 60 -- echo ran")));
    for site in &sites {
        site.call("run --connect-timeout 4 -- true").says(69, "read-only");
    }
    set(0);
    for run in runs {
        assert_eq!(run.wait().ok(), "ran\n");
    }
}
