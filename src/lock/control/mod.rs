//! Looking at keys and steering them from outside a run.

mod runs;
mod summary;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use uuid::Uuid;

pub use self::runs::{Listing, Record, Search, Since, search_all};
pub use self::summary::{Activity, Paused, Progress, Summary, summaries};
use super::claim::Occasion;
use super::draft::Draft;
use super::held::Output;
use super::history::{MAX_KEPT_RUNS, Run, output_entry, run_entry};
use super::link::{Edit, Link, contended, persist};
use super::request::Key;
use super::state::{Pause, State};
use crate::clock::later;
use crate::store::{MAX_ENTRIES_PER_CALL, Result, Snapshot, Store};

const STOP_POLL: Duration = Duration::from_millis(50);

/// A key as it stands, with dead holders and waiters cleared away.
#[derive(Clone, Debug)]
pub struct View {
    pub state: State,
    /// The store's clock.
    pub now: Timestamp,
}

impl View {
    fn of(snapshot: Snapshot) -> Result<Self> {
        let mut draft = Draft::new(snapshot)?;
        draft.bury_the_dead(None)?;
        Ok(Self { state: draft.state, now: draft.now })
    }
}

/// Every key of the namespace, in order. One that cannot be read does not hide the others.
pub async fn survey(store: &mut dyn Store, limit: Duration) -> Result<Vec<(Key, Result<View>)>> {
    let mut found = persist(limit, async || store.scan().await).await?;
    found.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let used = found.into_iter().filter(|(_, snapshot)| snapshot.used_state().is_some());
    Ok(used.filter_map(|(key, snapshot)| Some((key.parse().ok()?, View::of(snapshot)))).collect())
}

/// What came of forgetting.
#[derive(Debug, PartialEq, Eq)]
pub enum Forgotten {
    Done,
    Unknown,
    /// A run has the key, or waits for it.
    InUse,
}

impl Link {
    async fn look(&mut self, entries: &[String]) -> Result<Draft> {
        let mut draft = persist(self.timeout, async || self.read(entries).await).await?;
        draft.bury_the_dead(None)?;
        Ok(draft)
    }

    /// `None` if the key has never been used.
    pub async fn view(&mut self) -> Result<Option<View>> {
        Some(self.snapshot().await?)
            .filter(|snapshot| snapshot.used_state().is_some())
            .map(View::of)
            .transpose()
    }

