//! Ordered jobs and a worker, as bare lines under Debian's real cron.

use crate::servers;
use crate::support::cli::Site;
use crate::support::cron::{CronHost, USERS, prepare};
use crate::support::wait_until;

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn two_hosts_keep_the_order_and_one_worker() {
    let backend = servers::redis::single();
    let site = Site::on(&backend);
    prepare(&site);
    let crontab = "0 2 * * * sleep 2; RUN -k first-USER -- JOB first-USER OUT
0 2 * * * RUN -k second-USER --after first-USER -- JOB second-USER OUT
0 2 * * * RUN -k broken-USER -- false OUT
0 2 * * * RUN -k never-USER --after broken-USER -- JOB never-USER OUT
* * * * * RUN -k worker-USER --keep-running -- JOB worker-USER 600 OUT";
    let _hosts = ["a", "b"].map(|name| CronHost::new(name, "2027-02-01T01:59:54Z", crontab).boot(&site));
    let has_standby = |user: &str| {
        let status = site.call(&format!("status worker-{user} --json")).stdout;
        status.replace(' ', "").contains(r#""waiters":1"#)
    };
    wait_until("every line", || {
        site.log().len() >= 6
            && site.read("output").lines().count() >= 2
            && USERS.into_iter().all(has_standby)
    });
    for user in USERS {
        let mut ran: Vec<_> = site.log().into_iter().filter(|line| line.ends_with(user)).collect();
        ran.sort_by_key(|line| line.contains("worker"));
        let at_two = |job: &str| format!("2027-02-01T02:00:00Z {job}-{user}");
        assert_eq!(ran, [at_two("first"), at_two("second"), format!("worker-{user}")]);
        assert_eq!(site.read("output").matches(&format!("blocked: broken-{user} failed")).count(), 1);
    }
}
