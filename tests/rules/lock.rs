//! The steps of the scripts in `lock/`. Each reads one key, applies a rule and commits.
//!
//! | step | what it does |
//! |---|---|
//! | `RUN acquire OPTION...` | one look at the key. A later one by the same run needs no options |
//! | `RUN renew`, `RUN withdraw` | as a holder or a waiter does |
//! | `RUN release OUTCOME` | with an outcome as `history` names it |
//! | `RUN expire` | the store lets that run's lease go |
//! | `pause [SPAN]`, `resume`, `stop` | as an operator does |
//! | `pause-all [SPAN]`, `resume-all`, `drain NODE`, `undrain NODE` | the key gets a copy of that order |
//! | `close`, `receive` | as a move does in the old store, and then in the new one |
//! | `result OPTION` | whether that firing or id has succeeded |
//! | `sleep SPAN`, `wipe` | time passes; the store loses its data |
//!
//! In a result, `claims 7: 1/3` means that one of the three shards of firing or id 7 is running or done.

use std::collections::BTreeMap;
use std::time::Duration;

use cronlock::lock::rules::admission::{Candidate, Verdict};
use cronlock::lock::rules::release;
use cronlock::lock::rules::renewal::{self, Standing};
use cronlock::lock::rules::results::result_of;
use cronlock::lock::{
    Breaker, ByHand, Claim, ClaimId, ClaimRequest, Drain, Holder, Miss, Mode, Move, Orders, Outcome, Pause,
    Refusal, Report, Request, Retries, Shards, Skip, Ticket, Txn, Wait, Who, run_entry,
};
use cronlock::schedule::{Timetable, Zone};
use cronlock::store::{LeaseChange, Renewal, Snapshot};
use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use crate::option;

const TTL: Duration = Duration::from_mins(1);

fn span(text: &str) -> Duration {
    humantime::parse_duration(text).unwrap()
}

/// A run is on a node of its own name, unless it names another. A new option is one more arm.
fn request(name: &str, options: &[&str]) -> Request {
    let node = options.iter().find_map(|word| word.strip_prefix("node=")).unwrap_or(name);
    let who = Who::new(node, "job");
    let claim = |id, repeatable, hours| {
        Some(ClaimRequest { repeatable, ..ClaimRequest::new(id, Duration::from_hours(hours)) })
    };
    let firing = |minute: &str| ClaimId::Firing(Timestamp::UNIX_EPOCH + span(&format!("{minute}m")));
    let mut request = Request::new(who, TTL);
    for word in options {
        match option(word) {
            ("node", _) => {}
            ("nested", _) => request.who.descends_from = |_| true,
            ("firing", minute) => request.claim = claim(firing(minute), false, 25),
            ("minute", minute) => request.claim = claim(firing(minute), true, 25),
            ("id", text) => request.claim = claim(ClaimId::Id(text.into()), false, 30 * 24),
            ("shared", _) => request.mode = Mode::Shared,
            ("slots", count) => request.mode = Mode::Slots(count.parse().unwrap()),
            ("shards", count) => request.mode = Mode::Shards(Shards::numbered(count.parse().unwrap())),
            ("wait", _) => request.wait = Wait::Forever,
            ("full", length) => request.full_queue = length.parse().unwrap(),
            ("replace", _) => (request.replace, request.wait) = (true, Wait::Forever),
            ("failover", _) => request.failover = true,
            (flag @ ("by-hand" | "force"), _) => {
                request.by_hand = Some(ByHand { user: "operator".into(), force: flag == "force" });
                let timetable =
                    Timetable { schedules: vec!["* * * * *".parse().unwrap()], zone: Zone::utc() };
                request.claim.iter_mut().for_each(|claim| claim.timetable = Some(timetable.clone()));
            }
            ("keep-running", _) => (request.keep_running, request.wait) = (true, Wait::Forever),
            ("retries", count) => {
                request.retries = Some(Retries { count: count.parse().unwrap(), first_delay: span("1s") });
            }
            ("hold", text) => request.hold = span(text),
            ("breaker", count) => {
                request.breaker = Some(Breaker { failures: count.parse().unwrap(), cooldown: span("1h") });
            }
            _ => panic!("unknown option {word}"),
        }
    }
    request
}

/// What one run remembers between its steps.
struct Actor {
    run_id: Uuid,
    request: Request,
    has_stood_by: bool,
    ticket: Option<Ticket>,
    /// Itself, and the key, as it was admitted.
    admission: Option<(Holder, Txn)>,
}

