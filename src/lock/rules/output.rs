//! Storing the output of a job that is still running.
//!
//! It goes in the entry that the final output will replace. So it outlives a host that dies, and
//! every release prunes it with its run.

use std::time::Duration;

use uuid::Uuid;

use super::txn::Txn;
use crate::lock::model::{Excerpt, RunOutput, output_entry};
use crate::store::Result;

/// Each write is a commit, which makes an acquire or a release that is under way start again. So
/// all the runs of a key together leave this long between two writes.
pub const WRITE_GAP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The transaction has the output, and is to be committed.
    Taken,
    /// Another run has just written.
    TooSoon,
    /// The key has no place for this attempt's output.
    NoPlace,
}

/// It touches no lease, no claim and no other holder, so it cannot change who may run.
pub fn store_so_far(txn: &mut Txn, run_id: Uuid, attempt: u32, excerpt: Excerpt) -> Result<Turn> {
    let Some(ours) = txn.state.running_as(run_id).filter(|ours| ours.run.attempt == attempt) else {
        return Ok(Turn::NoPlace);
    };
    let mut number = ours.run.number;
    // Either way round, so that a clock that was set back holds nobody up.
    let is_recent = |time| txn.now.duration_since(time).unsigned_abs() < WRITE_GAP;
    if txn.state.running().filter_map(|holder| holder.run.output_at).any(is_recent) {
        return Ok(Turn::TooSoon);
    }
    // Nobody would prune an entry whose number has left the history, so the run takes a new one.
    let kept = &txn.state.tally.numbers;
    if !kept.contains(&number) {
        // With so little room the holders would only push each other out, and the records too.
        if txn.state.running().count() as u64 > kept.end.saturating_sub(kept.start) / 2 {
            return Ok(Turn::NoPlace);
        }
        number = txn.next_number();
    }
    for holder in txn.state.holders.iter_mut().filter(|holder| holder.run.run_id == run_id) {
        (holder.run.number, holder.run.captured, holder.run.output_at) = (number, true, Some(txn.now));
    }
    txn.state.tally.has_output = true;
    // A renewal may have to wait for this commit, so the commit does not wait for a disk.
    txn.transient = true;
    txn.put_provisional(output_entry(number), &RunOutput { run_id, excerpt, cut_at: Some(txn.now) })?;
    Ok(Turn::Taken)
}
