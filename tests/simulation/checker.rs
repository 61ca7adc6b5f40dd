//! The promises, checked against what the jobs did. It never looks into a store.
//!
//! A fallback whose stores fail in turn promises less. The last functions here say how much.

use std::cell::RefCell;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::job::EnvChanges;
use cronlock::lock::{Mode, Outcome, Wait};
use uuid::Uuid;

use crate::now;
use crate::scenario::{Claim, FIRINGS, World};
use crate::witness::Confirmed;

/// Contenders that come closer together than this may reach the store in either order.
const SAME_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub host: usize,
    pub firing: u32,
    pub began: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Ran,
    FoundClaimed,
    FoundBusy,
    /// With an exit code that says so.
    Error,
    Crashed,
}

#[derive(Debug)]
struct Job {
    call: Call,
    run_id: Uuid,
    mode: Mode,
    shard: Option<u32>,
    token: u64,
    attempt: u32,
    started: Moment,
    ended: Option<Moment>,
    /// Once its release has been acknowledged.
    recorded: Option<(Outcome, Moment)>,
    release: Option<Confirmed>,
    admission: Confirmed,
}

pub struct Checker {
    jobs: RefCell<Vec<Job>>,
    calls: RefCell<Vec<(Call, End)>>,
    pub tell: bool,
}

impl Checker {
    pub fn new(tell: bool) -> Self {
        Self { jobs: RefCell::default(), calls: RefCell::default(), tell }
    }

    pub fn note(&self, event: impl FnOnce() -> String) {
        if self.tell {
            println!("{:8.3} {}", now().0.as_secs_f64(), event());
        }
    }

    pub fn story(&self) -> Vec<String> {
        self.jobs
            .borrow()
            .iter()
            .map(|job| format!("{:?}", (job.call, job.token, job.started, job.ended)))
            .collect()
    }

    /// `asked` is when its acquire began, and `variables` are all that the job is told. Returns the
    /// job's number, which its retries share.
    pub fn job_started(
        &self,
        world: &World,
        call: Call,
        mode: &Mode,
        asked: Moment,
        variables: &EnvChanges,
    ) -> usize {
        let text = |name: &str| variables.iter().find(|(other, _)| *other == name).unwrap().1.clone();
        let mut jobs = self.jobs.borrow_mut();
        let token = text("CRONLOCK_TOKEN").unwrap().parse().unwrap();
        let run_id = text("CRONLOCK_RUN_ID").unwrap().parse().unwrap();
        let mut new = Job {
            call,
            run_id,
            mode: mode.clone(),
            shard: text("CRONLOCK_SHARD_INDEX").map(|index| index.parse().unwrap()),
            token,
            attempt: text("CRONLOCK_ATTEMPT").unwrap().parse().unwrap(),
            started: now(),
            ended: None,
            recorded: None,
            release: None,
            admission: world.network.witness.last_commit_of(run_id),
        };
        if let Some(first_attempt) = jobs.iter().find(|job| job.run_id == run_id) {
            new.admission = first_attempt.admission.clone();
        }
        self.note(|| format!("job {} starts: {new:?}", jobs.len()));

        let running: Vec<_> =
            jobs.iter().filter(|job| job.ended.is_none() && sees_holder(world, job, &new)).collect();
        let is_allowed = running.iter().all(|other| other.mode == new.mode)
            && match new.mode {
                Mode::Exclusive => running.is_empty(),
                Mode::Shared => true,
                Mode::Slots(count) => running.len() < count as usize,
                Mode::Shards(_) => running.iter().all(|other| other.shard != new.shard),
            };
        assert!(is_allowed, "overlap: {new:?} beside {running:?}");

        if let Some(number) = jobs.iter().position(|job| job.run_id == new.run_id) {
            assert!(jobs[number].attempt < new.attempt, "a retry kept its number: {new:?}");
            jobs[number].ended = None;
            return number;
        }

        for old in jobs.iter() {
            let excludes = old.mode != new.mode
                || old.mode == Mode::Exclusive
                || (old.shard.is_some() && old.shard == new.shard);
            assert!(
                old.token < token
                    || token_may_fall(world, old, &new, asked)
                    || (old.token > token && !excludes && asked < old.started),
                "a token fell: {old:?}, then {new:?}"
            );
        }
        let is_same_work = |job: &Job| (job.call.firing, job.shard) == (call.firing, new.shard);
        let earlier: Vec<_> =
            jobs.iter().filter(|job| is_same_work(job) && sees_claim(world, job, &new)).collect();
        assert!(may_run_again(world, &earlier, &new, asked), "a double run: {new:?} after {earlier:?}");

        let is_fair = !world.is_calm || world.claim != Claim::Nothing || world.mode != Mode::Exclusive;
        assert!(
            is_fair || jobs.iter().all(|old| old.call.began < call.began + SAME_TIME),
            "{new:?} was overtaken"
        );
        jobs.push(new);
        jobs.len() - 1
    }

    pub fn job_ended(&self, job: usize) {
        self.note(|| format!("job {job} ends"));
        self.jobs.borrow_mut()[job].ended = Some(now());
    }

