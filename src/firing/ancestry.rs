//! What our ancestors and our environment say about who started us.

use std::time::Duration;

use jiff::Timestamp;

use super::daemon;
use crate::clock::between;
use crate::procfs::Stat;

/// A login or a systemd unit sets these, and neither cron nor a crontab does.
const OTHER_CALLERS_VARIABLES: [&str; 2] = ["SSH_CONNECTION", "INVOCATION_ID"];
/// Cron has started its lines by this second of the minute.
const LATEST_START_SECOND: i64 = 5;
const MINUTE: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Ancestry<'a> {
    /// `top` is the process just below `daemon`.
    Cron {
        top: &'a Stat,
        daemon: &'a Stat,
    },
    /// `top` has no cron above it, but may have had: a trailing `&` ends the line's shell, `hidepid`
    /// hides the daemon, and a PID namespace cuts it off.
    CutOff {
        top: &'a Stat,
        signs: Signs,
    },
    Other,
}

/// How much a process with no cron above it looks like cron's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signs {
    /// Nothing rules it out.
    Weak,
    /// It has lost its parent, it is young, and it has neither a terminal nor `TERM`.
    Strong,
    /// It is in the session of a running busybox crond or supercronic, which their lines stay in.
    Session,
}

pub struct ProcessFacts<'a> {
    /// From this process upwards.
    pub lineage: &'a [Stat],
    pub is_set: &'a dyn Fn(&str) -> bool,
    pub is_alive: &'a dyn Fn(i32) -> bool,
    pub is_crons_session: &'a dyn Fn(i32) -> bool,
    pub start_of: &'a dyn Fn(&Stat) -> Timestamp,
    pub now: Timestamp,
}