#[derive(Default)]
pub struct World {
    key: Snapshot,
    actors: BTreeMap<String, Actor>,
    last_token: Option<u64>,
}

impl World {
    /// Gives what came of the step, and then the key if the step changed it.
    pub fn step(&mut self, words: &[&str]) -> Vec<String> {
        let before = self.describe();
        let mut lines = Vec::new();
        match *words {
            ["sleep", text] => self.key.now += span(text),
            ["wipe"] => self.key = Snapshot { now: self.key.now, ..Snapshot::default() },
            ["pause"] => self.steer(|txn| txn.pause("operator", None, None)),
            ["pause", text] => self.steer(|txn| txn.pause("operator", Some(span(text)), None)),
            ["resume"] => self.steer(|txn| _ = txn.resume()),
            ["pause-all", ref text @ ..] => {
                lines = self.order(|orders, now| {
                    let pause = Pause::new("all", now, text.first().copied().map(span), None);
                    orders.pause = Some(Pause { is_of_all: true, ..pause });
                })
            }
            ["resume-all"] => lines = self.order(|orders, _| orders.pause = None),
            ["drain", node] => {
                lines = self.order(|orders, since| {
                    orders.drained.insert(node.into(), Drain { by: "operator".into(), since });
                })
            }
            ["undrain", node] => lines = self.order(|orders, _| _ = orders.drained.remove(node)),
            ["close"] => {
                let mut orders = Orders::default();
                (orders.serial, orders.departure) = (1, Some(move_order(self.key.now)));
                self.steer(|txn| txn.close(&orders).unwrap());
            }
            ["receive"] => {
                let (old, mut orders) = (read(&self.key, &[]).state, Orders::default());
                orders.arrival = Some(move_order(self.key.now));
                self.key = Snapshot { now: self.key.now, ..Snapshot::default() };
                self.steer(|txn| txn.receive(&old, &orders).unwrap());
            }
            ["stop"] => self.steer(|txn| _ = txn.ask_to_stop("operator", |_| true)),
            ["result", claim] => {
                let request = request("operator", &[claim]);
                let (claim_id, mut txn) = (request.claim_id().unwrap(), read(&self.key, &request.entries()));
                txn.reap_expired(None).unwrap();
                let result = result_of(&txn.state, claim_id, &txn.claim(claim_id).unwrap().unwrap());
                lines.push(format!("{result:?}").to_lowercase());
            }
            [name, "expire"] => assert!(self.key.leases.remove(&self.actors[name].lease())),
            [name, verb, ref rest @ ..] => lines = self.act(name, verb, rest),
            _ => panic!("unknown step {words:?}"),
        }
        let after = self.describe();
        if after != before {
            lines.push(format!("key: {after}"));
        }
        lines
    }

    /// Gives a line for each run that it wakes.
    fn order(&mut self, change: impl FnOnce(&mut Orders, Timestamp)) -> Vec<String> {
        let mut txn = read(&self.key, &[]);
        let mut orders = txn.state.orders.clone().unwrap_or_default();
        change(&mut orders, txn.now);
        orders.serial += 1;
        assert!(txn.adopt(&orders));
        commit(&mut self.key, &mut txn)
            .into_iter()
            .map(|run| format!("wakes {}", self.name_of(run)))
            .collect()
    }

    fn steer(&mut self, rule: impl FnOnce(&mut Txn)) {
        let mut txn = read(&self.key, &[]);
        rule(&mut txn);
        commit(&mut self.key, &mut txn);
    }

    fn act(&mut self, name: &str, verb: &str, rest: &[&str]) -> Vec<String> {
        let run_id = Uuid::from_u128(self.actors.len() as u128 + 1);
        let new = || Actor {
            run_id,
            request: request(name, rest),
            has_stood_by: false,
            ticket: None,
            admission: None,
        };
        let (actor, key) = (self.actors.entry(name.into()).or_insert_with(new), &mut self.key);
        let (mut result, woken) = match (verb, rest) {
            ("acquire", _) => actor.acquire(key),
            ("renew", []) => actor.renew(key),
            ("release", [outcome]) => actor.release(key, outcome),
            ("withdraw", []) => actor.withdraw(key),
            _ => panic!("unknown step {name} {verb} {rest:?}"),
        };
        if result.starts_with("admitted") {
            let token = actor.admission.as_ref().unwrap().0.run.token;
            if token <= std::mem::replace(&mut self.last_token, token) {
                result += "; the token did not rise";
            }
        }
        let woken = self.actors.iter().filter(|(_, actor)| woken.contains(&actor.lease()));
        vec![woken.fold(result, |result, (name, _)| format!("{result}; wakes {name}"))]
    }

