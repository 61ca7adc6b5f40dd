//! Who started cronlock, and for which firing.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use jiff::Timestamp;

use super::ancestry::{Ancestry, ProcessFacts, Signs};
use super::crontabs::Crontabs;
use super::daemon::{self, Daemon};
use super::line::{FoundLine, LineFiring, Wanted};
use super::scheduler::{self, Trigger};
use crate::clock::{Moment, between, later};
use crate::digest::digest;
use crate::lock::rules::firing::LATEST_FITTING_LAUNCH;
use crate::lock::{Key, LineLaunch, Process};
use crate::procfs::{self, Stat};
use crate::schedule::Zone;

/// Only a CI runner sets these, for one job.
const RUNNER_VARIABLES: [&str; 9] = [
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "JENKINS_URL",
    "TEAMCITY_VERSION",
    "TF_BUILD",
    "BUILDKITE",
    "CIRCLECI",
    "BITBUCKET_BUILD_NUMBER",
    "CODEBUILD_BUILD_ID",
];
/// Runners set these too, but so do images and crontabs.
const CI_VARIABLES: [&str; 2] = ["CI", "BUILD_TAG"];
/// Start times are rounded down, and a daemon may wake a little early.
const EARLY_BY_AT_MOST: Duration = Duration::from_secs(2);
/// What has run for longer is a service that cron happened to start.
const OLDEST_LAUNCH: Duration = Duration::from_hours(24);

/// What bears on our messages and signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Any output becomes a mail.
    Cron,
    Ci,
    /// A person at a terminal.
    Person,
    Other,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Cron(Box<CronLaunch>),
    /// Another scheduler, with its firing or with the reason why it has none that we can name.
    /// If cron started that scheduler, also the minute in which it did.
    Scheduler(Result<Box<Trigger>, String>, Option<Timestamp>),
    /// A CI runner that we know by its variables.
    Runner,
    Unscheduled(Caller),
}

#[derive(Clone, Debug)]
pub struct CronLaunch {
    /// When the line was launched, by this host's clock.
    pub time: Timestamp,
    /// The zone that cron fires by, or why it is not known.
    pub zone: Result<Zone, String>,
    /// There is no cron above us, and no line was found. We only look like cron's.
    pub is_presumed: bool,
    /// Known only where the line was found, and the process that cron started is still there.
    pub identity: Option<LineLaunch>,
    pub line: Option<FoundLine>,
}

impl Caller {
    /// For a command that has no key. It reads no crontab.
    pub fn detect() -> Self {
        with_facts(|facts| match facts.ancestry() {
            Ancestry::Cron { .. } | Ancestry::CutOff { signs: Signs::Session, .. } => Self::Cron,
            _ => Origin::without_cron(facts).caller(),
        })
    }

    pub fn is_cron(self) -> bool {
        self == Self::Cron
    }
}

impl Origin {
    /// Another scheduler, and the line below cron, are looked for only if it `wants_firing`.
    pub fn detect(key: &Key, wants_firing: bool) -> Self {
        with_facts(|facts| {
            // It comes first, as cron is often the one that starts anacron.
            if wants_firing && let Some(trigger) = scheduler::detect(facts.now) {
                let top = match facts.ancestry() {
                    Ancestry::Cron { top, .. } | Ancestry::CutOff { top, signs: Signs::Strong } => Some(top),
                    _ => None,
                };
                return Self::Scheduler(
                    trigger.map(Box::new),
                    top.map(|top| minute_of((facts.start_of)(top))),
                );
            }
            let launch = match facts.ancestry() {
                Ancestry::Cron { top, daemon } => {
                    Some(CronLaunch::below(top, daemon, facts, wants_firing.then_some(key)))
                }
                Ancestry::CutOff { top, signs } => CronLaunch::cut_off(top, signs, facts, key),
                Ancestry::Other => None,
            };
            match (launch, Self::without_cron(facts)) {
                // A runner that cron started at boot, or long ago, starts jobs of its own.
                (Some(launch), Self::Runner) if launch.minute(facts.now).is_none() => Self::Runner,
                (Some(launch), _) => Self::Cron(Box::new(launch)),
                (None, other) => other,
            }
        })
    }

