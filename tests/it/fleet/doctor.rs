//! `doctor`.

use serde_json::Value;

use super::{assert_has, damage};
use crate::servers::redis::Redis;
use crate::support::cli::Site;
use crate::support::process::free_port;

const CONFIG: &str = ".config/cronlock/config.toml";

/// A site whose config file says the same as its variables.
fn configured(site: Site, more: &str) -> Site {
    site.write(CONFIG, format!("backend = {:?}\nnamespace = {:?}\n{more}", site.urls, site.namespace));
    site
}

/// Each as `check: detail; remedy`.
#[track_caller]
fn findings(site: &Site, script: &str, code: i32) -> String {
    let checks: Vec<Value> = serde_json::from_str(&site.shell(script).exits(code).stdout).unwrap();
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_string();
    let line =
        |check| format!("{}: {}; {}\n", text(check, "check"), text(check, "detail"), text(check, "remedy"));
    checks.iter().filter(|check| check["ok"] == false).map(line).collect()
}

#[test]
fn a_sound_setup_passes_and_each_setting_names_its_source() {
    let site = configured(Site::local(), "[jobs.k]\nttl = '30s'\nretries = 2\non-failure = 'echo sesame'");
    let report = site.call("doctor k --node me").ok();
    assert_has(&report, &["(from CRONLOCK_BACKEND)", "me (from the command line)", "10s (the default)"]);
    assert_has(&report, &["2 (from [jobs.k] in ", "30s, where 30s was asked for", "acquired in"]);
    assert!(!report.contains("sesame"), "{report}");
}

#[test]
fn settings_that_cron_would_not_have_are_found() {
    let site = Site::local();
    assert_has(&findings(&site, "cronlock doctor --json", 1), &["cron: ", "differ in: backend, namespace;"]);
    let site = configured(site, "");
    site.write("other.toml", site.read(CONFIG) + "ttl = '5s'");
    assert_has(
        &findings(&site, "CRONLOCK_CONFIG=other.toml cronlock doctor --json", 1),
        &["differ in: ttl;"],
    );
    assert_eq!(findings(&site, "cronlock doctor --json --config other.toml", 0), "");
}

#[test]
fn a_host_in_another_zone_and_a_damaged_key_are_found() {
    let site = configured(Site::local(), "");
    site.shell("TZ=JST-9 cronlock run --key a --node tokyo --schedule @yearly -- true").ok();
    assert_eq!(findings(&site, "TZ=JST-9 cronlock doctor --json", 0), "");
    damage(&site, "k");
    let found = findings(&site, "TZ=UTC0 cronlock doctor --json", 1);
    assert_has(&found, &["time-zone: tokyo ran at UTC+09", "records: k cannot be read"]);
}

#[test]
#[cfg(feature = "redis")]
fn a_backend_that_is_down_is_named_without_its_password() {
    let site = Site::at(&[format!("redis://:sesame@127.0.0.1:{}", free_port())]);
    let report = site.call("doctor --connect-timeout 200ms").exits(69).stdout;
    assert_has(&report, &["cannot reach redis://127.0.0.1:", "remedy"]);
    assert!(!report.contains("sesame"), "{report}");
    let metrics = site.call("status --prometheus --connect-timeout 200ms").says(69, "cannot reach").stdout;
    assert!(metrics.ends_with("\ncronlock_backend_up 0\n"), "{metrics}");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_redis_that_evicts_is_found() {
    let redis = Redis::start(&[]);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru"]);
    let site = configured(Site::at(&[redis.url()]), "");
    assert_has(&findings(&site, "cronlock doctor --json", 1), &["server: ", "noeviction"]);
}