    fn name_of(&self, run_id: Uuid) -> &str {
        self.actors
            .iter()
            .find(|(_, actor)| [actor.run_id, actor.lease()].contains(&run_id))
            .map_or("the bar", |(name, _)| name)
    }

    fn describe(&self) -> String {
        let txn = read(&self.key, &[]);
        let state = &txn.state;
        let holder = |holder: &Holder| {
            let note = match holder.stop {
                _ if !holder.is_running() => " (ended)",
                Some(_) => " (asked to stop)",
                None => "",
            };
            format!("{}{note}", self.name_of(holder.run.run_id))
        };
        let mut claims: Vec<_> =
            state.claims.iter().map(|(name, claim)| self.describe_claim(name, claim)).collect();
        claims.sort();
        let parts: [(&str, Vec<String>); 6] = [
            ("holders", state.holders.iter().map(holder).collect()),
            ("queue", state.queue.iter().map(|waiter| self.name_of(waiter.run_id).into()).collect()),
            ("line", txn.tickets().map(|ticket| self.name_of(ticket.lease().id).into()).collect()),
            ("claims", claims),
            ("paused by", state.pause.iter().map(|pause| pause.node.clone()).collect()),
            ("history", state.tally.recent.iter().map(ToString::to_string).collect()),
        ];
        let parts = parts.iter().filter(|(_, items)| !items.is_empty());
        let parts: Vec<_> = parts.map(|(title, items)| format!("{title} {}", items.join(", "))).collect();
        if parts.is_empty() { "empty".into() } else { parts.join(" | ") }
    }

    /// Its firing's minute or its id, and how many of its shards are running or done.
    fn describe_claim(&self, name: &str, claim: &Claim) -> String {
        let mut ids = self.actors.values().filter_map(|actor| actor.request.claim_id());
        let id = match ids.find(|id| id.entry() == name).unwrap() {
            ClaimId::Firing(time) => (time.as_second() / 60).to_string(),
            ClaimId::Id(text) => text.clone(),
        };
        format!("{id}: {}/{}", claim.taken(), claim.mode.shard_count())
    }
}

/// What came of a step, and the runs that it woke.
type Effect = (String, Vec<Uuid>);

