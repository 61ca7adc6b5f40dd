//! `cronlock crontab`.

mod check;
mod questions;
mod real_cron;
mod round_trip;
mod upkeep;
mod wrap;
mod write;

use crate::support::cli::{Output, Site};

const CONFIG: &str = ".config/cronlock/config.toml";

/// In a config file, as cron does not see the variables that other tests name it with.
fn name_backend(site: &Site) {
    site.write(CONFIG, format!("backend = '{}'\n", site.urls[0]));
}

/// `cronlock crontab ACTION` on a file with this text, from a shell with no variable of cronlock's.
#[track_caller]
fn crontab(site: &Site, action: &str, text: impl AsRef<[u8]>) -> Output {
    site.write("tab", text);
    if !site.path(CONFIG).exists() {
        name_backend(site);
    }
    let mut command = site.command(&format!("crontab {action} tab"));
    if !action.contains("--cron ") {
        command.args(["--cron", "debian"]);
    }
    site.spawn(command.env_remove("CRONLOCK_BACKEND").env_remove("CRONLOCK_NAMESPACE")).wait()
}
