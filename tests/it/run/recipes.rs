//! The recipes in the manual, as they stand there.

use crate::servers::redis::Redis;
use crate::support::cli::{BINARY, Site};
use crate::support::wait_for;

const GUIDE: &str = include_str!("../../../docs/guide.md");
const SCHEDULING: &str = include_str!("../../../docs/scheduling.md");
const OPERATING: &str = include_str!("../../../docs/operating.md");
const INSTALLED: &str = "/usr/local/bin/cronlock";

fn shell_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap())
}

#[test]
fn a_script_locks_itself_however_it_is_started() {
    let script = shell_blocks(GUIDE).find(|block| block.starts_with("#!")).unwrap();
    let site = Site::local();
    // A program on the PATH has this name too.
    site.write("sync", script.replace(INSTALLED, BINARY));
    for start in ["sh sync", "chmod +x sync; ./sync"] {
        assert_eq!(site.shell(&format!("{start} a b")).ok(), "syncing a b\n");
    }
    assert_eq!(site.call("history sync").ok().matches("succeeded").count(), 2);
}

#[test]
fn crontab_lines_do_not_count_on_crons_path() {
    let lines = [GUIDE, SCHEDULING, OPERATING].into_iter().flat_map(str::lines);
    let lines: Vec<_> = lines
        .filter(|line| {
            line.contains(" * * *  ") && line.starts_with(|c: char| c == '*' || c.is_ascii_digit())
        })
        .collect();
    assert!(!lines.is_empty());
    for line in lines {
        assert!(line.contains(INSTALLED) && !line.contains(" cronlock run"), "{line}");
    }
}

#[test]
#[ignore = "needs a server and kcat: see tests/run.sh"]
fn three_scanners_dispatch_each_due_task_once() {
    let [script, scan] = [0, 1].map(|place| shell_blocks(SCHEDULING).nth(place).unwrap());
    let redis = Redis::start(&[]);
    let site = Site::at(&[redis.url()]);
    site.write("dispatch.sh", script);
    site.shell("chmod +x dispatch.sh").ok();

    let mut due: Vec<_> = (0..400).map(|n| format!("task {n}")).collect();
    for (n, task) in due.iter().enumerate() {
        redis.run::<()>(&["ZADD", &format!("delayed:{}", n % 16), &n.to_string(), task]);
    }
    redis.run::<()>(&["ZADD", "delayed:3", "99999999999", "not yet"]);

    // The mock broker lives inside this kcat, which ignores -b.
    let broker = site.spawn(
        site.program("kcat").args("-C -b 127.0.0.1:1 -t idle -X test.mock.num.brokers=1 -d mock".split(' ')),
    );
    let kafka = wait_for("the broker", || {
        Some(broker.stderr().split_once("bootstrap.servers=")?.1.split_once('\n')?.0.to_owned())
    });
    let host =
        || site.spawn(site.program("sh").args(["-c", scan]).env("REDIS", redis.url()).env("KAFKA", &kafka));
    assert!([host(), host(), host()].into_iter().all(|host| [0, 75].contains(&host.wait().code())));

    let received = site.shell(&format!("kcat -C -b {kafka} -t tasks -o beginning -e -q")).exits(0).stdout;
    let mut received: Vec<_> = received.lines().collect();
    received.sort();
    due.sort();
    assert_eq!(received, due);
    assert_eq!(redis.run::<Vec<String>>(&["ZRANGE", "delayed:3", "0", "-1"]), ["not yet"]);
}
