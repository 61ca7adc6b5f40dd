//! `watch` and `hosts` on three hosts with Debian's real cron, whose clocks are stepped a minute at a time.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::webhook::{Webhook, events};
use super::{assert_has, column};
use crate::support::WITH_CLOCK;
use crate::support::cli::Site;
use crate::support::cron::{Booted, CronHost, prepare};
use crate::support::store::scan;
use crate::support::wait_until;

const START: &str = "2031-03-04T10:00:05Z";
/// Runs as root inside a host. It installs the next crontab, and only then steps the clock. It keeps
/// waking cron, which sleeps by the real clock.
const AGENT: &str = r#"[ "$1" = root ] || exit 0; unset LD_PRELOAD; cd "$(dirname "$0")"; host=$(hostname)
while sleep 0.2; do
    [ ! -e $host.next ] || { crontab $host.next; rm $host.next; cp clock $host.new; mv $host.new $host.clock; }
    kill -CHLD $(cat /run/crond.pid)
done"#;

struct Hosts<'a> {
    site: &'a Site,
    hook: Webhook,
    up: Vec<(&'static str, Booted<'a>)>,
    minute: i64,
    /// Each has a line on every host, and a script of its name.
    jobs: Vec<&'static str>,
    /// A further line for one host, which stands before the others.
    extra: Option<(&'static str, String)>,
}

impl Hosts<'_> {
    /// Returns once the lines of the next minute have ended on every host.
    fn next_minute(&mut self) {
        let (site, folder) = (self.site, self.site.path("").display().to_string());
        self.minute += 1;
        let time = START.parse::<Timestamp>().unwrap().as_second() - 4 + 60 * self.minute;
        let offset = format!("{:+}", time - Timestamp::now().as_second());
        let jobs = self.jobs.iter().map(|job| format!("run --key {job} --grace 50s -- {folder}{job}"));
        let calls: Vec<_> = jobs.chain([format!("watch --config {folder}watch.toml")]).collect();
        site.write("ended", "");
        site.write("clock", offset);
        for (host, _) in &self.up {
            let mut crontab = site.read(&format!("{host}.root")).split_once("@reboot").unwrap().0.to_string();
            crontab.extend(
                self.extra.iter().filter(|(its, _)| its == host).map(|(_, line)| format!("{line}\n")),
            );
            for call in &calls {
                crontab += &format!(
                    "* * * * * {folder}cronlock {call} >> {folder}output 2>&1; echo >> {folder}ended\n"
                );
            }
            std::fs::rename(site.write("crontab.new", crontab), site.path(&format!("{host}.next"))).unwrap();
        }
        wait_until("the lines to end", || site.read("ended").len() >= calls.len() * self.up.len());
    }

    /// The messages of the next two minutes, each as its events.
    fn messages(&mut self) -> Vec<Vec<String>> {
        self.next_minute();
        self.next_minute();
        self.hook.take().iter().map(|message| events(&message["events"])).collect()
    }

    /// cronlock, by the hosts' clock.
    fn call(&self, line: &str, code: i32) -> String {
        self.site.shell(&format!("{WITH_CLOCK} -f $(cat a.clock) cronlock {line}")).exits(code).stdout
    }
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn each_trouble_gives_one_message_and_a_healthy_fleet_none() {
    let (site, hook) = (&Site::local(), Webhook::start());
    prepare(site);
    site.write("agent", AGENT);
    site.write("watch.toml", format!("[watch]\nnotify = '{}'\ngrace = '50s'\nsettle = '2s'", hook.url));
    site.shell("for job in report export; do echo '#!/bin/sh' > $job; chmod +x $job; done").ok();
    let boot = |name| (name, CronHost::new(name, START, "@reboot sh SITE/agent USER").boot(site));
    let up = ["a", "b", "c"].map(boot).into();
    let mut hosts = Hosts { site, hook, up, minute: 0, jobs: vec!["report", "export"], extra: None };

    assert_eq!(hosts.messages(), Vec::<Vec<String>>::new());
    assert_eq!(site.read("output"), "");
    assert_eq!(column(site, "hosts", "node"), json!(["a", "b", "c"]));
    assert_eq!(column(site, "hosts", "jobs"), json!(vec![["export", "report"]; 3]));
    assert_eq!(hosts.call("status --check", 0), "");

    site.write("report", "#!/bin/sh\nexit 3");
    assert_eq!(hosts.messages(), [["failing report"]]);
    site.write("report", "#!/bin/sh");
    assert_eq!(hosts.messages(), [["recovered report"]]);

    let stored = site.look(async |link| scan(&mut *link.store).await);
    let states =
        stored.iter().map(|(_, it)| serde_json::from_str::<Value>(it.used_state().unwrap()).unwrap());
    let seen = |state: Value| {
        Some(state["value"]["fleet_record"]["jobs"]["export"]["seen"].as_str()?[11..16].to_string())
    };
    assert_eq!(
        states.filter_map(seen).collect::<Vec<_>>(),
        ["10:01"; 3],
        "only the first run reports its host"
    );

    hosts.extra = Some(("c", format!("CRONLOCK_BACKEND=sqlite://{}", site.path("other.db").display())));
    assert_eq!(hosts.messages(), [["host_silent c"]]);
    assert_has(&hosts.call("doctor", 1), &["c has not come since"]);
    hosts.extra = None;
    assert_eq!(hosts.messages(), [["recovered c"]]);

    std::fs::remove_file(site.path("export")).unwrap();
    assert_eq!(hosts.messages(), [["failing export"]]);

    hosts.jobs.retain(|job| *job != "report");
    assert_eq!(hosts.messages(), [["overdue report"]]);

    // A line that its own guard never lets through.
    let cronlock = site.path("cronlock").display().to_string();
    hosts.extra = Some(("a", format!("* * * * * false && {cronlock} run --key idle -- true")));
    hosts.next_minute();
    assert_eq!(hosts.messages(), [["never_run idle"]]);

    hosts.extra =
        Some(("b", format!("{} * * * * {cronlock} run --key long --ttl 8s -- sleep 600", hosts.minute + 1)));
    hosts.next_minute();
    let long = |hosts: &Hosts| {
        serde_json::from_str::<Value>(&hosts.call("status long --json", 0)).unwrap()[0].take()
    };
    wait_until("the long job to start", || long(&hosts)["state"] == "running");
    hosts.up.retain(|(name, _)| *name != "b");
    wait_until("its lease to run out", || long(&hosts)["last"]["outcome"] == "died");
    assert_eq!([hosts.messages(), hosts.messages()].concat(), [["died long"]]);
    assert_has(&hosts.call("hosts", 0), &["has stopped coming"]);
}