impl<'a> ProcessFacts<'a> {
    pub fn ancestry(&self) -> Ancestry<'a> {
        if let Some((top, daemon)) = self.pairs().find(|(_, parent)| daemon::is_cron(parent)) {
            return Ancestry::Cron { top, daemon };
        }
        let orphan = self.orphan();
        let Some(top) = orphan.or_else(|| self.young_child_of_init()) else { return Ancestry::Other };
        let start = (self.start_of)(top);
        let began_like_a_line =
            start.as_second().rem_euclid(60) < LATEST_START_SECOND && (self.is_set)("LOGNAME");
        let looks_like_a_line = orphan.is_some() && (between(start, self.now) < MINUTE || began_like_a_line);
        let has_other_caller = top.terminal != 0 || OTHER_CALLERS_VARIABLES.into_iter().any(self.is_set);
        let signs = if looks_like_a_line && (self.is_crons_session)(top.session) {
            Signs::Session
        } else if has_other_caller {
            return Ancestry::Other;
        } else if looks_like_a_line && !(self.is_set)("TERM") {
            Signs::Strong
        } else {
            Signs::Weak
        };
        Ancestry::CutOff { top, signs }
    }

    /// The nearest process whose group or session has lost its leader, or whose parent is hidden.
    fn orphan(&self) -> Option<&'a Stat> {
        let has_lost = |ours: i32, parents: i32| ours > 0 && ours != parents && !(self.is_alive)(ours);
        let is_orphan = |(child, parent): &(&Stat, &Stat)| {
            has_lost(child.group, parent.group) || has_lost(child.session, parent.session)
        };
        let below_hidden = self.lineage.last().filter(|oldest| oldest.parent != 0);
        self.pairs().find(is_orphan).map(|(child, _)| child).or(below_hidden)
    }

    /// As `setsid cronlock &` leaves it, or as the first process of a PID namespace.
    fn young_child_of_init(&self) -> Option<&'a Stat> {
        let is_young = |process: &&Stat| between((self.start_of)(process), self.now) < MINUTE;
        self.lineage.iter().take_while(is_young).last().filter(|top| top.parent == 1 || top.pid == 1)
    }

    fn pairs(&self) -> impl Iterator<Item = (&'a Stat, &'a Stat)> {
        self.lineage.iter().zip(self.lineage.iter().skip(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CRONS_SESSION: i32 = 3;
    const INIT: Process = ("init", 1, 1, 0);

    /// A name, a pid, a group and a start second. It is now second 700.
    type Process = (&'static str, i32, i32, u64);

    /// The start of the line, and the signs if there is no cron above it.
    fn line(processes: &[Process], terminal: i32, variables: &[&str]) -> Option<(u64, Option<Signs>)> {
        in_session(1, processes, terminal, variables)
    }

    fn in_session(
        session: i32,
        processes: &[Process],
        terminal: i32,
        variables: &[&str],
    ) -> Option<(u64, Option<Signs>)> {
        let stat = |(place, &(name, pid, group, start_ticks)): (usize, &Process)| Stat {
            pid,
            name: name.into(),
            is_zombie: false,
            parent: processes.get(place + 1).map_or(i32::from(pid != 1), |parent| parent.1),
            group,
            session: if pid == 1 { 1 } else { session },
            terminal: if place == 0 { terminal } else { 0 },
            start_ticks,
        };
        let at = |second| Timestamp::from_second(second).unwrap();
        let facts = ProcessFacts {
            lineage: &processes.iter().enumerate().map(stat).collect::<Vec<_>>(),
            is_set: &|name| variables.contains(&name),
            is_alive: &|pid| processes.iter().any(|process| process.1 == pid),
            is_crons_session: &|session| session == CRONS_SESSION,
            start_of: &|stat| at(stat.start_ticks as i64),
            now: at(700),
        };
        match facts.ancestry() {
            Ancestry::Cron { top, .. } => Some((top.start_ticks, None)),
            Ancestry::CutOff { top, signs } => Some((top.start_ticks, Some(signs))),
            Ancestry::Other => None,
        }
    }

    #[test]
    fn a_cron_above_us_outranks_a_terminal_and_every_variable() {
        let after_sleep =
            [("cronlock", 9, 8, 700), ("sh", 8, 8, 601), ("cron", 7, 5, 601), ("cron", 5, 5, 3), INIT];
        assert_eq!(line(&after_sleep, 34816, &["TERM", "CI", "GITLAB_CI", "BUILD_TAG"]), Some((601, None)));
    }

    #[test]
    fn the_copy_that_supercronic_starts_of_itself_is_not_the_line() {
        let as_pid_1 = [("cronlock", 9, 9, 660), ("supercronic-lin", 7, 1, 3), ("supercronic", 1, 1, 3)];
        assert_eq!(line(&as_pid_1, 0, &[]), Some((660, None)));
    }

    #[test]
    fn a_line_can_be_cut_off_from_its_cron() {
        let ampersand = [("cronlock", 9, 8, 661), INIT];
        assert_eq!(line(&ampersand, 0, &[]), Some((661, Some(Signs::Strong))));
        assert_eq!(line(&ampersand, 0, &["TERM"]), Some((661, Some(Signs::Weak))));
        assert_eq!(line(&ampersand, 34816, &[]), None);
        assert_eq!(
            in_session(CRONS_SESSION, &ampersand, 0, &["TERM", "INVOCATION_ID"]),
            Some((661, Some(Signs::Session)))
        );
        let in_its_own_group = [("cronlock", 10, 9, 601), ("timeout", 9, 9, 601), INIT];
        assert_eq!(in_session(8, &in_its_own_group, 0, &["LOGNAME"]), Some((601, Some(Signs::Strong))));
        let hidden_after_sleep = [("cronlock", 9, 8, 700), ("sh", 8, 8, 601)];
        assert_eq!(line(&hidden_after_sleep, 0, &["LOGNAME"]), Some((601, Some(Signs::Strong))));
    }

    #[test]
    fn services_and_containers_do_not_look_like_cron() {
        assert_eq!(line(&[("cronlock", 9, 9, 700), INIT], 0, &[]), Some((700, Some(Signs::Weak))));
        assert_eq!(line(&[("cronlock", 1, 1, 700)], 0, &[]), Some((700, Some(Signs::Weak))));
        assert_eq!(line(&[("cronlock", 9, 9, 700)], 0, &["INVOCATION_ID"]), None);
        assert_eq!(line(&[("cronlock", 9, 5, 700), ("daemon", 5, 5, 30), INIT], 0, &[]), None);
    }
}
