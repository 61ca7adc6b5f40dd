//! Hosts that run Debian's real cron. Each is a set of namespaces with its own name, crontabs, zone and clock.

use jiff::Timestamp;

use super::cli::{BINARY, Running, Site};
use super::wait_until;

const FAKETIME: &str = "/usr/$LIB/faketime/libfaketime.so.1";
/// The users whose lines are tested. The second cannot read its own crontab but through crontab(1).
pub const USERS: [&str; 2] = ["root", "daemon"];

/// Makes the site fit for every user. Its `job` logs its firing and its first argument, sleeps for
/// its second, and exits with its third.
pub fn prepare(site: &Site) {
    let log = site.path("log");
    site.write(
        "job",
        format!("#!/bin/sh\necho $CRONLOCK_TICK $1 >> {}\nsleep ${{2:-0}}\nexit ${{3:-0}}\n", log.display()),
    );
    site.shell(&format!("cp {BINARY} cronlock; chmod +x job; touch log output; chmod 666 log output")).ok();
}

#[derive(Clone)]
pub struct CronHost<'a> {
    pub name: &'a str,
    pub zone: &'a str,
    /// Its clock when it boots.
    pub clock: Timestamp,
    /// The text of each user's crontab. `USER` stands for the user, `RUN` for `cronlock run`, `JOB`
    /// for the job, `SITE` for the folder, and `OUT` sends all output to the file `output`.
    pub crontab: &'a str,
    pub has_backend: bool,
}

pub struct Booted<'a> {
    site: &'a Site,
    name: String,
    running: Running,
}

impl<'a> CronHost<'a> {
    pub fn new(name: &'a str, clock: &str, crontab: &'a str) -> Self {
        Self { name, zone: "UTC", clock: clock.parse().unwrap(), crontab, has_backend: true }
    }

    /// Returns once its cron has read the clock.
    pub fn boot<'s>(&self, site: &'s Site) -> Booted<'s> {
        let (name, folder) = (self.name, site.path(""));
        let folder = folder.to_str().unwrap().trim_end_matches('/');
        let clock = format!(
            "LD_PRELOAD={FAKETIME}\nFAKETIME_TIMESTAMP_FILE={folder}/{name}.clock\nFAKETIME_NO_CACHE=1\n"
        );
        let backend = format!("CRONLOCK_BACKEND={}\nCRONLOCK_NAMESPACE={}\n", site.urls[0], site.namespace);
        let settings = format!("MAILTO=\"\"\n{clock}{}", if self.has_backend { &backend } else { "" });
        for user in USERS {
            let lines = self
                .crontab
                .replace("USER", user)
                .replace("RUN", "SITE/cronlock run")
                .replace("JOB", "SITE/job");
            let lines = lines.replace("OUT", ">> SITE/output 2>&1").replace("SITE", folder);
            site.write(&format!("{name}.{user}"), format!("{settings}{lines}\n"));
        }
        // It gets its clock only now, so that a slow start does not make it miss its minute.
        let script = format!(
            "hostname {name}; mount -o remount,hidepid=2 /proc
             mkdir {name}.etc; mount -t tmpfs -o mode=755 none {name}.etc; cp -a /etc/. {name}.etc; mount --bind {name}.etc /etc
             for folder in /run /dev/shm /var/tmp /etc/cron.d /var/spool/cron; do mount -t tmpfs -o mode=755 none $folder; done
             chmod 1777 /dev/shm /var/tmp; rm -rf /etc/crontab /etc/cronlock; ln -sf /usr/share/zoneinfo/{zone} /etc/localtime
             install -d -m 1730 -g crontab /var/spool/cron/crontabs
             for user in {users}; do install -m 600 -o $user -g crontab {name}.$user /var/spool/cron/crontabs/$user; done
             echo '@reboot root touch {folder}/{name}.up' > /etc/cron.d/up
             printf '%+d' $(({start} - $(date +%s))) > {name}.clock
             env -u TERM -u CRONLOCK_BACKEND {variables} cron -f & 
             while sleep 0.1; do if pidof -q cronlock; then rm -f {name}.idle; else touch {name}.idle; fi; done",
            zone = self.zone,
            users = USERS.join(" "),
            start = self.clock.as_second(),
            variables = clock.replace('$', "\\$").replace('\n', " "),
        );
        let namespaces = ["--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", &script];
        let mut booted =
            Booted { site, name: name.into(), running: site.spawn(site.program("unshare").args(namespaces)) };
        booted.wait_for_file(&format!("{name}.up"));
        booted
    }
}

impl Booted<'_> {
    pub fn step_clock(&self, seconds: i64) {
        let name = format!("{}.clock", self.name);
        let offset: i64 = self.site.read(&name).parse().unwrap();
        let new = self.site.write(&format!("{name}.new"), format!("{:+}", offset + seconds));
        std::fs::rename(new, self.site.path(&name)).unwrap();
    }

    /// Until a line of each user has run `DONE`, and no call of cronlock is left.
    pub fn wait_until_done(&mut self) {
        for user in USERS {
            self.wait_for_file(&format!("{}.{user}.done", self.name));
        }
        // The first may be from a look that began before the last line did.
        for _ in 0..2 {
            let _ = std::fs::remove_file(self.site.path(&format!("{}.idle", self.name)));
            self.wait_for_file(&format!("{}.idle", self.name));
        }
    }

    fn wait_for_file(&mut self, name: &str) {
        wait_until(name, || {
            assert!(!self.running.has_ended(), "{}", self.running.stderr());
            self.site.path(name).exists()
        });
    }
}

/// A command that ends a crontab's lines for one minute. The others have started well before it ends.
pub const DONE: &str = "sleep 3; touch SITE/$(hostname).USER.done";
