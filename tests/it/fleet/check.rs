//! `check`.

use crate::support::cli::Site;

#[test]
fn check_uses_the_backend_of_its_own_run() {
    let site = Site::local();
    site.call("check").says(64, "inside a job");
    site.write("job.toml", format!("backend = 'sqlite://{}'", site.path("job.db").display()));
    site.shell("unset CRONLOCK_BACKEND; cronlock run --config job.toml -c 'cd / && cronlock check'").ok();
    site.call("run --key k --namespace other -c 'cronlock check --namespace third'").says(76, "no longer");
    site.call("run --key k -c 'CRONLOCK_TOKEN=1 cronlock check'").says(76, "token 1 ");
    site.call("run --key k -c 'unset CRONLOCK_TOKEN; cronlock check'").says(76, "unlocked");

    let inner =
        "cronlock run --key inner -- env CRONLOCK_KEY=k CRONLOCK_TOKEN=$CRONLOCK_TOKEN cronlock check";
    site.call(&format!("run --key k --namespace other -c '{inner}'")).ok();
}
