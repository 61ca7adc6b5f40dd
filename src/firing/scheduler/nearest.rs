//! Which scheduler started us, where there may be several above us.

use std::env;

use jiff::Timestamp;

use super::kubernetes::Pod;
use super::launch::{Launch, variable_of};
use super::trigger::Trigger;
use super::{anacron, fcron, systemd};
use crate::firing::daemon;
use crate::procfs::{self, Stat};
use crate::text::printable;

/// A runner sets one of these for each job. Images and pods also set `CI`, `BUILD_TAG` and `JENKINS_URL`.
const CI_JOB_VARIABLES: [&str; 9] = [
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "JENKINS_SERVER_COOKIE",
    "TEAMCITY_VERSION",
    "TF_BUILD",
    "BUILDKITE",
    "CIRCLECI",
    "BITBUCKET_BUILD_NUMBER",
    "CODEBUILD_BUILD_ID",
];

/// `None` if no such scheduler started us, or if cron, a CI runner or a person came after it. An
/// error says which scheduler did, and why its firing cannot be named.
pub fn detect(now: Timestamp) -> Option<Result<Trigger, String>> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let lineage = procfs::outer_lineage();
    let launch = Launch { lineage: &lineage, variable: &variable, now };
    let (name, trigger) = match nearest(&launch)? {
        Scheduler::Anacron { daemon, job } => ("anacron".into(), anacron::trigger(&launch, daemon, job)),
        Scheduler::Fcron { daemon, job } => {
            ("fcron".into(), fcron::trigger(&launch, daemon, job).transpose()?)
        }
        Scheduler::Timer(unit) => {
            (format!("systemd's {unit}"), systemd::of_timer(&launch, &unit).transpose()?)
        }
        Scheduler::RunParts(process) => {
            ("systemd-cron".into(), systemd::of_run_parts(&launch, process).transpose()?)
        }
        Scheduler::CronJob(pod) => ("a Kubernetes CronJob".into(), pod.trigger(now)),
    };
    Some(match trigger {
        Ok(trigger) => Ok(Trigger { evidence: printable(&trigger.evidence), ..trigger }),
        Err(why) => Err(printable(&format!("{name} started this run, but {why:#}"))),
    })
}

#[derive(Debug, PartialEq)]
enum Scheduler<'a> {
    Anacron {
        daemon: &'a Stat,
        job: &'a Stat,
    },
    Fcron {
        daemon: &'a Stat,
        job: &'a Stat,
    },
    Timer(String),
    /// A service whose main process is run-parts, as systemd-cron has for /etc/cron.daily.
    RunParts(&'a Stat),
    CronJob(Pod),
}

/// Reads no file unless it sees a scheduler, or systemd.
fn nearest<'a>(launch: &Launch<'a>) -> Option<Scheduler<'a>> {
    let lineage = launch.lineage;
    // A scheduler in the lineage is nearer than one that left its mark in the environment, which
    // every descendant inherits: a timer starts anacron, and a pod may run anything.
    let place = lineage.iter().position(|process| ["anacron", "fcron"].contains(&process.name.as_str()));
    let (below, above) = lineage.split_at(place.unwrap_or(lineage.len()));
    let ancestor = above.first();
    let scheduler = match ancestor {
        Some(daemon) if daemon.name == "anacron" => Scheduler::Anacron { daemon, job: below.last()? },
        Some(daemon) => Scheduler::Fcron { daemon, job: below.last()? },
        None => of_environment(launch)?,
    };
    let is_from_runner = |name: &str| {
        let is_set = (launch.variable)(name).is_some_and(|value| value != "false" && value != "0");
        is_set && ancestor.is_none_or(|daemon| variable_of(daemon, name).is_none())
    };
    let is_other_nearer = has_person(lineage)
        || below.iter().any(daemon::is_cron)
        || CI_JOB_VARIABLES.into_iter().any(is_from_runner);
    (!is_other_nearer).then_some(scheduler)
}

