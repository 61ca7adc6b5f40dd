//! `--failover` with `--retries`.

use crate::servers::Backend;
use crate::support::cli::Site;
use crate::support::wait_until;

pub fn a_failed_attempt_goes_to_a_standby(backend: &Backend) {
    let site = Site::on(backend);
    let call = |node: &str, job: &str| {
        let flags = "--schedule @yearly --failover --retries 3 --on-failure 'echo alert >> log'";
        let job = format!("echo {node} $CRONLOCK_ATTEMPT >> log; {job}");
        site.spawn(&mut site.command(&format!("run --key k --node {node} {flags} -c '{job}'")))
    };
    let broken = call("broken", "until [ -e end ]; do sleep 0.05; done; false");
    site.wait_for_log("broken 1");
    let healthy = call("healthy", "true");
    site.write("end", "");
    wait_until("the retry", || site.log().len() > 1);
    assert_eq!([broken, healthy].map(|call| call.wait().code()), [75, 0]);
    assert_eq!(site.log(), ["broken 1", "healthy 2"]);
}