    /// The key as the store has it, whether or not that can be read.
    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        persist(self.timeout, async || self.store.read(self.key.as_str(), &[]).await).await
    }

    /// Up to `most` of the runs that are `wanted`, those still running included, latest start first.
    pub async fn history(&mut self, most: usize, wanted: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
        let state = self.look(&[]).await?.state;
        self.history_of(&state, most, wanted).await
    }

    /// The same, for a state that has just been read.
    pub async fn history_of(
        &mut self,
        state: &State,
        most: usize,
        wanted: impl Fn(&Run) -> bool,
    ) -> Result<Vec<Run>> {
        let running: Vec<_> = state.running().map(|holder| holder.run.clone()).collect();
        let is_running = |number: &u64| running.iter().any(|run| run.number == *number);
        let mut numbers = state
            .tally
            .numbers
            .clone()
            .rev()
            .take(MAX_KEPT_RUNS as usize)
            .filter(|number| !is_running(number));
        let mut runs = Vec::new();
        while runs.len() < most {
            let names: Vec<_> = numbers.by_ref().take(MAX_ENTRIES_PER_CALL).map(run_entry).collect();
            if names.is_empty() {
                break;
            }
            let draft = self.look(&names).await?;
            for name in &names {
                runs.extend(draft.entry(name)?.filter(&wanted));
            }
        }
        runs.extend(running.into_iter().filter(&wanted));
        runs.sort_by_key(|run| std::cmp::Reverse((run.started, run.number)));
        runs.truncate(most);
        Ok(runs)
    }

    /// What `--capture` kept of a run's output.
    pub async fn output(&mut self, run: &Run) -> Result<Option<String>> {
        let name = output_entry(run.number);
        let output = self.look(std::slice::from_ref(&name)).await?.entry::<Output>(&name)?;
        Ok(output.filter(|output| output.run_id == run.run_id).map(|output| output.text))
    }

    pub async fn pause(&mut self, node: &str, span: Option<Duration>, reason: Option<&str>) -> Result<()> {
        self.update(self.timeout, None, &[], |draft| {
            draft.state.pause = Some(Pause {
                node: node.into(),
                since: draft.now,
                until: span.map(|span| later(draft.now, span)),
                reason: reason.map(String::from),
                ..Pause::default()
            });
            draft.wake.extend(draft.state.queue.iter().map(|waiter| waiter.run_id));
            Ok(Edit::Commit(()))
        })
        .await
    }

    /// Also closes the breaker. Returns whether the key was paused.
    pub async fn resume(&mut self) -> Result<bool> {
        let mut was_paused = false;
        self.update(self.timeout, None, &[], |draft| {
            was_paused |= draft.state.paused_at(draft.now).is_some();
            let failures = std::mem::take(&mut draft.state.tally.failures_in_a_row);
            Ok(if draft.state.pause.take().is_some() || failures > 0 {
                Edit::Commit(())
            } else {
                Edit::Leave(())
            })
        })
        .await?;
        Ok(was_paused)
    }

    /// Asks the present holders to end their jobs, and returns their runs. It frees nothing.
    pub async fn ask_to_stop(&mut self, node: &str) -> Result<Vec<Run>> {
        self.update(self.timeout, None, &[], |draft| {
            draft.bury_the_dead(None)?;
            let runs = draft.state.running().map(|holder| holder.run.clone()).collect();
            Ok(if draft.ask_to_stop(node, |_| true) { Edit::Commit(runs) } else { Edit::Leave(runs) })
        })
        .await
    }

    /// Returns once these runs have released the key or their leases have run out.
    pub async fn wait_until_gone(&mut self, run_ids: &[Uuid]) -> Result<()> {
        while self.look(&[]).await?.state.running().any(|holder| run_ids.contains(&holder.run.run_id)) {
            sleep(STOP_POLL).await;
        }
        Ok(())
    }

    /// Removes all of an idle key's records. They need not be readable.
    pub async fn forget(&mut self) -> Result<Forgotten> {
        persist(self.timeout, async || {
            let snapshot = self.store.read(self.key.as_str(), &[]).await?;
            // A lease that the state does not name is a leftover, as on a slow member of a quorum.
            let state = Draft::new(snapshot.clone()).ok().map(|draft| draft.state);
            let names =
                |state: &State, id: Uuid| state.running_as(id).is_some() || state.place_of(id).is_some();
            if snapshot.leases.iter().any(|id| state.as_ref().is_none_or(|state| names(state, *id))) {
                Ok(Forgotten::InUse)
            } else if snapshot.used_state().is_none() {
                Ok(Forgotten::Unknown)
            } else if self.store.erase(self.key.as_str(), snapshot.version).await? {
                Ok(Forgotten::Done)
            } else {
                Err(contended())
            }
        })
        .await
    }

    /// Lets one claim be run again.
    pub async fn forget_claim(&mut self, occasion: &Occasion) -> Result<Forgotten> {
        let mut was_there = false;
        self.update(self.timeout, None, &[occasion.entry()], |draft| {
            draft.bury_the_dead(None)?;
            if draft.state.running().any(|holder| holder.run.occasion.as_ref() == Some(occasion)) {
                return Ok(Edit::Leave(Forgotten::InUse));
            }
            was_there |= draft.claim(occasion)?.is_some_and(|claim| !claim.is_unused());
            // Emptied, not deleted: a quorum member that missed a deletion would bring it back.
            draft.edit_claim(Some(occasion), |claim| claim.reset())?;
            Ok(if was_there { Edit::Commit(Forgotten::Done) } else { Edit::Leave(Forgotten::Unknown) })
        })
        .await
    }
}