fn of_environment<'a>(launch: &Launch<'a>) -> Option<Scheduler<'a>> {
    if let Some(unit) = (launch.variable)("TRIGGER_UNIT").filter(|unit| unit.ends_with(".timer")) {
        return Some(Scheduler::Timer(unit));
    }
    for pair in launch.lineage.windows(2) {
        if let [process, parent] = pair
            && process.name == "run-parts"
            && parent.name == "systemd"
        {
            return Some(Scheduler::RunParts(process));
        }
    }
    let is_below = |test: fn(&Stat) -> bool| launch.lineage.iter().any(test);
    if is_below(|process| process.name == "systemd") && !is_below(daemon::is_cron) {
        let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        if let Some(unit) = systemd::timer_named_like_service(&cgroups, &env::home_dir().unwrap_or_default())
        {
            return Some(Scheduler::Timer(unit));
        }
    }
    Pod::of(launch).map(Scheduler::CronJob)
}

/// A terminal means a person, unless it is the container's own, as in a pod with `tty: true`.
fn has_person(lineage: &[Stat]) -> bool {
    let terminal = lineage.first().map_or(0, |own| own.terminal);
    terminal != 0 && !lineage.iter().any(|process| process.pid == 1 && process.terminal == terminal)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMER: (&str, &str) = ("TRIGGER_UNIT", "report.timer");
    const POD: [(&str, &str); 2] =
        [("KUBERNETES_SERVICE_HOST", "10.0.0.1"), ("HOSTNAME", "report-29980920-x7k2p")];

    /// The processes above cronlock, nearest first. The last is PID 1, and `*` marks a terminal.
    fn seen(names: &str, variables: &[(&str, &str)]) -> &'static str {
        let names: Vec<_> = names.split(' ').collect();
        let stat = |(place, name): (usize, &&str)| Stat {
            pid: if place + 1 == names.len() { 1 } else { i32::MAX },
            name: name.trim_end_matches('*').into(),
            terminal: name.ends_with('*').into(),
            ..Stat::default()
        };
        let lineage: Vec<_> = names.iter().enumerate().map(stat).collect();
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        let now = "2027-01-02T02:00:09Z".parse().unwrap();
        match nearest(&Launch { lineage: &lineage, variable: &variable, now }) {
            Some(Scheduler::Anacron { .. }) => "anacron",
            Some(Scheduler::Fcron { .. }) => "fcron",
            Some(Scheduler::Timer(_)) => "timer",
            Some(Scheduler::RunParts(_)) => "run-parts",
            Some(Scheduler::CronJob(_)) => "pod",
            None => "none",
        }
    }

    #[test]
    fn the_nearest_scheduler_counts() {
        assert_eq!(seen("cronlock systemd", &[TIMER]), "timer");
        assert_eq!(seen("cronlock sh anacron systemd", &[TIMER]), "anacron");
        assert_eq!(seen("cronlock run-parts anacron sh cron cron init", &[]), "anacron");
        assert_eq!(seen("cronlock sh fcron fcron init", &POD), "fcron");
        assert_eq!(seen("cronlock report run-parts systemd", &[]), "run-parts");
        assert_eq!(seen("cronlock", &POD), "pod");
        assert_eq!(seen("cronlock* sh*", &POD), "pod");
        assert_eq!(seen("cronlock", &[POD[0], POD[1], ("CI", "true"), ("BUILD_TAG", "v1")]), "pod");
    }

    #[test]
    fn cron_a_runner_a_person_and_a_service_are_no_such_scheduler() {
        assert_eq!(seen("cronlock sh crond systemd", &[TIMER]), "none");
        assert_eq!(seen("cronlock sh supercronic", &POD), "none");
        assert_eq!(seen("cronlock sh crond sh anacron init", &[]), "none");
        assert_eq!(seen("cronlock run-parts sh cron cron systemd", &[]), "none");
        assert_eq!(seen("cronlock bash runner systemd", &[TIMER, ("GITHUB_ACTIONS", "true")]), "none");
        assert_eq!(seen("cronlock bash runner sh anacron init", &[("GITLAB_CI", "true")]), "none");
        assert_eq!(seen("cronlock* bash* sleep", &POD), "none");
        assert_eq!(seen("cronlock* sh* anacron* bash* init", &[]), "none");
        assert_eq!(seen("cronlock systemd", &[("INVOCATION_ID", "1f")]), "none");
        assert_eq!(seen("cronlock systemd", &[("TRIGGER_UNIT", "spool.path")]), "none");
    }
}