    /// A line that cron launches now, for trying a call out.
    pub fn of_trial() -> Self {
        let zone = Zone::of_host().map_err(|error| error.to_string());
        Self::Cron(Box::new(CronLaunch {
            time: Timestamp::now(),
            zone,
            is_presumed: false,
            identity: None,
            line: None,
        }))
    }

    fn without_cron(facts: &ProcessFacts) -> Self {
        let is_jenkins = env::var_os("BUILD_TAG").is_some_and(|tag| tag.as_bytes().starts_with(b"jenkins-"));
        if is_jenkins || RUNNER_VARIABLES.into_iter().any(is_set) {
            Self::Runner
        } else if CI_VARIABLES.into_iter().any(is_set) {
            Self::Unscheduled(Caller::Ci)
        } else if facts.lineage.first().is_some_and(|own| own.terminal != 0) {
            Self::Unscheduled(Caller::Person)
        } else {
            Self::Unscheduled(Caller::Other)
        }
    }

    pub fn caller(&self) -> Caller {
        match self {
            Self::Cron(_) => Caller::Cron,
            Self::Scheduler(Ok(trigger), _) if trigger.is_mailed => Caller::Cron,
            Self::Scheduler(..) => Caller::Other,
            Self::Runner => Caller::Ci,
            Self::Unscheduled(caller) => *caller,
        }
    }

    /// Who started us, if that surely starts the same command on other hosts.
    pub fn fleet_caller(&self) -> Option<&'static str> {
        match self {
            Self::Cron(launch) if !launch.is_presumed => Some("cron"),
            Self::Scheduler(Ok(trigger), _) => Some(trigger.scheduler),
            Self::Runner => Some("CI"),
            _ => None,
        }
    }
}

impl CronLaunch {
    fn new(top: &Stat, daemon: &Daemon, facts: &ProcessFacts) -> Self {
        let zone = daemon.zone().map_err(|error| error.to_string());
        Self { time: (facts.start_of)(top), zone, is_presumed: false, identity: None, line: None }
    }

    fn below(top: &Stat, daemon: &Stat, facts: &ProcessFacts, key: Option<&Key>) -> Self {
        let daemon = Daemon::of(daemon);
        let mut launch = Self::new(top, &daemon, facts);
        let Some(key) = key else { return launch };
        (launch.line, _) = launch.search(top, &daemon, key, true);
        launch.identify(top);
        launch
    }

    /// With no cron above us, the signs alone count only where a crontab may be hidden from us.
    fn cut_off(top: &Stat, signs: Signs, facts: &ProcessFacts, key: &Key) -> Option<Self> {
        let running = Daemon::running();
        let may_have_cron = running.is_some() || procfs::hides_others();
        let daemon = running.unwrap_or_else(Daemon::usual);
        let mut launch = Self::new(top, &daemon, facts);
        let (search, is_incomplete) = launch.search(top, &daemon, key, signs > Signs::Weak);
        let is_cron = match search {
            Some(line) => {
                // Weak signs also fit a deploy script that runs the same command hours later.
                let is_fresh = match line.firing {
                    LineFiring::At(firing, _) => between(firing, launch.time) <= LATEST_FITTING_LAUNCH,
                    LineFiring::Boot => true,
                    LineFiring::Unclear => false,
                };
                launch.line = Some(line);
                // Under `hidepid`, the shell that cron started still leads the line's session.
                if top.pid == top.session && top.arguments().get(1).is_some_and(|flag| flag == "-c") {
                    launch.identify(top);
                }
                signs > Signs::Weak || is_fresh
            }
            _ if signs == Signs::Session => true,
            _ => {
                launch.is_presumed = true;
                signs == Signs::Strong
                    && is_incomplete
                    && may_have_cron
                    && !is_set("CI")
                    && !matches!(Origin::without_cron(facts), Origin::Runner)
            }
        };
        is_cron.then_some(launch)
    }

