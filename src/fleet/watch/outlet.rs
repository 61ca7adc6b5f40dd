//! Where messages go.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use ureq::Agent;
use ureq::http::{Request, Uri};

use super::message::Bulletin;
use crate::store::tls::TlsFiles;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than all outlets together can take.
pub(super) const TIME_TO_DELIVER: Duration = Duration::from_secs(50);
/// It refuses a message that has a field which it does not know.
const GOOGLE_CHAT: &str = "chat.googleapis.com";

pub enum Outlet {
    Print { as_json: bool },
    Notify(SecretUrl),
    OnEvent(OsString),
}

impl Outlet {
    /// It is stored with each event that the outlet has taken.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Print { .. } => "print",
            Self::Notify(_) => "--notify",
            Self::OnEvent(_) => "--on-event",
        }
    }

    pub(super) async fn send(&self, bulletin: &Bulletin<'_>) -> Result<()> {
        match self {
            Self::Print { as_json } => {
                let text =
                    if *as_json { format!("{}\n", json!(bulletin.notices)) } else { bulletin.plain_text() };
                io::stdout().write_all(text.as_bytes())?;
                Ok(io::stdout().flush()?)
            }
            Self::Notify(url) if url.0.host() == Some(GOOGLE_CHAT) => {
                url.call(Some(json!({ "text": bulletin.chat_text() }))).await
            }
            Self::Notify(url) => url.call(Some(bulletin.json())).await,
            Self::OnEvent(text) => run_command(text, &bulletin.json()).await,
        }
    }
}

/// Whoever knows it can post there, so it is never shown.
#[derive(Clone)]
pub struct SecretUrl(Uri);

impl FromStr for SecretUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        text.parse().ok().filter(is_web).map(Self).ok_or("takes an http:// or https:// URL")
    }
}

impl SecretUrl {
    /// Posts `body`, or with none gets the URL.
    pub async fn call(&self, body: Option<Value>) -> Result<()> {
        // A redirect would turn the post into a get, which succeeds and delivers nothing.
        let redirects = if body.is_some() { 0 } else { 5 };
        let config = Agent::config_builder().timeout_global(Some(HTTP_TIMEOUT)).max_redirects(redirects);
        let config = config.http_status_as_error(false).user_agent("cronlock");
        let agent: Agent = config.tls_config(TlsFiles::default().for_http()?).build().into();
        let (get, post) = (Request::get(&self.0), Request::post(&self.0));
        let (get, post) = (get.body(())?, post.header("Content-Type", "application/json"));
        let post = body.map(|body| post.body(body.to_string())).transpose()?;
        let answer = spawn_blocking(move || post.map_or_else(|| agent.run(get), |post| agent.run(post)));
        let status = answer.await?.map_err(without_url)?.status();
        ensure!(status.is_success(), "the server answered {status}");
        Ok(())
    }
}

/// Some of the library's errors quote the URL. These do not.
fn without_url(error: ureq::Error) -> anyhow::Error {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Rustls, Timeout, Tls};
    match error {
        Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | Tls(_) | Rustls(_) => anyhow!("{error}"),
        _ => anyhow!("the request failed; check the URL"),
    }
}

async fn run_command(text: &OsString, body: &Value) -> Result<()> {
    // From a file, so that a command that does not read it cannot hold us up.
    let mut input = tempfile::tempfile().context("cannot make a temporary file")?;
    input.write_all(format!("{body}\n").as_bytes())?;
    input.rewind()?;
    let mut shell = Command::new("/bin/sh");
    let mut child = shell.arg("-c").arg(text).stdin(input).stdout(io::stderr()).process_group(0).spawn()?;
    let group = Pid::from_raw(child.id().cast_signed());
    let Ok(status) = timeout(COMMAND_TIMEOUT, spawn_blocking(move || child.wait())).await else {
        let _ = killpg(group, Signal::SIGKILL);
        bail!("it was ended, as it took over 30s");
    };
    let status = status??;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
