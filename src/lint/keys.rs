//! Calls that share a key, or fail to, against their writer's intent.

use std::collections::HashMap;

use super::dry_run::CallContext;
use crate::config::options::Options;
use crate::crontab::call::Call;
use crate::crontab::shell::{Script, Word};
use crate::crontab::times::MinuteSet;
use crate::crontab::{Entry, contains};
use crate::lock::Key;

/// A call that claims its firing or its id.
pub struct Claimant {
    number: usize,
    /// The key, and all else that decides which calls contend.
    claim: String,
    key: Key,
    is_key_derived: bool,
    /// The user, the folder, the variables and the words of the job.
    work: Vec<u8>,
    /// The sleeps before the call. Twin lines differ in these.
    delay: Vec<u8>,
    /// With the zone that they are in. None if `--schedule` or `--id` names what it claims.
    minutes: Option<(MinuteSet, Option<Vec<u8>>)>,
}

/// One call, with where it stands and what `run` makes of it.
pub struct KeyedCall<'a> {
    pub number: usize,
    pub job: &'a Entry<'a>,
    pub script: &'a Script,
    pub call: &'a Call<'a>,
    pub context: &'a CallContext<'a>,
    pub key: &'a Key,
    pub options: &'a Options,
    pub is_key_derived: bool,
}

impl Claimant {
    /// None if it only takes turns, or if its key is known only when it runs.
    pub fn of(keyed: &KeyedCall) -> Option<Self> {
        let &KeyedCall { number, job, script, call, context, key, options, is_key_derived } = keyed;
        let Options { claim, sharing, backend, .. } = options;
        let is_named = claim.schedule.is_some() || claim.id.is_some();
        let takes_turns = claim.lock_only
            || sharing.shared
            || (!is_named && (sharing.slots.is_some() || job.times.is_reboot()));
        if takes_turns || key.as_str().contains(['$', '`']) {
            return None;
        }
        let mut work = vec![context.user, context.variables.get("HOME").unwrap_or_default()];
        let mut delay = Vec::new();
        for command in script.commands().take_while(|command| command.span.end <= call.command.span.start) {
            let words = command.words.iter().map(|word| &word.value[..]);
            if command.is_sleep() {
                delay.extend(words);
            } else if matches!(command.program(), b"cd" | b"export") {
                work.extend(words);
            }
        }
        let variables = call.command.words.iter().take_while(|word| word.assignment().is_some());
        work.extend(variables.chain(call.text).chain(call.argv).map(|word| &word.value[..]));
        let id = claim.id.as_deref().unwrap_or_default();
        let minutes = job.times.minute_set().filter(|_| !is_named);
        Some(Self {
            number,
            claim: [key.as_str(), id, &backend.namespace, &backend.backend.join(" ")].join("\0"),
            key: key.clone(),
            is_key_derived,
            work: work.join(&0),
            delay: delay.join(&0),
            minutes: minutes.map(|minutes| (minutes, job.zone().map(Vec::from))),
        })
    }

    fn clash_with(&self, earlier: &Self) -> Option<String> {
        let (key, first) = (&self.key, earlier.number);
        let fire_together = match (&self.minutes, &earlier.minutes) {
            (Some((own, zone)), Some((other, other_zone))) => own.meets(other) && zone == other_zone,
            _ => false,
        };
        if self.work != earlier.work && self.is_key_derived {
            Some(format!(
                "it has the same words as the job on line {first}, though not the same folder, variables or user, so \
                 they share a derived key and take turns; give each its own --key"
            ))
        } else if self.work != earlier.work {
            Some(format!(
                "the key `{key}` is also that of another job on line {first}, so one can be skipped for the other; \
                 give each its own, and to make them take turns nest `cronlock run --key SHARED --lock-only --wait`"
            ))
        } else if fire_together && self.number != first && self.delay == earlier.delay {
            Some(format!(
                "the key `{key}` is also that of line {first}, and they fire in the same minute, so one can be \
                 skipped for the other; give each its own --key, or times that do not meet"
            ))
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Claimants(HashMap<String, Vec<Claimant>>);

impl Claimants {
    /// Gives the first earlier line that it clashes with, and how.
    pub fn add(&mut self, claimant: Claimant) -> Option<(usize, String)> {
        let earlier = self.0.entry(claimant.claim.clone()).or_default();
        let clash = earlier.iter().find_map(|other| Some((other.number, claimant.clash_with(other)?)));
        earlier.push(claimant);
        clash
    }
}

/// What in the job's words can differ between hosts. A derived key is a digest of those words, as
/// cronlock gets them from the shell.
pub fn varying_part(call: &Call) -> Option<&'static str> {
    call.text.into_iter().chain(call.argv).find_map(|word| {
        if has_varying_substitution(word) {
            Some("a variable or the output of a command")
        } else if word.has_pattern && !contains(&word.value, b"://") {
            Some("a pattern for file names")
        } else {
            None
        }
    })
}

/// One user has the same home folder on every host.
fn has_varying_substitution(word: &Word) -> bool {
    let rest = [&b"$HOME/"[..], b"${HOME}/"].iter().find_map(|home| word.value.strip_prefix(*home));
    word.has_substitution && rest.unwrap_or(&word.value).iter().any(|byte| b"$`".contains(byte))
}
