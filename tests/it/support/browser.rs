//! Chromium, driven over WebDriver.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::cli::Site;
use super::process::{Daemon, free_port};
use super::{unique, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    /// The browser is in its process group, and ends with it.
    _driver: Daemon,
}

impl Browser {
    pub fn start(site: &Site) -> Self {
        let port = free_port();
        let mut command = site.program("chromedriver");
        command.arg(format!("--port={port}"));
        let is_ready = || TcpStream::connect(("127.0.0.1", port)).is_ok();
        let driver = Daemon::start(&mut command, &site.path("chromedriver.log"), is_ready);

        let mut flags: Vec<String> = FLAGS.split_whitespace().map(String::from).collect();
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", site.path(&unique()).display()));
        let wanted =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let url = format!("http://127.0.0.1:{port}/session");
        let made = post(&url, json!({ "capabilities": { "alwaysMatch": wanted } }));
        Self { session: format!("{url}/{}", made["sessionId"].as_str().unwrap()), _driver: driver }
    }

    #[track_caller]
    fn ask(&self, command: &str, body: Value) -> Value {
        post(&format!("{}/{command}", self.session), body)
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.ask("url", json!({ "url": url }));
    }

    pub fn set_width(&self, width: u32) {
        let params = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.ask(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        );
    }

    pub fn set_zone(&self, zone: &str) {
        let params = json!({ "timezoneId": zone });
        self.ask("goog/cdp/execute", json!({ "cmd": "Emulation.setTimezoneOverride", "params": params }));
    }

    /// The value of a JavaScript expression, once any promise has settled. `$` finds an element.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        let script = format!("const $ = (selector) => document.querySelector(selector); return {expression}");
        self.ask("execute/sync", json!({ "script": script, "args": [] }))
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let test = format!("$({})?.innerText.includes({})", json!(selector), json!(text));
        wait_until(&test, || self.value(&test) == true);
    }

    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.ask(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// Presses Tab until such an element has the focus.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let test = format!("document.activeElement.matches({})", json!(selector));
        let arrives = |_| {
            self.press(TAB);
            self.value(&test) == true
        };
        assert!((0..50).any(arrives), "Tab does not reach {selector}");
    }

    /// A script's error and a breach of the content security policy both go to the console.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.ask("se/log", json!({ "type": "browser" })), json!([]));
    }
}

#[track_caller]
fn post(url: &str, body: Value) -> Value {
    let request = ureq::post(url).config().http_status_as_error(false).proxy(None).build();
    let mut response = request.send(body.to_string()).unwrap();
    let text = response.body_mut().read_to_string().unwrap();
    assert!(response.status().is_success(), "{url} {body}: {text}");
    serde_json::from_str::<Value>(&text).unwrap()["value"].take()
}
