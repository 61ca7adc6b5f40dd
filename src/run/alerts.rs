//! `--ping` and `--on-failure`. Neither can hold up a heartbeat or change the job's status.

use std::ffi::OsStr;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::oneshot;
use ureq::Agent;
use ureq::http::Uri;
use uuid::Uuid;

use crate::exit::Status;
use crate::job::{Job, Program, Spec, Streams, Supervisor, Variables};
use crate::lock::Report;
use crate::log::Log;
use crate::store::tls::TlsFiles;

const PING_TIMEOUT: Duration = Duration::from_secs(3);
const PING_TRIES: usize = 2;
const HOOK_TIMEOUT: Duration = Duration::from_mins(1);
const HOOK_KILL_AFTER: Duration = Duration::from_secs(2);

/// A check's address. Whoever knows it can send pings, so it is never shown.
#[derive(Clone)]
pub struct PingUrl(Uri);

impl PingUrl {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        text.parse().ok().filter(is_web).map(Self).context("--ping takes an http:// or https:// URL")
    }

    fn send(&self, word: &str, run_id: Uuid) -> anyhow::Result<()> {
        let text = self.0.to_string();
        let (base, query) =
            text.split_once('?').map_or((&*text, String::new()), |(base, query)| (base, format!("{query}&")));
        let url = format!("{}/{word}?{query}rid={run_id}", base.trim_end_matches('/'));
        let config = Agent::config_builder().timeout_global(Some(PING_TIMEOUT)).user_agent("cronlock");
        let agent: Agent = config.tls_config(TlsFiles::default().for_http()?).build().into();
        let mut result = Ok(());
        for _ in 0..PING_TRIES {
            result = agent.get(&url).call().map(drop);
            if matches!(result, Ok(()) | Err(ureq::Error::StatusCode(..500) | ureq::Error::Timeout(_))) {
                break;
            }
        }
        Ok(result?)
    }
}

/// The pings of one run, sent in order from a thread of their own.
pub struct Pings {
    exit_code: oneshot::Sender<u8>,
    result: oneshot::Receiver<anyhow::Result<()>>,
}

impl Pings {
    pub fn start(url: &PingUrl, run_id: Uuid) -> Self {
        let ((exit_code, ended), (report, result)) = (oneshot::channel::<u8>(), oneshot::channel());
        let url = url.clone();
        // If there is no thread, `report` is dropped and `finish` says so.
        let _ = thread::Builder::new().spawn(move || {
            let start = url.send("start", run_id);
            let end = ended.blocking_recv().map_or(Ok(()), |code| url.send(&code.to_string(), run_id));
            report.send(end.and(start))
        });
        Self { exit_code, result }
    }

    pub async fn finish(self, exit_code: u8, log: &Log) {
        let _ = self.exit_code.send(exit_code);
        if let Err(error) = self.result.await.context("it could not be sent").flatten() {
            log.error("ping_failed", format!("a ping failed: {error}"));
        }
    }
}

/// `variables` are the job's.
pub async fn run_hook(
    text: &OsStr,
    report: &Report,
    node: &str,
    mut variables: Variables,
    supervisor: &Supervisor,
    log: &Log,
) {
    variables.extend([
        ("CRONLOCK_OUTCOME", Some(report.outcome.to_string())),
        ("CRONLOCK_EXIT_CODE", Some(report.exit_code.to_string())),
        ("CRONLOCK_DURATION", Some(format!("{:.3}", report.duration.as_secs_f64()))),
        ("CRONLOCK_HOLDER", Some(node.into())),
    ]);
    let spec = Spec {
        variables,
        streams: Streams::Aside,
        is_last: false,
        deadline: None,
        outlives_lease: false,
        timeout: Some(HOOK_TIMEOUT),
        kill_after: HOOK_KILL_AFTER,
    };
    let problem = match async { Job::start(supervisor, &Program::shell(text), &spec)?.wait().await }.await {
        Ok(ending) if ending.cause.is_some() => "was ended, as it took too long".into(),
        Ok(ending) => match ending.status.map(Status::code) {
            Some(code @ 1..) => format!("exited with {code}"),
            _ => return,
        },
        Err(error) => format!("could not be started: {error}"),
    };
    log.error("hook_failed", format!("the --on-failure command {problem}"));
}