impl Actor {
    fn candidate(&self) -> Candidate<'_> {
        let mut candidate = Candidate::new(&self.request, self.run_id);
        (candidate.has_stood_by, candidate.ticket) = (self.has_stood_by, self.ticket);
        candidate
    }

    fn lease(&self) -> Uuid {
        self.ticket.map_or(self.run_id, |ticket| ticket.lease().id)
    }

    /// Gives those whom the last commit woke.
    fn leave_line(&mut self, key: &mut Snapshot, woken: Vec<Uuid>) -> Vec<Uuid> {
        let Some(ticket) = self.ticket.take() else { return woken };
        let mut txn = read(key, &[]);
        txn.leave_line(ticket);
        commit(key, &mut txn)
    }

    fn commit_with_lease(&self, key: &mut Snapshot, txn: &mut Txn) -> Vec<Uuid> {
        txn.lease = Some(LeaseChange::Start(self.request.lease(self.run_id)));
        commit(key, txn)
    }

    fn acquire(&mut self, key: &mut Snapshot) -> Effect {
        let (mut candidate, mut txn) = (self.candidate(), read(key, &self.request.entries()));
        let all_shards = (0..self.request.mode.shard_count()).collect();
        let unchanged = |result: String| (result, Vec::new());
        let verdict = match candidate.judge(&mut txn, &all_shards) {
            Ok(verdict) => verdict,
            Err(fault) => return unchanged(format!("fails: {fault}")),
        };
        match verdict {
            Verdict::Admit(offer) => {
                candidate.admit(&mut txn, offer, Duration::ZERO).unwrap();
                let woken = self.commit_with_lease(key, &mut txn);
                let woken = self.leave_line(key, woken);
                let holder = txn.state.running_as(self.run_id).unwrap().clone();
                let shard = holder.run.shard.map(|index| format!(", shard {index}")).unwrap_or_default();
                let attempt = holder.run.attempt;
                self.admission = Some((holder, txn));
                (format!("admitted: attempt {attempt}{shard}"), woken)
            }
            Verdict::AlreadyAdmitted => ("already admitted".into(), self.commit_with_lease(key, &mut txn)),
            Verdict::Busy(skip) if self.request.wait != Wait::No && candidate.belongs_in_line(&txn) => {
                let ticket = candidate.join_line(&mut txn);
                (self.ticket, txn.lease) = (Some(ticket), Some(LeaseChange::Start(ticket.lease())));
                (format!("waits in line: {}", reason(&skip)), commit(key, &mut txn))
            }
            Verdict::Busy(skip) if self.request.wait != Wait::No => {
                candidate.enqueue(&mut txn);
                let woken = self.commit_with_lease(key, &mut txn);
                (format!("waits: {}", reason(&skip)), self.leave_line(key, woken))
            }
            Verdict::Busy(skip) => {
                let is_news = candidate.record_miss(&mut txn, &Miss::new(Outcome::Missed)).unwrap();
                (format!("busy: {}", reason(&skip)), if is_news { commit(key, &mut txn) } else { Vec::new() })
            }
            Verdict::StandBy(skip) => {
                self.has_stood_by = true;
                unchanged(format!("stands by: {}", reason(&skip)))
            }
            Verdict::Skip(skip) => unchanged(format!("skips: {}", reason(&skip))),
            Verdict::Nested(run) => unchanged(format!("nested in the run of {}", run.node)),
            Verdict::Refuse(Refusal::Disagreement { node, mode, .. }) => {
                unchanged(format!("refused: {node} uses {mode}"))
            }
            Verdict::Refuse(refusal) => unchanged(format!("refused: {refusal:?}")),
        }
    }

    fn renew(&self, key: &mut Snapshot) -> Effect {
        let (holder, before) = self.admission.as_ref().unwrap();
        let answer = if key.leases.contains(&self.run_id) { Renewal::Kept(TTL) } else { Renewal::Gone };
        let mut txn = read(key, &self.request.entries());
        match renewal::standing(&txn, holder, answer) {
            Standing::Forgotten => {
                renewal::restore(&mut txn, before, holder, &self.request).unwrap();
                ("restored".into(), self.commit_with_lease(key, &mut txn))
            }
            Standing::Kept(_) => ("kept".into(), Vec::new()),
            standing => (format!("{standing:?}").to_lowercase(), Vec::new()),
        }
    }

    fn release(&self, key: &mut Snapshot, outcome: &str) -> Effect {
        let (holder, _) = self.admission.as_ref().unwrap();
        let report = Report::new(serde_json::from_value(Value::from(outcome)).unwrap(), 0, Duration::ZERO);
        let mut txn = read(key, &[self.request.entries(), vec![run_entry(holder.run.number)]].concat());
        release::release(&mut txn, &self.request, holder, &report).unwrap();
        ("released".into(), commit(key, &mut txn))
    }

    fn withdraw(&self, key: &mut Snapshot) -> Effect {
        let mut txn = read(key, &self.request.entries());
        self.candidate().withdraw(&mut txn, &Miss::new(Outcome::NotStarted)).unwrap();
        ("withdrawn".into(), commit(key, &mut txn))
    }
}

fn move_order(since: Timestamp) -> Move {
    Move {
        peer: Uuid::nil(),
        store: "elsewhere".into(),
        begun: Drain { by: "the move".into(), since },
        is_done: false,
    }
}

fn reason(skip: &Skip) -> String {
    match skip {
        Skip::Held { node, .. } => format!("held by {node}"),
        Skip::OnHold { node, left, .. } => format!("on hold by {node} for {left:?}"),
        Skip::Queued { node, .. } => format!("{node} is ahead"),
        Skip::Claimed { node, .. } => format!("claimed by {node}"),
        Skip::Paused(_) => "paused".into(),
        Skip::Drained { is_relieved: true, .. } => "drained, and relieved".into(),
        Skip::Drained { .. } => "drained, and nobody else has come".into(),
        other => format!("{other:?}"),
    }
}

/// As from a store, a rule gets only the entries that it asked for.
fn read(key: &Snapshot, names: &[String]) -> Txn {
    let mut snapshot = key.clone();
    snapshot.entries.retain(|name, _| names.contains(name));
    Txn::new(snapshot).unwrap()
}

/// Gives the runs that the commit woke.
fn commit(key: &mut Snapshot, txn: &mut Txn) -> Vec<Uuid> {
    let change = txn.take_change().unwrap();
    key.state = Some(change.state);
    key.entries.extend(change.put);
    key.entries.retain(|name, _| !change.delete.contains(name));
    match change.lease {
        Some(LeaseChange::Start(lease)) => _ = key.leases.insert(lease.id),
        Some(LeaseChange::End(id)) => _ = key.leases.remove(&id),
        None => {}
    }
    change.wake
}
