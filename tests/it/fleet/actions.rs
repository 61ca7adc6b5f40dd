//! `serve --allow-actions`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Server, assert_has, status};
use crate::servers::Backend;
use crate::support::cli::Site;

crate::on_backends!(all: each_action_is_done_and_goes_on_record);

struct Visitor<'a> {
    server: &'a Server,
    user: &'a str,
}

impl Visitor<'_> {
    #[track_caller]
    fn send(&self, line: &str, headers: &str, body: &str, code: u16) -> String {
        let login = BASE64_STANDARD.encode(format!("{}:secret", self.user));
        let head =
            format!("Host: localhost\r\nAuthorization: Basic {login}\r\nContent-Length: {}", body.len());
        self.server.send(&format!("{line} HTTP/1.1\r\n{head}\r\n{headers}\r\n{body}"), code)
    }

    /// The hidden fields of the page that asks.
    #[track_caller]
    fn form(&self, action: &str, target: &str) -> String {
        let page = self.send(&format!("GET /confirm?do={action}&target={target}"), "", "", 200);
        let fields =
            page.split("type=\"hidden\" name=\"").skip(1).map(|rest| rest.split_once('>').unwrap().0);
        fields.map(|field| field.replace("\" value=\"", "=").replace('"', "") + "&").collect()
    }

    #[track_caller]
    fn post(&self, form: &str, code: u16) -> String {
        self.send("POST /act", "", form, code)
    }
}

fn serve(site: &Site, flags: &str) -> Server {
    site.write("password", "secret\n");
    Server::start(site, &format!("--timeout 10s --auth-file password {flags}"))
}

fn each_action_is_done_and_goes_on_record(backend: &Backend) {
    let site = Site::on(backend);
    let holder = site.start_worker("north", "--ttl 6s");
    let server = serve(&site, "--allow-actions");
    let ann = Visitor { server: &server, user: "ann" };

    assert_has(
        &ann.post(&(ann.form("pause", "k") + "for=1h&reason=a+move"), 303),
        &["Location: job?key=k\r\n"],
    );
    let pause = &status(&site)["pause"];
    assert!(pause["node"] == "ann (dashboard)" && pause["reason"] == "a move" && pause["until"].is_string());
    ann.post(&ann.form("resume", "k"), 303);
    ann.post(&ann.form("stop", "k"), 303);
    holder.wait().says(76, "ann (dashboard)");
    ann.post(&ann.form("drain", "north"), 303);
    site.call("run --key k --node north -- true").says(75, "drained");
    ann.post(&ann.form("undrain", "north"), 303);
    site.call("run --key k --node north -- true").ok();

    let answer = ann.send("GET /api/actions", "", "", 200);
    let records: Vec<Value> = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert!(records.iter().all(|record| record["user"] == "ann" && record["address"] == "127.0.0.1"));
    let actions = Vec::from_iter(records.iter().map(|record| &record["action"]));
    assert_eq!(actions, ["undrain", "drain", "stop", "resume", "pause"]);
}

#[test]
fn nothing_is_done_without_the_flag_a_name_and_our_own_form() {
    let site = Site::local();
    site.call("serve --allow-actions").says(64, "--auth-file");
    site.call("run --key k -- true").ok();
    let (server, read_only) = (serve(&site, "--allow-actions"), serve(&site, ""));
    let ann = Visitor { server: &server, user: "ann" };
    let form = ann.form("pause", "k");

    let looker = Visitor { server: &read_only, user: "ann" };
    assert_has(&looker.post(&form, 403), &["read-only"]);
    assert!(!looker.send("GET /job?key=k", "", "", 200).contains("confirm?"));
    server.send("POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n", 401);
    ann.send(&format!("GET /act?{form}"), "", "", 405);
    ann.post("do=pause&target=k", 403);
    ann.send("POST /act", "Sec-Fetch-Site: cross-site\r\n", &form, 403);
    Visitor { server: &server, user: "bob" }.post(&form, 403);
    assert_has(&Visitor { server: &server, user: "" }.post(&form, 403), &["user name"]);
    ann.post(&form.replace("do=pause", "do=rerun"), 400);
    ann.post(&form.replace("target=k", "target=kk"), 404);
    ann.post(&format!("{form}for=soon"), 400);
    ann.post(&format!("{form}reason={}", "x".repeat(1001)), 400);
    ann.post(&format!("{form}reason={}", "x".repeat(20_000)), 413);
    assert_eq!(status(&site)["state"], "idle");
    assert!(ann.send("GET /api/actions", "", "", 200).ends_with("[]\n"));
}

#[test]
fn a_stop_spares_a_run_that_began_after_it_was_confirmed() {
    let site = Site::local();
    let first = site.start_worker("north", "");
    let server = serve(&site, "--allow-actions");
    let ann = Visitor { server: &server, user: "ann" };
    let form = ann.form("stop", "k");
    site.end_worker("north");
    first.wait().ok();
    let _second = site.start_worker("south", "");
    ann.post(&form, 409);
    assert_eq!(site.state().holders[0].stop, None);
}
