//! `--ping`: telling a monitoring service that a job has started, and how it ended.

use std::thread;
use std::time::Duration;

use anyhow::Context;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::oneshot;
use ureq::Agent;
use ureq::http::Uri;
use uuid::Uuid;

use crate::lock::Excerpt;
use crate::log::Log;
use crate::store::tls::TlsFiles;

const TIMEOUT: Duration = Duration::from_secs(3);
const TRIES: usize = 2;
/// Healthchecks keeps the start of a body, and by default this much of it.
const BODY_BYTES: usize = 10_000;
/// Encoded it takes up to three times as much, which any server still accepts in a URL.
const URL_OUTPUT_BYTES: usize = 500;
/// A URL with one of these says by itself how the job ended.
const RESULT_FIELDS: [&str; 3] = ["{code}", "{status}", "{state}"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A check's address. Whoever knows it can send pings, so it is never shown.
#[derive(Clone)]
pub struct PingUrl(String);

impl PingUrl {
    /// A host name may hold no brace, so no field can change where a ping goes.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        let uri = text.parse().ok().filter(is_web);
        uri.map(|uri| Self(uri.to_string()))
            .context("--ping takes an http:// or https:// URL, with fields such as {key} only after its host")
    }
}

/// How the job ended.
#[derive(Clone, Debug)]
pub struct PingResult {
    pub exit_code: u8,
    /// Empty unless it was captured.
    pub output: Excerpt,
}

impl PingResult {
    fn last_output(&self, bytes: usize) -> String {
        let mut output = self.output.clone();
        output.keep_last(bytes);
        output.text
    }
}

/// Where the pings of one run go.
struct PingTarget {
    template: String,
    key: String,
    run_id: Uuid,
}

impl PingTarget {
    fn states_result(&self) -> bool {
        RESULT_FIELDS.iter().any(|field| self.template.contains(field))
    }

    /// With no `result` it is the start's, if the service has a word for a start.
    fn url(&self, result: Option<&PingResult>) -> Option<String> {
        let code = result.map(|result| result.exit_code);
        let (status, state) = match code {
            None => ("up", "run"),
            Some(0) => ("up", "complete"),
            Some(_) => ("down", "fail"),
        };
        let fields = [
            ("{key}", self.key.clone()),
            ("{slug}", slug(&self.key)),
            ("{run_id}", self.run_id.to_string()),
            ("{code}", code.map(|code| code.to_string()).unwrap_or_default()),
            ("{status}", status.into()),
            ("{state}", state.into()),
            ("{output}", result.map(|result| result.last_output(URL_OUTPUT_BYTES)).unwrap_or_default()),
        ];
        // An encoded value has no brace, so it is never taken for a later field.
        let url =
            fields.iter().fold(self.template.clone(), |url, (name, value)| url.replace(name, &encode(value)));
        if self.states_result() {
            return (result.is_some() || self.template.contains("{state}")).then_some(url);
        }
        let (base, query) =
            url.split_once('?').map_or((&*url, String::new()), |(base, query)| (base, format!("{query}&")));
        let word = code.map_or("start".into(), |code| code.to_string());
        Some(format!("{}/{word}?{query}rid={}", base.trim_end_matches('/'), self.run_id))
    }

    fn send(&self, result: Option<&PingResult>) -> anyhow::Result<()> {
        let Some(url) = self.url(result) else { return Ok(()) };
        let config = Agent::config_builder().timeout_global(Some(TIMEOUT)).user_agent("cronlock");
        let agent: Agent = config.tls_config(TlsFiles::default().for_http()?).build().into();
        let body = result.filter(|_| !self.states_result()).map(|result| result.last_output(BODY_BYTES));
        // The result matters more than the output, so whatever goes wrong with a POST, a GET follows.
        if let Some(body) = body.filter(|body| !body.is_empty())
            && agent.post(&url).content_type("text/plain; charset=utf-8").send(&body).is_ok()
        {
            return Ok(());
        }
        let mut answer = Ok(());
        for _ in 0..TRIES {
            answer = agent.get(&url).call().map(drop);
            if matches!(answer, Ok(()) | Err(ureq::Error::StatusCode(..500))) {
                break;
            }
        }
        Ok(answer?)
    }
}

