//! A call whose command is missing on this host. Its firing stays free for a host that has it.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::host::Finished;
use super::plan::Plan;
use crate::exit::Status;
use crate::lock::rules::admission::Candidate;
use crate::lock::rules::routing;
use crate::lock::{Link, Lock};
use crate::log::Log;
use crate::store::Result;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Puts the miss on record. Returns true if the job needs no alert after all, as another host has
/// taken the firing or the key is paused.
pub async fn leave_to_others(plan: &Plan, status: Status, log: &Log) -> bool {
    let (lock, mut link) = (Lock::new(plan.request.clone()), plan.backend.link(&plan.key));
    let has_alerts = plan.alerts.ping.is_some() || plan.alerts.on_failure.is_some();
    let mut is_taken = false;
    match lock.record_miss(&mut link, Uuid::new_v4(), &Finished::unstarted(status).miss()).await {
        Err(fault) => log.info("release_failed", plan.backend.error(&fault).message),
        // Our failure could reach the monitor after another host's success, and would then stand.
        Ok(_) if has_alerts && plan.request.claim.is_some() => {
            let taken = timeout(time_for_others(plan), until_taken(&lock, &mut link)).await;
            is_taken = matches!(taken, Ok(Ok(())));
        }
        Ok(_) => {}
    }
    link.close().await;
    is_taken
}

/// A healthy host that was launched with us has reached the store by then, and sat out its head start.
fn time_for_others(plan: &Plan) -> Duration {
    let head_start = routing::longest_delay(&plan.request);
    plan.backend.timing.give_up_after.saturating_add(plan.policy.early_by).saturating_add(head_start)
}

async fn until_taken(lock: &Lock, link: &mut Link) -> Result<()> {
    let candidate = Candidate::new(lock.request(), Uuid::nil());
    loop {
        let txn = link.look(&lock.request().entries()).await?;
        if candidate.claim_in_force(&txn)?.is_some() || txn.state.paused_at(txn.now).is_some() {
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
    }
}
