//! The jobs that this host's crontabs have lines for.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::account::Account;
use super::dry_run::{CallContext, DryRun};
use crate::config::options::BackendOptions;
use crate::crontab::call::Call;
use crate::crontab::shell::Script;
use crate::crontab::{Variables, assignment, contains, host};
use crate::exit::Exit;
use crate::firing::ParsedLine;
use crate::firing::crontabs::Crontabs;
use crate::lock::Key;
use crate::schedule::Zone;
use crate::store::open::LOCAL;

/// The keys that lines lock in this `place`, each with its first firing after `now`. A line whose
/// key, place or times are in any doubt is left out. `zone` is the one that cron fires by.
pub fn keys_in_crontabs(place: &BackendOptions, zone: &Zone, now: Timestamp) -> BTreeMap<Key, Timestamp> {
    let (crontabs, own_name) = (Crontabs::of_host(), host::own_name());
    let (mut dry_run, mut keys) = (DryRun::new(), BTreeMap::new());
    let mut accounts = BTreeMap::new();
    for file in &crontabs.files {
        let (text, mut inherited) = (host::inherited_variables(file.format.cron), Variables::default());
        for (name, value) in text.split(|byte| *byte == b'\n').filter_map(assignment) {
            inherited.set(name, value);
        }
        for line in ParsedLine::all_in(file).filter(|line| !may_set_variables(&line.script)) {
            let user = line.user().unwrap_or(own_name.as_bytes());
            for call in line.calls().filter(has_literal_key) {
                let Some(next) = line.next_firing(zone, now) else { continue };
                let account = accounts.entry(user.to_vec()).or_insert_with(|| Account::named(user));
                let variables = line.entry.variables.over(inherited);
                let key = match dry_run.of(&call, &CallContext { user, account: account.as_ref(), variables })
                {
                    Ok((key, resolved)) => is_same_place(&resolved.options.backend, place).then_some(key),
                    // It cannot run anywhere.
                    Err(error) if error.exit == Exit::Usage => {
                        call.key.and_then(|key| str::from_utf8(key).ok()?.parse().ok())
                    }
                    Err(_) => None,
                };
                if let Some(key) = key {
                    keys.entry(key).and_modify(|first| *first = next.min(*first)).or_insert(next);
                }
            }
        }
    }
    keys
}

fn may_set_variables(script: &Script) -> bool {
    contains(&script.text, b"CRONLOCK_")
        || script.commands().any(|it| matches!(it.program(), b"." | b"source"))
}

/// Whether the shell leaves alone the words that say which key it takes, and where.
fn has_literal_key(call: &Call) -> bool {
    let ignored = if call.key.is_some() { call.argv.len() } else { 0 };
    call.arguments[..call.arguments.len() - ignored].iter().all(|word| {
        let may_be_pattern = call.key.is_none() && word.value.iter().any(|byte| b"*?[".contains(byte));
        !word.has_substitution && !word.value.starts_with(b"~") && !may_be_pattern
    })
}

fn is_same_place(line: &BackendOptions, ours: &BackendOptions) -> bool {
    let is_both_local = ours.backend.is_empty() && line.backend == [LOCAL];
    line.namespace == ours.namespace && (line.backend == ours.backend || is_both_local)
}