/// Healthchecks names a check with `a-z`, `0-9`, `-` and `_` only.
fn slug(key: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' };
    key.chars().map(plain).collect()
}

fn encode(value: &str) -> String {
    match value {
        // In a path these are steps, and many servers take them so even when they are encoded once.
        "." | ".." => value.replace('.', "%252E"),
        _ => utf8_percent_encode(value, RESERVED).to_string(),
    }
}

/// One pair of pings, sent in order from a thread of their own.
pub struct Pings {
    result: oneshot::Sender<PingResult>,
    answer: oneshot::Receiver<anyhow::Result<()>>,
}

impl Pings {
    pub fn start(url: &PingUrl, key: &str, run_id: Uuid) -> Self {
        Self::spawn(url, key, run_id, true)
    }

    /// For a job that never started, which has only a result.
    pub fn without_start(url: &PingUrl, key: &str, run_id: Uuid) -> Self {
        Self::spawn(url, key, run_id, false)
    }

    fn spawn(url: &PingUrl, key: &str, run_id: Uuid, has_started: bool) -> Self {
        let ((result, ended), (report, answer)) = (oneshot::channel(), oneshot::channel());
        let check = PingTarget { template: url.0.clone(), key: key.into(), run_id };
        // If there is no thread, `report` is dropped and `finish` says so.
        let _ = thread::Builder::new().spawn(move || {
            let start = if has_started { check.send(None) } else { Ok(()) };
            let end = ended.blocking_recv().map_or(Ok(()), |result| check.send(Some(&result)));
            report.send(end.and(start))
        });
        Self { result, answer }
    }

    pub async fn finish(self, result: PingResult, log: &Log) {
        let _ = self.result.send(result);
        if let Err(error) = self.answer.await.context("it could not be sent").flatten() {
            log.error("ping_failed", format!("a ping failed: {error}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of a start, a success and a failure, without the host. `ID` is the run's.
    fn urls(path: &str, key: &str) -> Vec<String> {
        let template = PingUrl::parse(&format!("http://h{path}")).unwrap().0;
        let check = PingTarget { template, key: key.into(), run_id: Uuid::nil() };
        let output = Excerpt { text: "a&b {key}\n".into(), skipped: 0 };
        let results = [None, Some(0), Some(3)]
            .map(|code| code.map(|exit_code| PingResult { exit_code, output: output.clone() }));
        let urls = results.iter().filter_map(|result| check.url(result.as_ref()));
        urls.map(|url| url.replace("http://h", "").replace(&Uuid::nil().to_string(), "ID")).collect()
    }

    #[test]
    fn each_service_gets_its_own_form() {
        assert_eq!(
            urls("/c/?a={b}", "k"),
            ["start", "0", "3"].map(|word| format!("/c/{word}?a={{b}}&rid=ID"))
        );
        assert_eq!(urls("/p/{slug}?create=1", "Job.sh_1")[2], "/p/job-sh_1/3?create=1&rid=ID");
        assert_eq!(
            urls("/api/push/t?status={status}&msg={code}", "k"),
            ["/api/push/t?status=up&msg=0", "/api/push/t?status=down&msg=3"]
        );
        assert_eq!(
            urls("/p/t/{key}?state={state}&series={run_id}", "k"),
            ["run", "complete", "fail"].map(|state| format!("/p/t/k?state={state}&series=ID"))
        );
    }

    #[test]
    fn values_stay_text() {
        assert_eq!(
            urls("/{key}/{code}?m={output}", "../a?b#{code} é")[0],
            "/..%2Fa%3Fb%23%7Bcode%7D%20%C3%A9/0?m=a%26b%20%7Bkey%7D%0A"
        );
        assert_eq!(urls("/{key}/{code}", "..")[0], "/%252E%252E/0");
        assert!(PingUrl::parse("http://{key}.example/").is_err());
    }
}
