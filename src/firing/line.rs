//! Finding the crontab line that launched us, and from it the firing and the job's timetable.

use std::ffi::OsString;
use std::time::Duration;

use jiff::Timestamp;

use super::crontabs::{CrontabFile, Crontabs};
use super::matching::{files_that_call_us, is_its_command, is_its_shell};
use crate::clock::{between, later};
use crate::crontab::call::Call;
use crate::crontab::shell::{Script, Word};
use crate::crontab::{Cron, Entry, Handover, contains, lines};
use crate::lock::rules::firing::LATEST_FITTING_LAUNCH;
use crate::lock::{Key, Regularity};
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
    pub regularity: Regularity,
    /// How many lines could have launched us for that firing.
    pub twins: usize,
    /// The most by which cron delays it on purpose.
    pub random_delay: Duration,
}

#[derive(Clone, Debug)]
pub enum LineFiring {
    /// The line's latest firing. The timetable is that of all this host's lines for the key. It is
    /// `None` if the line may be another job's.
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
    /// Otherwise cron may have a `TZ` that we cannot see.
    pub is_zone_known: bool,
    /// Cron had only just started.
    pub is_cron_new: bool,
    /// Whom cron started it for.
    pub user: Option<String>,
}

pub struct ParsedLine<'a> {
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

        None
    }

    /// A script that ends in `exec cronlock`, or starts it with `&`, leaves no process to know it by. So
    /// the lines that have just fired are searched for a script that calls us, best with our key.
    pub fn search_scripts(&self, crontabs: &Crontabs) -> Option<FoundLine> {
        // The shell of a line that we have not read is no reason to look into the scripts of others.
        if matches!(&self.top_arguments[..], [_, flag, _] if flag == "-c") {
            return None;
        }
        let all = &crontabs.files.iter().flat_map(ParsedLine::all_in).collect::<Vec<_>>();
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
        self.choose(with_our_key, all).or_else(|| Some(self.doubt(self.choose(with_any_key, all)?, all)))
    }

    /// For a line that may be another job's. Its times are not kept with our key. And if we take
    /// ourselves for its late launch, we may in truth be on time for a line that fires more often.
    fn doubt(&self, mut likely: FoundLine, all: &[ParsedLine]) -> FoundLine {
        let LineFiring::At(firing, _) = likely.firing else { return likely };
        likely.firing = LineFiring::At(firing, None);
        if between(firing, self.minute) > likely.random_delay {
            // A line that calls cronlock itself would have been found if it were ours.
            let mut rivals = all.iter().filter(|line| line.calls().next().is_none());
            if rivals.any(|line| self.firing_of(line) > Some(firing)) {
                likely.firing = LineFiring::Unclear;
            }
            // Ours may also be in a crontab that is closed to us, so no launch counts as a repeat.
            likely.twins = usize::MAX;
        }
        likely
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
            (Some((firing, _)), Some(at_boot)) if self.is_cron_new && firing != self.minute => {
                (*at_boot, LineFiring::Boot)
            }
            (Some((firing, line)), _) if self.can_be_for(firing, line) => {
                (line, LineFiring::At(firing, self.timetable(line, &matching, all)))
            }
            (_, Some(at_boot)) => (*at_boot, LineFiring::Boot),
            _ => (*matching.first()?, LineFiring::Unclear),
        };
        let twins = matching.iter().filter(|other| self.firing_of(other) == self.firing_of(line)).count();
        Some(FoundLine {
            regularity: self.regularity(line),
            twins,
            place: format!("{} line {}", line.file.name, line.number),
            firing,
            random_delay: line.random_delay(),
        })
    }

    /// Whether this launch can be the one of `line` for its latest `firing`.
    fn can_be_for(&self, firing: Timestamp, line: &ParsedLine) -> bool {
        let lateness = between(firing, self.minute).saturating_sub(line.random_delay());
        if lateness.is_zero() || self.is_zone_known || line.entry.zone().is_some() {
            return lateness <= LATEST_LAUNCH;
        }
        // If we have the zone wrong, every launch looks late. That does no harm while each is taken
        // for a firing of its own, which it is if it is less late than the firings are apart.
        let just_before = firing.checked_sub(Duration::from_secs(1)).unwrap_or(firing);
        let previous =
            line.schedule().and_then(|schedule| schedule.at_or_before(just_before, &self.zone.rules).ok());
        lateness <= LATEST_LAUNCH && previous.is_none_or(|previous| lateness < between(previous, firing))
    }

    fn regularity(&self, line: &ParsedLine) -> Regularity {
        if line.asks_the_date() {
            Regularity::Conditional
        } else if is_its_command(&line.script, &self.own_arguments) {
            Regularity::Certain
        } else {
            Regularity::Likely
        }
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
                (call.key == key || (call.key.is_none() && is_its_command(&line.script, &self.own_arguments)))
                    && !has_other_claim
                    && place_flags(&call) == our_place
            };
            let is_set_alike = |name: &&str| line.entry.variables.get(name) == ours.entry.variables.get(name);
            line.user() == ours.user()
                && PLACE_VARIABLES.iter().all(is_set_alike)
                && line.calls().any(claims_alike)
        };

        let lines = matching.iter().copied().chain(all.iter().filter(is_for_our_key));
        let lines = lines.filter(|line| {
            line.entry.zone() == ours.entry.zone() && line.asks_the_date() == ours.asks_the_date()
        });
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

    /// The latest time at which its first firing after `time` starts, if we can be sure of that.
    pub fn next_firing(&self, crons: &Zone, time: Timestamp) -> Option<Timestamp> {
        let firing = self.schedule()?.after(time, &self.zone(crons)?.rules).ok()?;
        (!self.asks_the_date()).then(|| later(firing, self.random_delay()))
    }

    /// From `RANDOM_DELAY`, and from a range such as `0~30`, which is taken to span all of its field.
    fn random_delay(&self) -> Duration {
        const MINUTES_PER_FIELD: [u64; 5] = [60, 24 * 60, 31 * 24 * 60, 366 * 24 * 60, 7 * 24 * 60];
        let fields = self.entry.times.fields().iter().zip(MINUTES_PER_FIELD);
        let spread = fields.filter(|(field, _)| field.contains('~')).map(|(_, minutes)| minutes).max();
        Duration::from_mins(spread.unwrap_or(0) + u64::from(self.entry.random_delay()))
    }

    /// Whether it runs `date` before the job, as in `[ $(date +\%d) -le 7 ] && job`. A `date` in the
    /// job's own words or after it, as for the name of a file, is no condition.
    fn asks_the_date(&self) -> bool {
        let commands: Vec<_> = self.script.commands().collect();
        let job = commands.iter().position(|command| Call::all_in(command).next().is_some());
        let before_job = commands.iter().take(job.unwrap_or(commands.len().saturating_sub(1)));
        let is_date =
            |word: &Word| word.value == b"date" || (word.has_substitution && contains(&word.value, b"date"));
        before_job
            .filter(|command| !matches!(command.program(), b"" | b"echo" | b"printf" | b"export" | b"mkdir"))
            .any(|command| command.words.iter().any(is_date) && command.words.len() > 1)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crontab::Format;

    const CALL: &str = "cronlock run --key k -- job";

    /// The line that made `CALL` at `time` on Monday, 1 February 2027, as a user who cannot see cron's zone.
    fn find(crontab: &str, time: &str, top: &str, is_cron_new: bool) -> FoundLine {
        let format = Format { cron: Cron::Debian, has_user_field: false };
        let mut crontabs = Crontabs::default();
        crontabs.files.push(CrontabFile {
            name: "tab".into(),
            text: crontab.replace("CALL", CALL).into(),
            format,
            user: None,
        });
        let words = |text: &str| text.split(' ').map(OsString::from).collect();
        let wanted = Wanted {
            key: &"k".parse().unwrap(),
            minute: format!("2027-02-01T{time}:00Z").parse().unwrap(),
            zone: &Zone::utc(),
            top_arguments: words(top),
            own_arguments: words(CALL),
            is_zone_known: false,
            is_cron_new,
            user: None,
        };
        wanted.search(&crontabs).or_else(|| wanted.search_scripts(&crontabs)).unwrap()
    }

    fn firing(crontab: &str, time: &str, is_cron_new: bool) -> String {
        match find(crontab, time, CALL, is_cron_new).firing {
            LineFiring::At(firing, all) => {
                format!("{} of {}", firing.strftime("%H:%M"), all.unwrap().expressions().join(" | "))
            }
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn the_firing_is_the_latest_of_the_line_and_the_timetable_has_the_keys_other_lines() {
        let crontab = "0 2 * * * CALL\n5 * * * * cronlock run -k k -- other\n7 * * * * cronlock run -k k --namespace n -- x\n9 * * * * cronlock run -k z -- job";
        assert_eq!(firing(crontab, "02:40", false), "02:00 of 0 2 * * * | 5 * * * *");
        assert_eq!(
            firing("0 2 * * * CALL\n0 14 * * * CALL", "14:03", false),
            "14:00 of 0 14 * * * | 0 2 * * *"
        );
        assert_eq!(firing("0 2 * * * CALL", "09:00", false), "Unclear");
    }

    #[test]
    fn a_zone_that_may_be_wrong_never_gives_two_launches_one_firing() {
        assert_eq!(firing("*/5 9-17 * * * CALL", "17:59", false), "17:55 of */5 9-17 * * *");
        assert_eq!(firing("*/5 9-17 * * * CALL", "18:00", false), "Unclear");
    }

    #[test]
    fn a_command_that_also_runs_at_boot_is_for_the_boot_only_when_cron_is_new() {
        let crontab = "@reboot CALL\n0 2 * * * CALL";
        assert_eq!(firing(crontab, "02:20", true), "Boot");
        assert_eq!(firing(crontab, "02:20", false), "02:00 of 0 2 * * *");
        assert_eq!(firing(crontab, "09:00", false), "Boot");
    }

    #[test]
    fn a_script_that_may_be_another_jobs_does_not_swallow_our_firings() {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, "exec cronlock run --key \"$1\" -- job").unwrap();
        let hourly = format!("0 * * * * {} other", script.path().display());

        let beside_ours = format!("{hourly}\n* * * * * ~/poll.sh");
        assert_eq!(format!("{:?}", find(&beside_ours, "02:07", CALL, false).firing), "Unclear");

        let (on_time, late) = (find(&hourly, "02:00", CALL, false), find(&hourly, "02:07", CALL, false));
        assert!(matches!(late.firing, LineFiring::At(firing, None) if firing.as_second() % 3600 == 0));
        assert_eq!((on_time.twins, late.twins), (1, usize::MAX));
    }

    #[test]
    fn only_a_plain_call_is_sure_to_come_at_every_firing() {
        for (line, regularity) in [
            ("cd /srv && CALL > log-$(date +\\%F)", Regularity::Certain),
            ("echo $(date) >> log; CALL", Regularity::Certain),
            ("[ $(date +\\%d) -le 7 ] && CALL", Regularity::Conditional),
            ("expr `date +\\%W` \\% 2 > /dev/null || CALL", Regularity::Conditional),
            ("date +\\%a | grep -q Mon && CALL", Regularity::Conditional),
            ("/srv/dispatch", Regularity::Likely),
        ] {
            assert_eq!(
                find(&format!("0 2 * * * {line}"), "02:00", "/srv/dispatch", false).regularity,
                regularity,
                "{line}"
            );
        }
    }
}
