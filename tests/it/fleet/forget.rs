//! `forget`.

use cronlock::lock::rules::Edit;
use cronlock::lock::{ClaimId, Txn};
use serde_json::json;

use super::{age, assert_has, column, damage, objects, report_host};
use crate::servers::Backend;
use crate::support::cli::Site;
use crate::support::wait_until;

#[test]
fn a_forgotten_firing_runs_again() {
    let site = Site::local();
    let run = || site.call("run --key k --schedule @yearly -- true").code();
    assert_eq!([run(), run()], [0, 75]);
    site.call("forget k --tick 2001-01-01T00:00:00Z").says(1, "not on record");
    site.call("forget k --tick yesterday").says(64, "such as");
    site.call("forget other").says(1, "not on record");
    site.call(&format!("forget k --tick {}", objects(&site, "history k")[0]["tick"])).ok();
    assert_eq!([run(), run()], [0, 75]);
    assert_eq!(objects(&site, "history k").len(), 2);
}

crate::on_backends!(all: an_idle_key_is_forgotten_and_can_run_again);

fn an_idle_key_is_forgotten_and_can_run_again(backend: &Backend) {
    let site = Site::on(backend);
    site.call("run --key k -- true").ok();
    site.call("run --key claimed --id 1 -- true").ok();
    assert_eq!(site.call("forget --idle 1h --json").ok(), "[]\n");
    // Some stores' clocks count whole seconds.
    wait_until("the key to be idle", || column(&site, "forget --idle 1ms", "key") == json!(["k"]));
    assert_eq!(column(&site, "status", "key"), json!(["claimed"]));
    site.call("run --key k -- true").ok();
    assert_eq!(site.runs().len(), 1);
}

fn drop_claims(site: &Site, key: &str) {
    let edit = |txn: &mut Txn| {
        (txn.state.claims, txn.state.ledger) = Default::default();
        Ok(Edit::Commit(()))
    };
    site.look(async |link| {
        link.key = key.parse().unwrap();
        link.update(&[], edit).await.unwrap();
    });
}

#[test]
fn a_key_that_is_in_use_or_expected_is_not_idle() {
    let site = Site::local();
    for key in ["k", "paused", "reported", "unused"] {
        site.call(&format!("run --key {key} -- true")).ok();
        age(&site, key);
    }
    let _holder = site.start_worker("a", "");
    site.call("pause paused").ok();
    report_host(&site, "web", "reported");
    damage(&site, "damaged");
    // Only its entries have claims in force.
    for id in 0..5 {
        site.call(&format!("run --key claimed --id {id} -- true")).ok();
    }
    age(&site, "claimed");
    // It has no claim, but it fires again within the year.
    site.call("run --key scheduled --schedule @yearly -- true").ok();
    drop_claims(&site, "scheduled");

    assert_has(
        &site.call("forget --idle 1ms --dry-run").ok(),
        &["unused: would forget", "would forget 1 of 7 keys"],
    );
    assert_eq!(column(&site, "forget --idle 1ms", "key"), json!(["unused"]));
    assert_eq!(objects(&site, "status").len(), 6);
    for line in ["forget", "forget k --idle 1d", "forget k --dry-run", "forget --dry-run", "forget --idle 0"]
    {
        site.call(line).exits(64);
    }
}

#[test]
fn a_job_whose_line_is_long_gone_is_idle() {
    let site = Site::local();
    site.call("run --key k --schedule '0 0 * * *' -- true").ok();
    age(&site, "k");
    drop_claims(&site, "k");
    assert_eq!(column(&site, "forget --idle 400d", "key"), json!([]));
    assert_eq!(column(&site, "forget --idle 30d", "key"), json!(["k"]));
}

#[test]
fn watch_prunes_the_lapsed_claims_of_a_key_that_no_longer_runs() {
    let site = Site::local();
    site.call("run --key k --id 1 -- true").ok();
    let entries = || {
        let names = [ClaimId::Id("1".into()).entry()];
        site.look(async |link| link.store.read("k", &names).await.unwrap().entries.len())
    };
    site.call("watch").ok();
    assert_eq!((site.state().claims.len(), entries()), (1, 1));
    age(&site, "k");
    site.call("watch").ok();
    assert_eq!((site.state().claims.len(), entries(), site.runs().len()), (0, 0, 1));
}
