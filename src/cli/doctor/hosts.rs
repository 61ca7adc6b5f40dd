//! Whether the hosts make one fleet.

use super::check::Check;
use crate::backend::Backend;
use crate::fleet::{Fleet, ProblemKind};
use crate::store::open::LOCAL;

pub fn examine(fleet: &Fleet, backend: &Backend) -> Vec<Check> {
    let mut checks = Vec::new();
    for problem in &fleet.problems {
        let remedy = match problem.kind {
            ProblemKind::HostSilent => {
                "run `cronlock doctor` there and compare the backends; if it has left, `cronlock hosts --forget NODE`"
            }
            ProblemKind::Drift => "give every host the same line, or give each version a key of its own",
            ProblemKind::OneHostLeft => "put the line back on the other hosts, or remove it there too",
            ProblemKind::NeverRun => "run `cronlock crontab check` on that host",
            _ => continue,
        };
        checks.push(Check::new("hosts", &problem.text).needs(remedy));
    }
    if !checks.is_empty() {
        return checks;
    }
    let is_for_one_host = backend.members.iter().all(|(url, _)| url == LOCAL || url.starts_with("sqlite:"));
    vec![match &fleet.hosts[..] {
        [] => Check::new("hosts", "no host's cron has come to this backend yet"),
        // This is all that a host on the wrong backend can see.
        [only] if only.version.is_some() && !is_for_one_host => Check::new(
            "hosts",
            format!("only {} comes to this backend and namespace", only.node),
        )
        .needs(
            "if other hosts have the same lines, they use another backend; compare `cronlock doctor` there",
        ),
        hosts => Check::new("hosts", format!("{} on record, and they agree", hosts.len())),
    }]
}