    pub fn job_reported(&self, world: &World, job: usize, outcome: Outcome, is_recorded: bool) {
        self.note(|| format!("job {job} is {outcome}, recorded {is_recorded}"));
        let job = &mut self.jobs.borrow_mut()[job];
        job.recorded = is_recorded.then_some((outcome, now()));
        job.release = is_recorded.then(|| world.network.witness.last_commit_of(job.run_id));
    }

    pub fn call_ended(&self, call: Call, end: End) {
        self.note(|| format!("{call:?}: {end:?}"));
        self.calls.borrow_mut().push((call, end));
    }

    /// No firing goes missing without a crash, an error or a busy key to show for it.
    pub fn check_firings(&self, world: &World) {
        let (jobs, calls) = (self.jobs.borrow(), self.calls.borrow());
        let is_troubled = calls.iter().any(|(_, end)| matches!(end, End::Error | End::Crashed));
        assert!(!(world.is_calm && is_troubled), "an error with nothing wrong");
        for firing in 0..FIRINGS {
            let ends: Vec<_> =
                calls.iter().filter(|(call, _)| call.firing == firing).map(|(_, end)| *end).collect();
            let ran: Vec<_> = jobs.iter().filter(|job| job.call.firing == firing).collect();
            let could_be_busy =
                !world.is_calm && (is_troubled || jobs.iter().any(|job| job.call.firing != firing));
            // A run that is replaced before it starts is on record as stopped.
            let could_be_replaced = could_be_busy && world.replace;
            let is_excused = |end: &End| {
                matches!(end, End::Error | End::Crashed) || (could_be_busy && *end == End::FoundBusy)
            };
            // A host that has run some shards does not tell why it left the others.
            let may_lack_shards = world.mode.shard_count() > 1
                && could_be_busy
                && !ran.is_empty()
                && world.wait != Wait::Forever;
            let is_whole = (0..world.mode.shard_count())
                .all(|piece| ran.iter().any(|job| job.shard.unwrap_or(0) == piece));
            assert!(
                is_whole || may_lack_shards || could_be_replaced || ends.iter().any(is_excused),
                "firing {firing} was silently missed: {ends:?}"
            );
            let all_wait = world.claim == Claim::Nothing && world.wait == Wait::Forever && world.is_calm;
            assert!(
                !all_wait || ran.len() == world.hosts * world.mode.shard_count() as usize,
                "a waiter of firing {firing} never ran"
            );
        }
    }
}

fn may_run_again(world: &World, earlier: &[&Job], new: &Job, asked: Moment) -> bool {
    let settled = |spent: fn(Outcome) -> bool| {
        earlier
            .iter()
            .filter(|job| sees_result(world, job, new))
            .any(|job| job.recorded.is_some_and(|(outcome, at)| spent(outcome) && at < asked))
    };
    let attempt_rose = earlier.iter().all(|job| job.attempt < new.attempt);
    let same_host = |job: &&Job| job.call.host == new.call.host;
    match world.claim {
        Claim::Nothing => true,
        Claim::Id => attempt_rose && !settled(|outcome| outcome == Outcome::Succeeded),
        Claim::Minute if new.shard.is_none() && (earlier.iter().all(same_host) || world.failover) => true,
        _ if world.failover => {
            attempt_rose && earlier.len() < 3 && !settled(|outcome| outcome != Outcome::Lost)
        }
        Claim::Minute | Claim::Schedule => earlier.is_empty(),
    }
}

/// A holder counts in each store that has it, until a host that reaches none of those takes it for dead.
fn sees_holder(world: &World, old: &Job, new: &Job) -> bool {
    let witness = &world.network.witness;
    let is_shown = |holder: &Job, to: &Job| {
        let (run_id, admitted) = (holder.run_id, holder.admission.sent);
        to.admission
            .stores
            .iter()
            .any(|store| witness.had_holder(*store, run_id, admitted, to.admission.sent))
            && !witness.was_taken_for_dead(run_id, admitted)
    };
    !world.network.fails_in_turn() || is_shown(old, new) || is_shown(new, old)
}

/// A claim is sure to be only in the stores that answered when it was made.
fn sees_claim(world: &World, old: &Job, new: &Job) -> bool {
    !world.network.fails_in_turn() || old.admission.shares_a_store_with(&new.admission)
}

/// So is a run's result. A store that missed it takes the run for dead.
fn sees_result(world: &World, old: &Job, new: &Job) -> bool {
    !world.network.fails_in_turn()
        || old.release.as_ref().is_some_and(|release| release.shares_a_store_with(&new.admission))
}

/// Two runs with no store in common get their tokens from different clocks.
fn token_may_fall(world: &World, old: &Job, new: &Job, asked: Moment) -> bool {
    // Or the later job got its token first, and was then overlapped.
    let was_overlapped = new.admission.sent < old.admission.sent && !sees_holder(world, old, new);
    was_overlapped || (!sees_claim(world, old, new) && asked.since(old.started) <= world.network.skew)
}
