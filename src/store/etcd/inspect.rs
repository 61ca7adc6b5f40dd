//! What can be seen to be unsafe about a cluster.

use serde_json::json;

use super::gateway::Gateway;
use super::json::{encode, list, number};
use crate::store::{Finding, Result};

const DEFAULT_QUOTA_BYTES: f64 = 2_147_483_648.0;
const NEARLY_FULL: f64 = 0.8;
/// A cluster with more revisions than this should have compacted some.
const MANY_REVISIONS: i64 = 10_000;

pub fn findings(gateway: &mut Gateway, root: &str) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut found = |problem: String, remedy: &str| findings.push(Finding { problem, remedy: remedy.into() });

    let first_revision = json!({"key": encode(&format!("{root}/keys")), "revision": "1"});
    match gateway.post("kv/range", &first_revision) {
        Ok(reply) if number(&reply.body["header"]["revision"]) > MANY_REVISIONS => found(
            "etcd has never compacted its history, so it will fill up and refuse every run".into(),
            "start etcd with --auto-compaction-retention=1h",
        ),
        Err(error) if !error.says("compacted") => return Err(error.into()),
        _ => {}
    }

    // A server may keep the rest for its administrators.
    let mut ask = |path| match gateway.post(path, &json!({})) {
        Err(error) if error.says("permission denied") => Ok(json!({})),
        reply => reply.map(|reply| reply.body),
    };
    let (status, members) = (ask("maintenance/status")?, ask("cluster/member/list")?);
    for error in list(&status["errors"]).iter().filter_map(|error| error.as_str()) {
        found(
            format!("etcd reports {:?}", error.trim()),
            "remove the cause (for NOSPACE, compact and defragment), then run `etcdctl alarm disarm`",
        );
    }
    let quota = gateway.metric("etcd_server_quota_backend_bytes").filter(|quota| *quota > 0.0);
    let used = number(&status["dbSize"]) as f64 / quota.unwrap_or(DEFAULT_QUOTA_BYTES);
    if used > NEARLY_FULL {
        found(
            format!("etcd has used {:.0}% of its quota, and refuses every run once it is full", used * 100.0),
            "compact and defragment etcd, or raise --quota-backend-bytes",
        );
    }
    let is_cluster = list(&members["members"]).len() > 1;
    if let Some(release) = status["version"].as_str().filter(|_| is_cluster)
        && let Some(fault) = known_fault(release)
    {
        found(
            format!("in etcd {release} a leader that stalls can {fault}, so two jobs can overlap"),
            "upgrade to at least 3.4.42, 3.5.28 or 3.6.9",
        );
    }
    if is_cluster && gateway.endpoints() == 1 {
        found(
            "the URL names one member of a cluster, so its loss stops running jobs".into(),
            "unless that is a load balancer, list every member, as in etcd://HOST1,HOST2,HOST3",
        );
    }
    Ok(findings)
}

fn known_fault(release: &str) -> Option<&'static str> {
    let numbers: Vec<u32> = release.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    match numbers[..] {
        [3, 4, ..31] | [3, 5, ..13] => Some("revoke live leases"),
        [3, 4, ..42] | [3, 5, ..28] | [3, 6, ..9] => Some("answer with old data"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::known_fault;

    #[test]
    fn only_releases_before_the_fixes_are_reported() {
        for release in ["3.4.30", "3.5.12"] {
            assert_eq!(known_fault(release), Some("revoke live leases"));
        }
        for release in ["3.4.31", "3.4.41", "3.5.13", "3.5.27", "3.6.0-rc.1", "3.6.8"] {
            assert_eq!(known_fault(release), Some("answer with old data"));
        }
        assert_eq!(["3.4.42", "3.5.28", "3.6.9", "3.7.0", ""].map(known_fault), [None; 5]);
    }
}
