//! Who started cronlock, and when.

use std::env;
use std::time::Duration;

use jiff::Timestamp;

use super::daemon;
use crate::clock::{Moment, between, later};
use crate::procfs::{self, Stat};

/// Only a CI runner sets these, for one job. A bare `CI` is also set in images and crontabs.
const CI_JOB_VARIABLES: [&str; 5] =
    ["GITHUB_ACTIONS", "GITLAB_CI", "BUILD_TAG", "TEAMCITY_VERSION", "TF_BUILD"];
/// A login or a systemd unit sets these, and cron does not.
const OTHER_CALLERS_VARIABLES: [&str; 3] = ["TERM", "SSH_CONNECTION", "INVOCATION_ID"];

/// Start times are rounded down, and a daemon may wake a little early.
const EARLY_BY_AT_MOST: Duration = Duration::from_secs(2);
/// Cron has started its lines by this second of the minute.
const LATEST_START_SECOND: i64 = 5;
const MINUTE: Duration = Duration::from_mins(1);
/// What has run for longer is a service that cron happened to start.
const OLDEST_LAUNCH: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// With the time at which it launched the line, by this host's clock.
    Cron(Timestamp),
    Ci,
    Other,
}

impl Caller {
    pub fn detect() -> Self {
        let is_set = |name: &str| {
            env::var_os(name)
                .is_some_and(|value| !["", "false", "0", "unknown"].iter().any(|no| value == *no))
        };
        let (uptime, now) = (Moment::now(), Timestamp::now());
        ProcessFacts {
            lineage: procfs::lineage(),
            is_set: &is_set,
            is_alive: &|pid| Stat::of(pid).is_some_and(|stat| !stat.is_zombie),
            is_crons_session: &daemon::is_in_session,
            start_of: &|stat| now.checked_sub(uptime.since(stat.started())).unwrap_or(now),
            now,
        }
        .caller()
    }

    pub fn is_cron(self) -> bool {
        matches!(self, Self::Cron(_))
    }

    /// The minute that cron fired for. Every host names the same one, however wrong its clock is.
    pub fn minute(self, now: Timestamp) -> Option<Timestamp> {
        let Self::Cron(launch) = self else { return None };
        let second = later(launch, EARLY_BY_AT_MOST).as_second();
        Timestamp::from_second(second - second.rem_euclid(60))
            .ok()
            .filter(|_| between(launch, now) < OLDEST_LAUNCH)
    }
}

struct ProcessFacts<'a> {
    /// From this process upwards.
    lineage: &'a [Stat],
    is_set: &'a dyn Fn(&str) -> bool,
    is_alive: &'a dyn Fn(i32) -> bool,
    is_crons_session: &'a dyn Fn(i32) -> bool,
    start_of: &'a dyn Fn(&Stat) -> Timestamp,
    now: Timestamp,
}

