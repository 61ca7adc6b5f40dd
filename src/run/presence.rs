//! Telling the fleet that this host has a line for the job, whether or not it runs this firing.
//!
//! A stamp on this host says when that was last done, so that most runs spend nothing on it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::boxed::boxed;
use super::plan::Plan;
use crate::clock::later;
use crate::digest::digest;
use crate::exit::{Exit, Result, Status};
use crate::files::private_folder;
use crate::firing::Origin;
use crate::fleet::{REPORT_EVERY, Visit};

/// The report waits for the run to end, but only this long, or a long job would hide its host.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A report that has not got through by then is left to the next firing.
const TIME_TO_REPORT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Stamp {
    firing: Timestamp,
    /// What was reported of the line, and by which release.
    line: String,
}

/// Awaits `run`, and reports this host if that is due.
pub async fn with_presence(
    plan: &Plan,
    origin: &Origin,
    namespace: &str,
    run: impl Future<Output = Result<Status>>,
) -> Result<Status> {
    let (end, ended) = oneshot::channel();
    let run = async {
        let result = run.await;
        let is_cut_short =
            |status: &Status| matches!(status, Status::Signal(_)) || *status == Exit::Unavailable.into();
        let _ = end.send(!result.as_ref().is_ok_and(is_cut_short));
        result
    };
    let report = async {
        if let Some(visit) = visit(plan, origin)
            && timeout(LONGEST_WAIT, ended).await != Ok(Ok(false))
        {
            boxed(|| report_if_due(plan, namespace, &visit)).await;
        }
    };
    tokio::join!(biased; run, report).0
}

/// Whether a scheduler will call again on this very host. It does not on a CI runner, or in a pod.
pub fn is_expected_back(origin: &Origin) -> bool {
    origin.fleet_caller().is_some_and(|caller| !["CI", "kubernetes"].contains(&caller))
}

fn visit<'a>(plan: &'a Plan, origin: &Origin) -> Option<Visit<'a>> {
    let (request, claim) = (&plan.request, plan.request.claim.as_ref());
    (is_expected_back(origin) && request.by_hand.is_none()).then(|| Visit {
        key: &plan.key,
        program: &request.who.program,
        firing: claim.and_then(|claim| claim.id.firing()).unwrap_or_else(Timestamp::now),
        timetable: claim.and_then(|claim| claim.timetable.as_ref()),
        leeway: claim.map(|claim| claim.leeway).unwrap_or_default(),
    })
}

async fn report_if_due(plan: &Plan, namespace: &str, visit: &Visit<'_>) {
    let Some(path) = stamp_path(plan, namespace, visit) else { return };
    let times = visit.timetable.map(|it| format!("{} {}", it.expressions().join(","), it.zone.name));
    let line = format!("{} {}", env!("CARGO_PKG_VERSION"), times.unwrap_or_default());
    let last = fs::read(&path).ok().and_then(|text| serde_json::from_slice::<Stamp>(&text).ok());
    let is_recent = |last: &Stamp| (last.firing..later(last.firing, REPORT_EVERY)).contains(&visit.firing);
    if last.is_some_and(|last| last.line == line && is_recent(&last)) {
        return;
    }
    let mut link = plan.backend.link(&plan.key);
    let limit = TIME_TO_REPORT.min(link.timing.give_up_after);
    if visit.report(&mut *link.store, limit, &plan.backend.node).await.is_ok() {
        let _ = serde_json::to_vec(&Stamp { firing: visit.firing, line }).map(|text| fs::write(path, text));
    }
    link.close().await;
}

/// With no place for a stamp, every run would report. So none does.
fn stamp_path(plan: &Plan, namespace: &str, visit: &Visit) -> Option<PathBuf> {
    let name =
        [&plan.backend.name(), namespace, &plan.backend.node, plan.key.as_str(), visit.program].join("\n");
    Some(private_folder().ok()?.join(format!("seen-{}", digest(name.as_bytes()))))
}
