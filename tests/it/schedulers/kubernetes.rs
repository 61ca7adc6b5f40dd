//! Calls with the environment that Kubernetes gives a pod.

use jiff::Timestamp;

use crate::support::cli::{Output, Site};

fn in_pod(site: &Site, pod: &str, flags: &str) -> Output {
    let mut command = site.command(&format!("run --key k --node {pod} {flags} -c 'echo ran >> log'"));
    site.spawn(command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("HOSTNAME", pod)).wait()
}

#[test]
fn pods_of_one_scheduled_minute_run_once_however_late_they_start() {
    let site = Site::local();
    let minute = Timestamp::now().as_second() / 60 - 90;
    in_pod(&site, &format!("report-{minute}-x7k2p"), "").ok();
    in_pod(&site, &format!("report-eu-{minute}-bb5qz"), "").says(75, "already run");
    in_pod(&site, &format!("report-{}-4wn8d", minute + 1), "").ok();
    assert_eq!(site.log().len(), 2);
    let firing = site.runs()[0].claim_id.as_ref().unwrap().firing();
    assert_eq!(firing.unwrap().as_second(), minute * 60);
}

#[test]
fn a_job_made_by_hand_and_a_deployment_only_take_turns() {
    let site = Site::local();
    for pod in ["report-manual-x7k2p", "web-56497854-x7k2p", "web-56497854-bb5qz"] {
        in_pod(&site, pod, "").ok();
    }
    assert!(site.runs().iter().all(|run| run.claim_id.is_none()));
    assert_eq!(site.log().len(), 3);
}

#[test]
fn a_pod_whose_name_has_lost_the_minute_needs_a_flag() {
    let site = Site::local();
    let pod = format!("{:.58}x7k2p", format!("{}-{}", "n".repeat(52), Timestamp::now().as_second() / 60));
    let refusal = in_pod(&site, &pod, "").says(78, "over 49 characters").stderr;
    assert!(refusal.contains("--schedule") && refusal.contains("--lock-only"), "{refusal}");
    assert!(site.log().is_empty());
    in_pod(&site, &pod, "--schedule @yearly").ok();
    in_pod(&site, &pod, "--lock-only").ok();
    assert_eq!(site.log().len(), 2);
}
