//! This call and this host, as the lock is told of them.

use std::env;
use std::os::unix::ffi::OsStrExt;

use uuid::Uuid;

use crate::digest::digest;
use crate::job::nesting;
use crate::lock::{Process, Who};
use crate::procfs::{self, Stat};
use crate::run::task::Task;

pub fn this_call(node: &str, task: &Task, utc_offset: Option<i32>) -> Who {
    // As the shell has it, since a link such as `current` leads elsewhere after each deploy.
    let folder = env::var_os("PWD").or_else(|| Some(env::current_dir().ok()?.into())).unwrap_or_default();
    Who {
        node: node.into(),
        machine: format!("{:.16}", digest(procfs::machine().as_bytes())),
        process: procfs::lineage().first().map(process).unwrap_or_default(),
        descends_from: |holder| nesting::join(|ancestor| process(ancestor) == holder),
        is_gone,
        command: Some(format!("{:.4}", digest(&[folder.as_bytes(), &task.words()].join(&0)))),
        program: task.name(),
        utc_offset,
    }
}

fn process(stat: &Stat) -> Process {
    Process { pid: stat.pid, start_ticks: stat.start_ticks }
}

/// Whether a holder on this machine is provably gone, job and all. A guard outlives its cronlock only
/// until it has killed the job, and if the guard is killed the kernel kills the job's group. So what
/// can be left is a guard that is still at work, or a process that left the group, which has the
/// run's id among its variables.
fn is_gone(holder: Process, run_id: Uuid) -> bool {
    let is_alive = |stat: Stat| process(&stat) == holder && !stat.is_zombie;
    if holder.pid == 0 || Stat::of(holder.pid).is_some_and(is_alive) {
        return false;
    }
    let sees_this_machine = !procfs::boot_id().is_empty() && Stat::own().is_some() && !procfs::hides_others();
    let may_be_of_the_job = |stat: Stat| match stat.variable("CRONLOCK_RUN_ID") {
        _ if stat.is_zombie || stat.start_ticks < holder.start_ticks || stat.is_kernel_thread() => false,
        // The guard of another run still has its cronlock for a parent.
        _ if nesting::is_guard(&stat)
            && Stat::of(stat.parent).is_none_or(|parent| !parent.name.starts_with("cronlock")) =>
        {
            true
        }
        Ok(value) => value == Some(run_id.to_string()),
        Err(_) => Stat::of(stat.pid).is_some(),
    };
    sees_this_machine && !procfs::all().any(may_be_of_the_job)
}
