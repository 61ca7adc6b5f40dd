//! Finding the crontab line that launched us, and from it the firing and the job's timetable.

use std::ffi::OsString;
use std::time::Duration;

use jiff::Timestamp;

use super::crontabs::{CrontabFile, Crontabs};
use super::matching::{files_that_call_us, is_its_command, is_its_shell};
use crate::clock::between;
use crate::crontab::call::Call;
use crate::crontab::shell::Script;
use crate::crontab::{Cron, Entry, Handover, contains, lines};
use crate::lock::Key;
use crate::lock::rules::firing::LATEST_FITTING_LAUNCH;
use crate::schedule::{Schedule, Timetable, Zone};

/// Cron catches up a step of the clock of up to three hours. A launch that is later than this after
/// its line's firing shows that we have misread the line, or the zone.
const LATEST_LAUNCH: Duration = Duration::from_hours(4);
/// A call with one of these claims something other than its line's firing.
const OTHER_CLAIMS: [&[u8]; 5] = [b"--schedule", b"--id", b"--lock-only", b"--shared", b"--slots"];
/// Calls that differ in these lock in different places.
const PLACE_FLAGS: [&[u8]; 3] = [b"--backend", b"--namespace", b"--config"];
const PLACE_VARIABLES: [&str; 3] = ["CRONLOCK_BACKEND", "CRONLOCK_NAMESPACE", "CRONLOCK_CONFIG"];

#[derive(Clone, Debug)]
pub struct FoundLine {
    /// Its file and number.
    pub place: String,
    pub firing: LineFiring,
    /// How many lines could have launched us for that firing.
    pub twins: usize,
    /// The most by which cron delays it on purpose.
    pub random_delay: Duration,
}

#[derive(Clone, Debug)]
pub enum LineFiring {
    /// The line's latest firing. The timetable is that of all this host's lines for the key. It is
    /// `None` if the line calls us on some of its firings only.
    At(Timestamp, Option<Timetable>),
    /// `@reboot`, which is no firing that hosts share.
    Boot,
    /// Its times do not explain this launch.
    Unclear,
}

/// What is known of a launch.
pub struct Wanted<'a> {
    pub key: &'a Key,
    /// The minute in which it began.
    pub minute: Timestamp,
    /// The zone that cron fires by.
    pub zone: &'a Zone,
    /// Those of the topmost process that the line has left.
    pub top_arguments: Vec<OsString>,
    pub own_arguments: Vec<OsString>,
    /// Whether the launch looks enough like cron's to go by the text of scripts.
    pub may_guess: bool,
    /// Whom cron started it for.
    pub user: Option<String>,
}

pub(super) struct ParsedLine<'a> {
    pub file: &'a CrontabFile,
    pub number: usize,
    pub entry: Entry<'a>,
    pub script: Script,
}

impl Wanted<'_> {
    pub fn search(&self, crontabs: &Crontabs) -> Option<FoundLine> {
        let all: Vec<_> = crontabs.files.iter().flat_map(ParsedLine::all_in).collect();
        let tests: [&dyn Fn(&Script) -> bool; 3] = [
            &|script| is_its_shell(script, &self.top_arguments),
            &|script| is_its_command(script, &self.top_arguments),
            &|script| is_its_command(script, &self.own_arguments),
        ];
        for test in tests {
            if let Some(found) = self.choose(all.iter().filter(|line| test(&line.script)).collect(), &all) {
                return Some(found);
            }
        }

        // The shell of a line that we have not read is no reason to look into the scripts of others.
        if !self.may_guess || matches!(&self.top_arguments[..], [_, flag, _] if flag == "-c") {
            return None;
        }
        self.search_scripts(&all)
    }

    /// A script that ends in `exec cronlock`, or starts it with `&`, leaves no process to know it by. So
    /// the lines that have just fired are searched for a script that calls us, best with our key.
    fn search_scripts(&self, all: &[ParsedLine]) -> Option<FoundLine> {
        let has_just_fired = |line: &&ParsedLine| {
            self.firing_of(line).is_some_and(|firing| between(firing, self.minute) <= LATEST_FITTING_LAUNCH)
        };
        let names_our_key = |text: &Vec<u8>| {
            text.split(|byte| b" \t\n='\"".contains(byte)).any(|word| word == self.key.as_str().as_bytes())
        };
        let (mut with_our_key, mut with_any_key) = (Vec::new(), Vec::new());
        for line in all.iter().filter(has_just_fired) {
            let scripts = files_that_call_us(&line.script);
            with_our_key.extend(scripts.iter().any(names_our_key).then_some(line));
            with_any_key.extend((!scripts.is_empty()).then_some(line));
        }
        self.choose(with_our_key, all).or_else(|| {
            // The line may be another job's, so its times are not kept with our key.
            let mut likely = self.choose(with_any_key, all)?;
            if let LineFiring::At(_, timetable) = &mut likely.firing {
                *timetable = None;
            }
            Some(likely)
        })
    }

    /// Of lines that could each have launched us, it was the one that fired last.
    fn choose(&self, mut matching: Vec<&ParsedLine>, all: &[ParsedLine]) -> Option<FoundLine> {
        let is_our_users = |line: &&ParsedLine| {
            line.user().is_none_or(|user| self.user.as_deref().map(str::as_bytes) == Some(user))
        };
        if matching.iter().any(is_our_users) {
            matching.retain(is_our_users);
        }
        let at_boot = matching.iter().find(|line| line.entry.times.is_reboot());
        let timed = matching.iter().filter_map(|line| Some((self.firing_of(line)?, *line)));
        let (line, firing) = match (timed.max_by_key(|(firing, _)| *firing), at_boot) {
            (Some((firing, _)), Some(at_boot)) if between(firing, self.minute) > LATEST_FITTING_LAUNCH => {
                (*at_boot, LineFiring::Boot)
            }
            (Some((firing, line)), _) if line.can_be_late_by(between(firing, self.minute)) => {
                (line, LineFiring::At(firing, self.timetable(line, &matching, all)))
            }
            (None, Some(at_boot)) => (*at_boot, LineFiring::Boot),
            _ => (*matching.first()?, LineFiring::Unclear),
        };
        let twins = matching.iter().filter(|other| self.firing_of(other) == self.firing_of(line)).count();
        Some(FoundLine {
            twins,
            place: format!("{} line {}", line.file.name, line.number),
            firing,
            random_delay: line.random_delay(),
        })
    }

    fn firing_of(&self, line: &ParsedLine) -> Option<Timestamp> {
        line.schedule()?.at_or_before(self.minute, &line.zone(self.zone)?.rules).ok()
    }

    /// From the lines that run the same command as `ours`, and those that name the same key.
    fn timetable(
        &self,
        ours: &ParsedLine,
        matching: &[&ParsedLine],
        all: &[ParsedLine],
    ) -> Option<Timetable> {
        let key = Some(self.key.as_str().as_bytes());
        let our_place =
            ours.calls().find(|call| call.key == key).map(|call| place_flags(&call)).unwrap_or_default();
        let is_for_our_key = |line: &&ParsedLine| {
            let claims_alike = |call: Call| {
                let has_other_claim = call
                    .flags
                    .iter()
                    .any(|flag| OTHER_CLAIMS.iter().any(|other| flag.value.starts_with(other)));
                call.key == key && !has_other_claim && place_flags(&call) == our_place
            };
            let is_set_alike = |name: &&str| line.entry.variables.get(name) == ours.entry.variables.get(name);
            line.user() == ours.user()
                && PLACE_VARIABLES.iter().all(is_set_alike)
                && line.calls().any(claims_alike)
        };
        if ours.asks_the_date() {
            return None;
        }
        let lines = matching.iter().copied().chain(all.iter().filter(is_for_our_key));
        let lines = lines.filter(|line| line.entry.zone() == ours.entry.zone() && !line.asks_the_date());
        let mut schedules: Vec<_> = lines.filter_map(ParsedLine::schedule).collect();
        schedules.sort_by_cached_key(Schedule::to_string);
        schedules.dedup_by_key(|schedule| schedule.to_string());
        Some(Timetable { schedules, zone: ours.zone(self.zone)? })
    }
}

