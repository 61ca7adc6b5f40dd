//! The real systemd, as a user's manager in namespaces and a cgroup of its own. It has only the
//! test's units.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::cli::{BINARY, Running, Site};
use crate::support::process::output_of;
use crate::support::{unique, wait_until};

struct Host {
    manager: Option<Running>,
    cgroup: PathBuf,
}

impl Host {
    /// Starts `job.timer`, which has these lines, for a service that calls cronlock with the key
    /// `k`. Each call notes its exit status in `NAME.codes`. Then it runs `script`.
    fn boot(site: &Site, name: &str, timer: &str, script: &str) -> Self {
        let folder = site.path("").display().to_string();
        let call = format!("{BINARY} run --key k -c 'echo ran >> log' 2>> said; echo $? >> {name}.codes");
        site.write(&format!("{name}/call"), call);
        let unit = "[Unit]\nDefaultDependencies=no\nStartLimitIntervalSec=0\n";
        site.write(&format!("{name}/default.target"), "[Unit]\nWants=job.timer\n");
        site.write(&format!("{name}/job.timer"), format!("{unit}[Timer]\nAccuracySec=1ms\n{timer}\n"));
        site.write(
            &format!("{name}/job.service"),
            format!(
                "{unit}[Service]\nType=oneshot\nWorkingDirectory={folder}\nExecStart=/bin/sh {name}/call\n"
            ),
        );
        let root = output_of(Command::new("findmnt").args(["-nft", "cgroup2", "-o", "TARGET"]));
        let cgroup = Path::new(root.trim()).join(format!("cronlock-{}", unique()));
        fs::create_dir(&cgroup).unwrap();
        site.write(
            &format!("{name}/boot"),
            format!(
                "mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; mkdir -p /run/systemd/system
                export XDG_RUNTIME_DIR=/run SYSTEMD_UNIT_PATH={folder}{name} CRONLOCK_NODE={name}
                export SYSTEMD_GENERATOR_PATH=/run/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none
                /lib/systemd/systemd --user --log-target=console &
                {script}
                wait"
            ),
        );
        let enter = format!(
            "echo 0 > {}/cgroup.procs
            exec unshare --cgroup --mount --pid --fork --kill-child --mount-proc sh -e {name}/boot",
            cgroup.display()
        );
        Self { manager: Some(site.spawn(site.program("sh").args(["-ec", &enter]))), cgroup }
    }

    #[track_caller]
    fn wait_until(&mut self, what: &str, condition: impl Fn() -> bool) {
        let manager = self.manager.as_mut().unwrap();
        wait_until(what, || {
            assert!(!manager.has_ended(), "{}", manager.stderr());
            condition()
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.manager = None;
        // A cgroup can go only once its processes have.
        wait_until("the cgroup to be removed", || {
            let remove = Command::new("find").arg(&self.cgroup).args(["-type", "d", "-delete"]).output();
            remove.unwrap().status.success()
        });
    }
}

#[test]
#[ignore = "needs root and systemd: see tests/run.sh"]
fn hosts_with_random_delays_run_each_calendar_time_once() {
    let site = Site::local();
    let timer = "OnCalendar=*:*:0/2\nRandomizedDelaySec=1500ms";
    let mut hosts = ["one", "two"].map(|name| Host::boot(&site, name, timer, ""));
    let calls = |name: &str| site.read(&format!("{name}.codes")).lines().count();
    hosts[0].wait_until("three calls and a skip", || {
        calls("one") >= 3 && site.read("said").contains("already run")
    });
    hosts[1].wait_until("three calls", || calls("two") >= 3 && site.log().len() >= 3);
    drop(hosts);

    let runs = site.runs();
    let firings: Vec<_> = runs.iter().map(|run| run.claim_id.as_ref().unwrap().firing().unwrap()).collect();
    assert!(firings.iter().all(|firing| firing.as_second() % 2 == 0), "{firings:?}");
    assert!(
        firings.iter().all(|firing| firings.iter().filter(|other| *other == firing).count() == 1),
        "{runs:?}"
    );
}

#[test]
#[ignore = "needs root and systemd: see tests/run.sh"]
fn a_catch_up_claims_the_missed_time_and_a_start_by_hand_claims_nothing() {
    let site = Site::local();
    let stamps = site.write(".local/share/systemd/timers/stamp-job.timer", "");
    fs::File::open(stamps)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1))
        .unwrap();
    let by_hand = "until [ -s one.codes ] && systemctl --user show job.timer | grep -qx SubState=waiting
        do sleep 0.1; done; systemctl --user start job.service";
    let mut host = Host::boot(&site, "one", "OnCalendar=*-01-01 03:00 UTC\nPersistent=true", by_hand);
    host.wait_until("both calls", || site.read("one.codes").lines().count() == 2);

    let claims: Vec<_> = site.runs().into_iter().map(|run| run.claim_id).collect();
    let [Some(caught_up), None] = &claims[..] else { panic!("{claims:?} {}", site.read("said")) };
    assert!(caught_up.firing().unwrap().to_string().ends_with("-01-01T03:00:00Z"), "{claims:?}");
}

#[test]
#[ignore = "needs root and systemd: see tests/run.sh"]
fn a_timer_that_counts_from_its_last_run_is_refused() {
    let site = Site::local();
    let mut host = Host::boot(&site, "one", "OnActiveSec=1ms\nOnUnitActiveSec=1h", "");
    host.wait_until("the call", || !site.read("one.codes").is_empty());
    let said = site.read("said");
    assert_eq!(site.read("one.codes"), "78\n", "{said}");
    assert!(said.contains("OnUnitActiveSec") && said.contains("--lock-only"), "{said}");
    assert!(site.log().is_empty());
}