impl ProcessFacts<'_> {
    fn caller(&self) -> Caller {
        let cron = |line| Caller::Cron((self.start_of)(line));
        match self.line_below_cron() {
            _ if CI_JOB_VARIABLES.into_iter().any(self.is_set) => Caller::Ci,
            Some(line) => cron(line),
            None if (self.is_set)("CI") => Caller::Ci,
            None => self.line_cut_off_from_cron().map_or(Caller::Other, cron),
        }
    }

    /// A terminal means a person, unless it is the daemon's own, as under `docker run -t`.
    fn line_below_cron(&self) -> Option<&Stat> {
        let terminal = self.lineage.first()?.terminal;
        let (line, cron) = self.pairs().find(|(_, parent)| daemon::is_cron(parent))?;
        (terminal == 0 || terminal == cron.terminal).then_some(line)
    }

    /// A trailing `&` ends the line's shell, and `hidepid` hides the daemon.
    fn line_cut_off_from_cron(&self) -> Option<&Stat> {
        let own = self.lineage.first()?;
        let has_lost = |ours: i32, parents: i32| ours > 0 && ours != parents && !(self.is_alive)(ours);
        let is_orphan = |(child, parent): &(&Stat, &Stat)| {
            has_lost(child.group, parent.group) || has_lost(child.session, parent.session)
        };
        let below_hidden = self.lineage.last().filter(|oldest| oldest.parent != 0);
        let line = self.pairs().find(is_orphan).map(|(child, _)| child).or(below_hidden)?;
        let start = (self.start_of)(line);
        let began_like_a_line =
            start.as_second().rem_euclid(60) < LATEST_START_SECOND && (self.is_set)("LOGNAME");
        if between(start, self.now) >= MINUTE && !began_like_a_line {
            return None;
        }
        let has_other_caller = own.terminal != 0 || OTHER_CALLERS_VARIABLES.into_iter().any(self.is_set);
        // busybox and supercronic pass on their own session, terminal and environment.
        (!has_other_caller || (self.is_crons_session)(own.session)).then_some(line)
    }

    fn pairs(&self) -> impl Iterator<Item = (&Stat, &Stat)> {
        self.lineage.iter().zip(self.lineage.iter().skip(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process is a name, a pid, a group and a start second. It is now second 700.
    fn caller(processes: &[(&str, i32, i32, u64)], terminal: i32, variables: &[&str]) -> Caller {
        in_session(1, processes, terminal, variables)
    }

    fn in_session(
        session: i32,
        processes: &[(&str, i32, i32, u64)],
        terminal: i32,
        variables: &[&str],
    ) -> Caller {
        let stat = |(place, &(name, pid, group, start_ticks)): (usize, &(&str, i32, i32, u64))| {
            let parent = processes.get(place + 1).map_or(i32::from(pid != 1), |parent| parent.1);
            let terminal = if place == 0 { terminal } else { 0 };
            Stat {
                pid,
                name: name.into(),
                is_zombie: false,
                parent,
                group,
                session: if pid == 1 { 1 } else { session },
                terminal,
                start_ticks,
            }
        };
        ProcessFacts {
            lineage: &processes.iter().enumerate().map(stat).collect::<Vec<_>>(),
            is_set: &|name| variables.contains(&name),
            is_alive: &|pid| processes.iter().any(|process| process.1 == pid),
            is_crons_session: &|session| session == CRONS_SESSION,
            start_of: &|stat| at(stat.start_ticks as i64),
            now: at(700),
        }
        .caller()
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    const CRONS_SESSION: i32 = 3;
    const INIT: (&str, i32, i32, u64) = ("init", 1, 1, 0);

    #[test]
    fn the_launch_is_that_of_the_line() {
        let after_sleep =
            [("cronlock", 9, 8, 700), ("sh", 8, 8, 601), ("cron", 7, 5, 601), ("cron", 5, 5, 3), INIT];
        assert_eq!(caller(&after_sleep, 0, &["TERM", "CI"]), Caller::Cron(at(601)));
        assert_eq!(caller(&after_sleep, 34816, &[]), Caller::Other);
        assert_eq!(caller(&after_sleep, 0, &["GITLAB_CI"]), Caller::Ci);
    }

    #[test]
    fn the_copy_that_supercronic_starts_of_itself_is_not_the_line() {
        let as_pid_1 = [("cronlock", 9, 9, 660), ("supercronic-lin", 7, 1, 3), ("supercronic", 1, 1, 3)];
        assert_eq!(caller(&as_pid_1, 0, &[]), Caller::Cron(at(660)));
    }

    #[test]
    fn cron_is_recognised_without_its_ancestor() {
        let ampersand = [("cronlock", 9, 8, 661), INIT];
        assert_eq!(caller(&ampersand, 0, &[]), Caller::Cron(at(661)));
        assert_eq!(caller(&ampersand, 0, &["TERM"]), Caller::Other);
        assert_eq!(
            in_session(CRONS_SESSION, &ampersand, 0, &["TERM", "INVOCATION_ID"]),
            Caller::Cron(at(661))
        );
        let in_its_own_group = [("cronlock", 10, 9, 601), ("timeout", 9, 9, 601), INIT];
        assert_eq!(in_session(8, &in_its_own_group, 0, &["LOGNAME"]), Caller::Cron(at(601)));
        let hidden_after_sleep = [("cronlock", 9, 8, 700), ("sh", 8, 8, 601)];
        assert_eq!(caller(&hidden_after_sleep, 0, &["LOGNAME"]), Caller::Cron(at(601)));
    }

    #[test]
    fn services_and_containers_are_not_cron() {
        assert_eq!(caller(&[("cronlock", 9, 9, 700), INIT], 0, &[]), Caller::Other);
        assert_eq!(caller(&[("cronlock", 1, 1, 700)], 0, &[]), Caller::Other);
        assert_eq!(caller(&[("cronlock", 9, 9, 700)], 0, &["INVOCATION_ID"]), Caller::Other);
        assert_eq!(caller(&[("cronlock", 9, 4, 700), ("daemon", 5, 4, 30), INIT], 0, &[]), Caller::Other);
    }

    #[test]
    fn the_minute_allows_for_an_early_start_and_lapses_after_a_day() {
        assert_eq!(Caller::Cron(at(599)).minute(at(700)), Some(at(600)));
        assert_eq!(Caller::Cron(at(657)).minute(at(700)), Some(at(600)));
        assert_eq!(Caller::Cron(at(601)).minute(at(90_000)), None);
    }
}