impl<'a> ParsedLine<'a> {
    pub fn all_in(file: &'a CrontabFile) -> impl Iterator<Item = Self> {
        lines(&file.text, file.format).filter_map(move |line| {
            let entry = line.job?.ok()?;
            let script = Handover::new(entry.command, entry.cron).ok()?.script;
            Some(Self { file, number: line.number, entry, script })
        })
    }

    /// `None` for our own crontab, and for supercronic's.
    pub fn user(&self) -> Option<&[u8]> {
        self.entry.user.or(self.file.user.as_deref().map(str::as_bytes))
    }

    pub fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.script.commands().flat_map(Call::all_in)
    }

    /// `None` where we cannot be sure to read its times as cron does. A line with seconds has its
    /// minute claimed as a whole.
    pub fn schedule(&self) -> Option<Schedule> {
        let Entry { times, cron, .. } = &self.entry;
        let has_busybox_steps =
            *cron == Cron::Busybox && times.fields().iter().skip(2).take(2).any(|field| field.contains('/'));
        if times.is_reboot() || times.has_seconds() || has_busybox_steps {
            return None;
        }
        Schedule::of_crontab(&times.expression(), (!cron.is_vixie()).then_some(false)).ok()
    }

    pub fn zone(&self, crons: &Zone) -> Option<Zone> {
        match self.entry.zone() {
            Some(name) => Zone::of_variable(&String::from_utf8_lossy(name)).ok(),
            None => Some(crons.clone()),
        }
    }

    fn can_be_late_by(&self, lateness: Duration) -> bool {
        lateness <= LATEST_LAUNCH + self.random_delay()
    }

    /// From `RANDOM_DELAY`, and from a range such as `0~30`, which is taken to span all of its field.
    fn random_delay(&self) -> Duration {
        const MINUTES_PER_FIELD: [u64; 5] = [60, 24 * 60, 31 * 24 * 60, 366 * 24 * 60, 7 * 24 * 60];
        let fields = self.entry.times.fields().iter().zip(MINUTES_PER_FIELD);
        let spread = fields.filter(|(field, _)| field.contains('~')).map(|(_, minutes)| minutes).max();
        Duration::from_mins(spread.unwrap_or(0) + u64::from(self.entry.random_delay()))
    }

    /// As in `[ $(date +\%d) -le 7 ] && job`, which is how cron is told "the first Monday".
    fn asks_the_date(&self) -> bool {
        let tests =
            self.script.commands().filter(|command| matches!(command.program(), b"[" | b"[[" | b"test"));
        tests.flat_map(|test| &test.words).any(|word| word.has_substitution && contains(&word.value, b"date"))
    }
}

/// The flags that say where a call locks, with their values.
fn place_flags<'a>(call: &Call<'a>) -> Vec<&'a [u8]> {
    let (mut words, mut is_value) = (Vec::new(), false);
    for flag in &call.flags {
        if is_value || PLACE_FLAGS.iter().any(|name| flag.value.starts_with(name)) {
            words.push(&flag.value[..]);
        }
        is_value = PLACE_FLAGS.contains(&&flag.value[..]);
    }
    words
}
