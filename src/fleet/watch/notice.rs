//! One event, as programs get it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::digest::digest;
use crate::fleet::problem::Problem;
use crate::fleet::runs::Record;

/// Scripts depend on the names of these fields. It is also stored so, until it has been delivered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    /// The same each time that this event is sent.
    pub id: String,
    /// A kind of problem, `recovered`, `store_down` or `store_back`.
    pub event: String,
    /// It has been told before, and is still so.
    pub reminder: bool,
    /// When it could first be known.
    pub time: Timestamp,
    pub key: Option<String>,
    pub node: Option<String>,
    pub run_id: Option<Uuid>,
    pub tick: Option<Timestamp>,
    pub exit_code: Option<u8>,
    pub text: String,
    pub command: Option<String>,
    /// The last lines of the run's output.
    pub output: Option<String>,
}

impl Notice {
    pub fn new(event: &str, text: String, now: Timestamp) -> Self {
        let id = digest(format!("{event} {now} {text}").as_bytes());
        Self { id, event: event.into(), time: now, text, ..Self::default() }
    }

    pub fn of_problem(problem: &Problem, now: Timestamp) -> Self {
        Self {
            time: problem.since.unwrap_or(now),
            key: problem.key.as_ref().map(ToString::to_string),
            node: problem.node.clone(),
            command: Some(problem.command.clone()),
            ..Self::new(problem.kind.as_str(), problem.text.clone(), now).about(problem.run.as_ref())
        }
    }

    pub fn about(self, record: Option<&Record>) -> Self {
        let Some(Record { key, run, .. }) = record else { return self };
        Self {
            key: Some(key.to_string()),
            node: Some(run.node.clone()).filter(|node| !node.is_empty()),
            run_id: Some(run.run_id).filter(|id| !id.is_nil()),
            tick: run.firing(),
            exit_code: run.exit_code,
            ..self
        }
    }
}
