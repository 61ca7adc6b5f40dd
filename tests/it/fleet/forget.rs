//! `forget`.

use super::objects;
use crate::support::cli::Site;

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
