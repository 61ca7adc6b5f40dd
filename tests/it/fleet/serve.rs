//! `serve`, as an HTTP client sees it.

use std::io::{Read, Write};

use super::{Server, assert_has, damage};
use crate::servers::redis::Redis;
use crate::support::cli::Site;

#[test]
fn the_front_page_puts_trouble_first_and_filters() {
    let site = Site::local();
    site.call("run --key a-fine --node north -- true").ok();
    site.call("pause b-paused").ok();
    site.call("run --key c-failing -- false").exits(1);
    damage(&site, "d-damaged");
    let server = Server::start(&site, "");
    let listed = |path| -> String {
        server.get(path, 200).split("<tr id=\"job-").skip(1).filter_map(|rest| rest.chars().next()).collect()
    };
    assert_eq!(
        ["/", "/?show=failed", "/?q=NORTH", "/?show=paused&q=fine"].map(listed),
        ["cdba", "cd", "a", ""]
    );
    assert_has(&server.get("/job?key=d-damaged", 200), &["unreadable", "cronlock forget"]);
    server.get("/job?key=unknown", 404);
    server.get("/job?key=%00%ff", 404);
    server.get("/../style.css", 404);
}

#[test]
fn keys_reasons_and_output_stay_text() {
    let site = Site::local();
    let key = r#"'<x>"\&'"#;
    site.call(&format!("run --key {key} --node '<x>' --id '<x>' --capture -- echo '</pre><x>'")).ok();
    site.call(&format!("pause {key} --reason '<x>'")).ok();
    let server = Server::start(&site, "");
    for path in ["/", "/?q=%22%3E%3Cx%3E", "/job?key=%3Cx%3E%22%5C%26", "/timeline", "/host?node=%3Cx%3E"] {
        let page = server.get(path, 200);
        assert!(page.contains("&lt;x&gt;") && !page.contains("<x>"), "{page}");
    }
    let metrics = server.get("/metrics", 200);
    assert_has(
        &metrics,
        &[r#"cronlock_runs_total{key="<x>\"\\&",outcome="succeeded"} 1"#, "cronlock_backend_up 1\n"],
    );
    let timeless = |text: &str| text.split_once("# HELP cronlock_backend_up").unwrap().1.to_string();
    assert_eq!(timeless(&metrics), timeless(&site.call("status --prometheus").ok()));
}

#[test]
fn only_plain_reads_for_our_own_name_are_answered() {
    let site = Site::local();
    let server = Server::start(&site, "--allow-host jobs.test");
    let head = server.send("HEAD / HTTP/1.1\r\nHost: jobs.test\r\n\r\n", 200);
    assert!(head.ends_with("\r\n\r\n") && head.contains("default-src 'none'"), "{head}");
    server.send("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n", 403);
    server.send("GET / HTTP/1.1\r\nHost: localhost\r\nHost: other.test\r\n\r\n", 403);
    server.send("GET / HTTP/1.1\r\n\r\n", 403);
    server.send("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nhi", 405);
    server.send("\x16\x03\x01 hello", 400);
    server.send(&format!("GET / HTTP/1.1\r\nHost: localhost\r\nX: {}\r\n\r\n", "x".repeat(20_000)), 431);
    site.call(&format!("serve --listen {}", server.address)).says(78, "cannot listen");
}

#[test]
fn a_password_guards_every_path() {
    let site = Site::local();
    site.write("empty", "\n");
    site.call("serve --listen 127.0.0.1:0 --auth-file empty").says(78, "no password");
    site.write("password", "a:b\n");
    let server = Server::start(&site, "--auth-file password");
    for path in ["/", "/metrics", "/healthz"] {
        let ask = |login, code| {
            server.send(
                &format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\n\r\n"),
                code,
            )
        };
        server.get(path, 401);
        // In Base64: "u:a", nonsense, and "u:a:b".
        assert_has(&ask("dTph", 401), &["Www-Authenticate: Basic"]);
        ask("!", 401);
        ask("dTphOmI=", 200);
    }
}

#[test]
fn idle_clients_lock_nobody_out_and_are_dropped() {
    let site = Site::local();
    let server = Server::start(&site, "");
    let mut idlers: Vec<_> = (0..300).map(|_| server.connect()).collect();
    let mut latest = server.connect();
    latest.write_all(b"GET / HT").unwrap();
    let mut bodiless = server.connect();
    bodiless.write_all(b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n").unwrap();
    server.get("/healthz", 200);
    assert_has(&std::io::read_to_string(bodiless).unwrap(), &["HTTP/1.1 408 "]);
    assert_eq!((idlers[0].read(&mut [0]).unwrap(), latest.read(&mut [0]).unwrap()), (0, 0));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_backend_that_hangs_or_dies_is_reported_until_it_is_back() {
    let mut redis = Redis::start(&[]);
    let site = Site::at(&[redis.url()]);
    let server = Server::start(&site, "--timeout 2s");
    let is_down = || {
        std::thread::scope(|scope| {
            scope.spawn(|| assert_has(&server.get("/", 503), &["The backend is down"]));
            scope.spawn(|| server.get("/job?key=k", 503));
            scope.spawn(|| server.get("/healthz", 503));
            assert_has(&server.get("/metrics", 200), &["cronlock_backend_up 0\n"]);
        });
    };
    server.get("/healthz", 200);
    redis.freeze();
    is_down();
    redis.thaw();
    server.get("/", 200);
    redis.kill();
    is_down();
}
