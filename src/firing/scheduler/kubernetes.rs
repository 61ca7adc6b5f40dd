//! A Kubernetes CronJob. Its controller names each Job `NAME-MINUTE`, with the scheduled time in
//! minutes since 1970, and every pod of that Job is named after it, a retried one too.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::launch::{DAY, Launch};
use super::trigger::Trigger;
use crate::clock::between;

/// The API server cuts `JOB-` to this length, and then adds the random characters.
const LONGEST_STEM: usize = 58;
const RANDOM_CHARACTERS: usize = 5;
/// From 1989 to 2160.
const MINUTE_DIGITS: usize = 8;
/// A CronJob's name has at most 52 characters, which leaves this many digits in the stem.
const FEWEST_DIGITS: usize = 5;
/// A yearly CronJob that is resumed starts its last missed firing. An older number is no minute:
/// a date such as 20270102 would be one in 2008.
const OLDEST: Duration = Duration::from_hours(366 * 24);

#[derive(Debug, PartialEq)]
pub struct Pod {
    name: String,
    /// `None` if its last digits were cut off.
    minute: Option<Timestamp>,
}

impl Pod {
    /// `None` in any other pod. The hash in a Deployment's pod has no digit below 4, so it cannot
    /// pass for a minute before 2054.
    pub fn of(launch: &Launch) -> Option<Self> {
        (launch.variable)("KUBERNETES_SERVICE_HOST")?;
        let index = (launch.variable)("JOB_COMPLETION_INDEX");
        // With `hostNetwork` or `hostname` in its spec, a pod's host name is not its own name.
        let mut names = ["HOSTNAME", "POD_NAME"].into_iter().filter_map(launch.variable);
        names.find_map(|name| Self::named(&name, index.as_deref(), launch.now))
    }

    fn named(name: &str, index: Option<&str>, now: Timestamp) -> Option<Self> {
        let (job, is_cut) = job_of(name, index)?;
        let (_, digits) = job.rsplit_once('-')?;
        let fewest = if is_cut { FEWEST_DIGITS } else { MINUTE_DIGITS };
        if !(fewest..=MINUTE_DIGITS).contains(&digits.len()) {
            return None;
        }
        let minutes: u32 = format!("{digits:0<MINUTE_DIGITS$}").parse().ok()?;
        let minute = Timestamp::from_second(i64::from(minutes) * 60).ok()?;
        // It is ahead if this node's clock is behind the controller's.
        let is_plausible = between(now, minute) < DAY && between(minute, now) < OLDEST;
        is_plausible
            .then(|| Self { name: name.into(), minute: (digits.len() == MINUTE_DIGITS).then_some(minute) })
    }

    pub fn trigger(&self, now: Timestamp) -> Result<Trigger> {
        let firing = self.minute.context(
            "the pod's name has lost the scheduled minute, as the CronJob's name is over 49 characters",
        )?;
        ensure!(
            between(firing, now) < DAY,
            "its firing of {firing} is over a day old, so the store may have forgotten that it ran"
        );
        Ok(Trigger {
            firing,
            scheduler: "kubernetes",
            evidence: format!("the scheduled minute in the name of the pod {}", self.name),
            timetable: None,
            is_mailed: false,
            leeway: Duration::ZERO,
        })
    }
}

/// What the pod's name has of its Job's, and whether that may have been cut short.
fn job_of<'a>(pod: &'a str, index: Option<&str>) -> Option<(&'a str, bool)> {
    let stem = pod.get(..pod.len().saturating_sub(RANDOM_CHARACTERS))?;
    let is_cut = stem.len() == LONGEST_STEM;
    match index {
        // An indexed Job's pod has the host name `JOB-INDEX`, and the name `JOB-INDEX-RANDOM`.
        Some(index) => match pod.strip_suffix(&format!("-{index}")) {
            Some(job) => Some((job, false)),
            None => Some((stem.strip_suffix(&format!("-{index}-"))?, is_cut)),
        },
        None => stem.strip_suffix('-').map(|job| (job, false)).or(is_cut.then_some((stem, true))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRING: &str = "2027-01-02T02:00:00Z";

    fn firing(name: &str, index: Option<&str>) -> Option<Result<String, String>> {
        let now = "2027-01-02T02:41:00Z".parse().unwrap();
        Some(
            Pod::named(name, index, now)?
                .trigger(now)
                .map(|trigger| trigger.firing.to_string())
                .map_err(|why| why.to_string()),
        )
    }

    fn pod_of_a_name_of(length: usize) -> String {
        format!("{:.58}x7k2p", format!("{}-29980920-", "n".repeat(length)))
    }

    #[test]
    fn each_pod_of_a_job_names_the_scheduled_minute() {
        for name in ["a-29980920-x7k2p", "a-2-29980920-24567", &pod_of_a_name_of(48), &pod_of_a_name_of(49)] {
            assert_eq!(firing(name, None), Some(Ok(FIRING.into())), "{name}");
        }
        assert_eq!(firing("a-29980920-12", Some("12")), Some(Ok(FIRING.into())));
        assert_eq!(firing("a-29980920-12-x7k2p", Some("12")), Some(Ok(FIRING.into())));
    }

    #[test]
    fn a_cut_name_and_an_old_firing_are_refused() {
        for length in 50..=52 {
            assert!(firing(&pod_of_a_name_of(length), None).unwrap().unwrap_err().contains("over 49"));
        }
        assert!(firing("a-29970920-x7k2p", None).unwrap().unwrap_err().contains("forgotten"));
    }

    #[test]
    fn other_pods_have_no_firing() {
        let others = "web-56497854-x7k2p web-7d9f8b6c5d-x7k2p db-0 db-29980920 migrate-x7k2p migrate-20270102-x7k2p \
            report-manual-x7k2p report-2701020200-x7k2p build-29980-x7k2p é éééé";
        for name in others.split(' ') {
            assert_eq!(firing(name, None), None, "{name}");
        }
    }
}
