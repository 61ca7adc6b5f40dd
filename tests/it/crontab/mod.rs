//! `cronlock crontab`.

mod check;
mod real_cron;
mod round_trip;
mod wrap;
mod write;

use crate::support::cli::{Output, Site};

/// `cronlock crontab ACTION` on a file with this text, from a shell with no variable of cronlock's.
#[track_caller]
fn crontab(site: &Site, action: &str, text: impl AsRef<[u8]>) -> Output {
    site.write("tab", text);
    let mut command = site.command(&format!("crontab {action} tab"));
    if !action.contains("--cron ") {
        command.args(["--cron", "debian"]);
    }
    site.spawn(command.env_remove("CRONLOCK_BACKEND").env_remove("CRONLOCK_NAMESPACE")).wait()
}
