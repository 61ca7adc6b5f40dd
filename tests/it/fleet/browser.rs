//! The dashboard in a real browser.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{Server, assert_has};
use crate::support::cli::{Output, Running, Site};
use crate::support::unique;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --enable-logging=stderr --dump-dom";

/// Prints the page as it stands after this many milliseconds of the browser's own, faster clock.
fn open(site: &Site, address: &str, path: &str, millis: u32) -> Running {
    let mut chromium = site.program("chromium");
    chromium.args(FLAGS.split_whitespace()).args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.arg(format!("--user-data-dir={}", site.path(&unique()).display()));
    site.spawn(chromium.arg(format!("--virtual-time-budget={millis}")).arg(format!("http://{address}{path}")))
}

/// A script's error and a breach of the content security policy both go to the console.
#[track_caller]
fn page(browser: Running) -> String {
    let Output { stdout, stderr, .. } = browser.wait().exits(0);
    assert!(!stderr.contains(":CONSOLE"), "{stderr}");
    stdout
}

#[test]
#[ignore = "needs chromium"]
fn pages_load_cleanly_and_refresh_themselves() {
    let site = Site::local();
    site.call("run --key k --node north --capture -- echo '<script>document.title = 1</script>'").ok();
    let server = Server::start(&site, "");
    let job = page(open(&site, &server.address, "/job?key=k", 1000));
    assert_has(
        &job,
        &["<title>k · cronlock</title>", "&lt;script&gt;document.title", "<rect class=\"succeeded\""],
    );

    // The first answer comes from an empty namespace, so only a refresh can show the job.
    let empty = Server::start(&site, "--namespace empty");
    let front = page(open(&site, &switch(&empty.address, &server.address), "/", 12_000));
    assert_has(
        &front,
        &["<title>Jobs · cronlock</title>", "href=\"job?key=k\"", "<b>empty</b>", "role=\"alert\" hidden"],
    );
}

/// An address that passes its first request to one server, and all later ones to another.
fn switch(first: &str, then: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (first, then) = (Arc::new(Mutex::new(Some(first.to_string()))), then.to_string());
    let pass_on = move |mut client: TcpStream| {
        let mut request = [0; 8192];
        let Ok(length @ 1..) = client.read(&mut request) else { return };
        let mut server = TcpStream::connect(first.lock().unwrap().take().unwrap_or(then)).unwrap();
        server.write_all(&request[..length]).unwrap();
        let _ = std::io::copy(&mut server, &mut client);
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let pass_on = pass_on.clone();
            thread::spawn(|| pass_on(client));
        }
    });
    address
}