    /// `top` must be the very process that cron started.
    fn identify(&mut self, top: &Stat) {
        // Two users may have lines that read alike.
        let (user, text) =
            (env::var_os("LOGNAME").unwrap_or_default(), top.arguments().join(OsStr::new("\0")));
        self.identity = self.line.as_ref().map(|found| LineLaunch {
            line: format!("{:.4}", digest(&[user.as_bytes(), text.as_bytes()].join(&0))),
            process: Process { pid: top.pid, start_ticks: top.start_ticks },
            twins: found.twins,
        });
    }

    /// Also returns whether some crontab could not be read.
    fn search(&self, top: &Stat, daemon: &Daemon, key: &Key, may_guess: bool) -> (Option<FoundLine>, bool) {
        let mut crontabs = Crontabs::read_files(daemon);
        let Ok(zone) = &self.zone else { return (None, true) };
        let wanted = Wanted {
            key,
            minute: minute_of(self.time),
            zone,
            is_zone_known: daemon.is_zone_known(),
            is_cron_new: daemon.had_just_started(top),
            top_arguments: top.arguments(),
            own_arguments: env::args_os().collect(),
            user: env::var("SUDO_USER").or_else(|_| env::var("LOGNAME")).ok(),
        };
        let mut search = wanted.search(&crontabs);
        // Only a line that is on time spares us crontab(1), as our own may have the same command.
        let is_on_time = matches!(&search, Some(FoundLine { firing: LineFiring::At(firing, _), .. }) if *firing == wanted.minute);
        if !is_on_time && crontabs.add_own(daemon) {
            search = wanted.search(&crontabs);
        }
        if search.is_none() && may_guess {
            search = wanted.search_scripts(&crontabs);
        }
        (search, crontabs.is_incomplete)
    }

    /// The minute of the launch. `None` if the launch has no firing: it was at boot, or is over a day old.
    pub fn minute(&self, now: Timestamp) -> Option<Timestamp> {
        let is_at_boot = matches!(self.line, Some(FoundLine { firing: LineFiring::Boot, .. }));
        (!is_at_boot && between(self.time, now) < OLDEST_LAUNCH).then(|| minute_of(self.time))
    }
}

fn minute_of(launch: Timestamp) -> Timestamp {
    let second = later(launch, EARLY_BY_AT_MOST).as_second();
    Timestamp::from_second(second - second.rem_euclid(60)).unwrap_or(launch)
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !["", "false", "0", "unknown"].iter().any(|no| value == *no))
}

/// A script that leaves us in the background and ends has us adopted by init. If the line's shell
/// is still there, it leads our session, and the way up to cron goes on from it.
fn lineage_as_launched() -> Vec<Stat> {
    let mut lineage = procfs::outer_lineage();
    let is_adopted = |pair: &[Stat]| pair[0].session != pair[1].session && pair[0].session != pair[0].pid;
    if let Some(adopted) = lineage.windows(2).position(is_adopted)
        && !lineage.iter().any(daemon::is_cron)
    {
        let from_leader = procfs::ancestors(Stat::of(lineage[adopted].session));
        if from_leader.iter().skip(1).any(daemon::is_cron) {
            lineage.splice(adopted + 1.., from_leader);
        }
    }
    lineage
}

fn with_facts<T>(look: impl FnOnce(&ProcessFacts) -> T) -> T {
    let (uptime, now) = (Moment::now(), Timestamp::now());
    look(&ProcessFacts {
        lineage: &lineage_as_launched(),
        is_set: &is_set,
        is_alive: &procfs::is_alive,
        is_crons_session: &daemon::is_in_session,
        start_of: &|stat| now.checked_sub(uptime.since(stat.started())).unwrap_or(now),
        now,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minute_allows_for_an_early_start_and_lapses_after_a_day() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let minute = |launched, now| {
            let launch = CronLaunch {
                time: at(launched),
                zone: Ok(Zone::utc()),
                is_presumed: false,
                identity: None,
                line: None,
            };
            launch.minute(at(now))
        };
        assert_eq!(minute(599, 700), Some(at(600)));
        assert_eq!(minute(657, 700), Some(at(600)));
        assert_eq!(minute(601, 90_000), None);
    }
}
