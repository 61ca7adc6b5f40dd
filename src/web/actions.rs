//! What `--allow-actions` adds: a page that asks, and a POST that acts. Nothing here starts a command.

use hyper::StatusCode;
use hyper::header::LOCATION;

use super::gate::{Gate, user_name};
use super::http::{HttpRequest, HttpResponse};
use super::pages;
use super::place::Place;
use super::reader::Reader;
use crate::fleet::{ActionKind, ActionRecord, LONGEST_REASON, Record};
use crate::lock::{Key, Link};
use crate::log::Log;
use crate::store::Fault;
use crate::text::parse_span;

const LONGEST_USER: usize = 64;

/// Why an action was not taken, or may not have been.
pub struct ActionError(pub StatusCode, pub String);

impl From<Fault> for ActionError {
    fn from(fault: Fault) -> Self {
        let why =
            format!("The backend failed, so it may or may not have been done: {fault}. Look, and try again.");
        Self(StatusCode::SERVICE_UNAVAILABLE, why)
    }
}

fn refuse<T>(code: StatusCode, why: &str) -> Result<T, ActionError> {
    Err(ActionError(code, why.into()))
}

pub struct Actions<'a> {
    pub gate: &'a Gate,
    pub place: &'a Place,
    pub reader: &'a Reader,
}

impl Actions<'_> {
    pub async fn confirm(&self, request: &HttpRequest) -> Result<HttpResponse, ActionError> {
        let user = self.user(request)?;
        let (kind, target) = subject(request.parameter("do"), request.parameter("target"))?;
        let holders = self.holders(kind, &target).await?;
        let work = holders.last().map(work_of);
        let form =
            pages::Confirmation { kind, target, holders, work, token: self.gate.form_token(&user), user };
        Ok(HttpResponse::html(StatusCode::OK, pages::confirm(self.place, &form)))
    }

    pub async fn act(&self, request: &HttpRequest) -> Result<HttpResponse, ActionError> {
        let user = self.user(request)?;
        if !self.gate.is_our_form(request, &user) {
            let why =
                "This form is not from the dashboard, or the server has restarted since. Nothing was done.";
            return refuse(StatusCode::FORBIDDEN, why);
        }
        let (kind, target) = subject(request.field("do"), request.field("target"))?;
        let reason = request.field("reason");
        if reason.as_ref().is_some_and(|reason| reason.len() > LONGEST_REASON) {
            return refuse(StatusCode::BAD_REQUEST, "The reason is over 1,000 bytes. Shorten it.");
        }
        let length = match request.field("for").map(|text| parse_span(&text)) {
            None => None,
            Some(Ok(length)) if !length.is_zero() => Some(length),
            Some(_) => {
                return refuse(StatusCode::BAD_REQUEST, "Write the length as a duration, such as 30m or 2h.");
            }
        };
        let holders = self.holders(kind, &target).await?;
        let work = request.field("work");
        if kind == ActionKind::Stop && !holders.iter().any(|holder| Some(work_of(holder)) == work) {
            return refuse(StatusCode::CONFLICT, "The run that you meant has ended, so nothing was stopped.");
        }

        let (by, name) = (format!("{user} (dashboard)"), target.as_str());
        let record = ActionRecord::new(kind, name, &user, request.peer.to_canonical());
        let work = async |link: &mut Link| {
            // First, so that nothing is done that is not on record.
            link.note_action(record).await?;
            Log::default().notice("action", format!("{user} at {} asked to {kind} {name}", request.peer));
            match kind {
                ActionKind::Pause => link.pause(&by, length, reason.as_deref()).await,
                ActionKind::Resume => link.resume().await.map(drop),
                ActionKind::Stop => link.ask_to_stop(&by).await.map(drop),
                ActionKind::Drain => link.drain(name, &by).await,
                ActionKind::Undrain => link.undrain(name).await.map(drop),
            }
        };
        self.reader.take_turn(Some(&target).filter(|_| !kind.is_about_a_host()), work).await?;
        Ok(HttpResponse::text(StatusCode::SEE_OTHER, "done").with(LOCATION, &pages::target_url(kind, name)))
    }

    fn user(&self, request: &HttpRequest) -> Result<String, ActionError> {
        if !self.place.allows_actions {
            return refuse(
                StatusCode::FORBIDDEN,
                "This dashboard is read-only. Serve it with --allow-actions.",
            );
        }
        let is_a_name = |user: &String| {
            !user.trim().is_empty() && user.len() <= LONGEST_USER && !user.contains(char::is_control)
        };
        match user_name(request).filter(is_a_name) {
            Some(user) => Ok(user),
            None => refuse(
                StatusCode::FORBIDDEN,
                "Actions go on record by name. Log in with a user name of up to 64 bytes.",
            ),
        }
    }

    /// What the job or the host is running.
    async fn holders(&self, kind: ActionKind, target: &Key) -> Result<Vec<Record>, ActionError> {
        let name = target.as_str();
        if kind.is_about_a_host() {
            let fleet = self.reader.fleet().await?;
            let jobs =
                Vec::from_iter(fleet.outlines.iter().filter(|job| job.holders().any(|node| node == name)));
            let holders = self.reader.summaries(&fleet, &jobs).await?.into_iter().flat_map(|job| job.holders);
            return Ok(holders.filter(|holder| holder.run.node == name).collect());
        }
        let fleet = self.reader.fleet_about(target, &[]).await?;
        match fleet.job(name) {
            Some(job) => Ok(job.holders.clone()),
            None => refuse(StatusCode::NOT_FOUND, &fleet.no_such_job(target)),
        }
    }
}

/// Nodes follow the rule for keys.
fn subject(kind: Option<String>, target: Option<String>) -> Result<(ActionKind, Key), ActionError> {
    let kind = ActionKind::ALL.into_iter().find(|known| Some(known.as_str()) == kind.as_deref());
    match kind.zip(target.and_then(|target| target.parse().ok())) {
        Some(subject) => Ok(subject),
        None => refuse(StatusCode::BAD_REQUEST, "That names no action, or no job or host."),
    }
}

/// What a stop was confirmed for. The shards of one firing are one piece of work.
fn work_of(holder: &Record) -> String {
    holder.claim_id().unwrap_or_else(|| holder.run.run_id.to_string())
}
