//! Scripts that need root, and a system of their own to change.

use super::cli::{Running, Site};

/// Runs a script as root in namespaces of its own, where /etc, /run, /dev/shm and cron's spool are
/// scratch copies. All that it starts ends with it.
pub fn isolated(site: &Site, script: &str) -> Running {
    let script = format!(
        "set -e; mkdir etc; mount -t tmpfs -o mode=755 none etc; cp -a /etc/. etc; mount --bind etc /etc
        rm -rf /etc/cron.d/* /etc/crontab /etc/cronlock
        mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; mount -t tmpfs -o mode=755 none /var/spool/cron
        mkdir -m 1730 /var/spool/cron/crontabs; chgrp crontab /var/spool/cron/crontabs
        mkdir bin; cp \"$(command -v cronlock)\" bin; PATH=$PWD/bin:$PATH
        unset CRONLOCK_BACKEND CRONLOCK_NAMESPACE
        {script}"
    );
    let mut command = site.program("unshare");
    site.spawn(command.args([
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        &script,
    ]))
}
