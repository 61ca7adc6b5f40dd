//! cronlock's own messages. They go to standard error from a thread of their own, so that a full
//! pipe cannot hold up a heartbeat, and a closed one changes nothing.

use std::fmt::Display;
use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use crate::exit::{Error, Status};
use crate::store::url::without_logins;
use crate::text::printable;

const TIME_TO_FLUSH: Duration = Duration::from_secs(1);
/// The cron facility, at the error level.
const SYSLOG_PRIORITY: u8 = 9 * 8 + 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,

    Notice,
    Info,
}

#[derive(Clone, Debug)]
pub struct Log {
    pub as_json: bool,
    /// The least important level that is shown.
    pub level: Level,
    /// Most crontab lines throw standard error away, so under cron errors also go to syslog.
    pub to_syslog: bool,
    pub key: Option<String>,
    pub run_id: Option<Uuid>,
    /// Takes each line.
    pub sink: fn(String),
}

impl Default for Log {
    fn default() -> Self {
        Self { as_json: false, level: Level::Notice, to_syslog: false, key: None, run_id: None, sink: write }
    }
}

impl Log {
    pub fn of_run(&self, run_id: Uuid) -> Self {
        Self { run_id: Some(run_id), ..self.clone() }
    }

    /// Reports an error, and gives the status to exit with.
    pub fn fail(&self, error: Error) -> Status {
        self.error("error", error.message);
        error.exit.into()
    }

    pub fn error(&self, event: &str, message: impl Display) {
        self.say(Level::Error, event, message);
    }

    pub fn notice(&self, event: &str, message: impl Display) {
        self.say(Level::Notice, event, message);
    }

    pub fn info(&self, event: &str, message: impl Display) {
        self.say(Level::Info, event, message);
    }

    /// `event` is a word for programs to match, and `message` a sentence for people.
    fn say(&self, level: Level, event: &str, message: impl Display) {
        if level > self.level {
            return;
        }
        let message = without_logins(&message.to_string());
        let text =
            printable(&self.key.as_ref().map_or_else(|| message.clone(), |key| format!("{key}: {message}")));
        if level == Level::Error && self.to_syslog {
            let _ = syslog(&text);
        }
        (self.sink)(match self.as_json {
            false => format!("cronlock: {text}\n"),
            true => {
                let (time, level) = (Timestamp::now(), format!("{level:?}").to_lowercase());
                let Self { key, run_id, .. } = self;
                format!(
                    "{}\n",
                    json!({ "time": time, "level": level, "event": event, "key": key, "run_id": run_id, "message": message })
                )
            }
        });
    }
}

fn syslog(text: &str) -> std::io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to(
        format!("<{SYSLOG_PRIORITY}>cronlock[{}]: {text}", std::process::id()).as_bytes(),
        "/dev/log",
    )
}

enum WriterTask {
    Write(String),
    Confirm(mpsc::Sender<()>),
}

static WRITER: OnceLock<mpsc::Sender<WriterTask>> = OnceLock::new();

fn write(line: String) {
    let writer = WRITER.get_or_init(|| {
        let (writer, messages) = mpsc::channel();
        let _ = thread::Builder::new().spawn(|| messages.into_iter().for_each(perform));
        writer
    });
    // With no thread to be had, the line that says so must still get out.
    writer.send(WriterTask::Write(line)).unwrap_or_else(|unsent| perform(unsent.0));
}

fn perform(message: WriterTask) {
    match message {
        WriterTask::Write(line) => drop(std::io::stderr().write_all(line.as_bytes())),
        WriterTask::Confirm(done) => drop(done.send(())),
    }
}

/// Waits a short while for the messages so far to be written.
pub fn flush() {
    let (done, confirmed) = mpsc::channel();
    if WRITER.get().is_some_and(|writer| writer.send(WriterTask::Confirm(done)).is_ok()) {
        let _ = confirmed.recv_timeout(TIME_TO_FLUSH);
    }
}
