//! Which processes are cron.

use crate::procfs::{self, Stat};

pub fn is_cron(process: &Stat) -> bool {
    match process.name.as_str() {
        "cron" | "crond" => true,
        // `busybox crond` keeps the name of its file.
        name if name.starts_with("busybox") => process.arguments().get(1).is_some_and(|word| word == "crond"),
        // As PID 1 it starts itself again by the name behind any link, such as supercronic-linux-amd64.
        name => name.starts_with("supercronic"),
    }
}

/// Cron need not lead the session, as when an entrypoint script starts it. Debian's gives each line
/// a session of its own, so what shares the daemon's is not one of its lines.
pub fn is_in_session(session: i32) -> bool {
    procfs::all().any(|process| process.session == session && process.name != "cron" && is_cron(&process))
}
