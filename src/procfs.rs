//! What `/proc` says about processes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

use crate::clock::Moment;

/// A bound for a walk that processes coming and going could lead in a circle.
const MAX_ANCESTORS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub pid: i32,
    pub name: String,
    pub is_zombie: bool,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Zero if it has no controlling terminal.
    pub terminal: i32,
    pub start_ticks: u64,
}

impl Stat {
    /// `None` if the process is gone or hidden.
    pub fn of(pid: i32) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    /// `None` also if `/proc` belongs to another PID namespace, whose numbers mean other processes.
    pub fn own() -> Option<Self> {
        Self::read("/proc/self/stat").filter(|own| u32::try_from(own.pid) == Ok(std::process::id()))
    }

    fn read(path: &str) -> Option<Self> {
        let mut buffer = [0; 1024];
        let length = File::open(path).ok()?.read(&mut buffer).ok()?;
        Self::parse(&String::from_utf8_lossy(buffer.get(..length)?))
    }

    fn parse(line: &str) -> Option<Self> {
        // The name may itself hold spaces and brackets.
        let (pid, rest) = line.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').take(20).collect();
        let number = |index: usize| fields.get(index)?.parse().ok();
        Some(Self {
            pid: pid.parse().ok()?,
            name: name.into(),
            is_zombie: rest.starts_with(['Z', 'X']),
            parent: number(1)?,
            group: number(2)?,
            session: number(3)?,
            terminal: number(4)?,
            start_ticks: fields.get(19)?.parse().ok()?,
        })
    }

    /// Its command line, which is empty once it is gone.
    pub fn arguments(&self) -> Vec<OsString> {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let words = line.strip_suffix(b"\0").into_iter().flat_map(|line| line.split(|byte| *byte == 0));
        words.map(|word| OsStr::from_bytes(word).into()).collect()
    }

    /// The kernel starts them outside any session.
    pub fn is_kernel_thread(&self) -> bool {
        self.session == 0 && self.parent == 2
    }

    /// A variable as it was when the process started. An error if it is not ours to read.
    pub fn variable(&self, name: &str) -> std::io::Result<Option<String>> {
        let all = fs::read(format!("/proc/{}/environ", self.pid))?;
        let value = all
            .split(|byte| *byte == 0)
            .find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        Ok(value.map(|value| String::from_utf8_lossy(value).into()))
    }

    /// Rounded down to a clock tick.
    pub fn started(&self) -> Moment {
        let ticks_per_second =
            sysconf(SysconfVar::CLK_TCK).ok().flatten().and_then(|rate| rate.try_into().ok());
        Moment(
            Duration::from_secs(self.start_ticks)
                .checked_div(ticks_per_second.unwrap_or(100))
                .unwrap_or_default(),
        )
    }
}

/// This process, then its parent, and so on as far as they could be seen on the first call.
pub fn lineage() -> &'static [Stat] {
    static LINEAGE: OnceLock<Vec<Stat>> = OnceLock::new();
    LINEAGE.get_or_init(|| ancestors(Stat::own()))
}

/// The same, also where `/proc` belongs to an outer PID namespace, as under `unshare -pf`. The ids
/// are then good for reading `/proc` only, and not for signals.
pub fn outer_lineage() -> Vec<Stat> {
    match lineage() {
        [] => ancestors(Stat::read("/proc/self/stat")),
        own => own.into(),
    }
}

/// `first`, then its parent, and so on.
pub fn ancestors(first: Option<Stat>) -> Vec<Stat> {
    let parent = |child: &Stat| (child.parent != 0).then(|| Stat::of(child.parent))?;
    std::iter::successors(first, parent).take(MAX_ANCESTORS).collect()
}

/// Whether there is such a process, and it has not ended. One in [`lineage`] is not looked at again.
pub fn is_alive(pid: i32) -> bool {
    let known = lineage().iter().find(|ancestor| ancestor.pid == pid).cloned();
    known.or_else(|| Stat::of(pid)).is_some_and(|stat| !stat.is_zombie)
}

/// Whether other users' processes are kept from us, as by `hidepid`.
pub fn hides_others() -> bool {
    Stat::of(1).is_none()
}

/// Every process that we can see.
pub fn all() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?))
}

/// Our `chosen` children and all that descend from them, each after its parent.
pub fn descendants(chosen: impl Fn(&Stat) -> bool) -> Vec<Stat> {
    let Some(own) = Stat::own() else { return Vec::new() };
    let (mut found, mut others): (Vec<_>, Vec<_>) =
        all().partition(|stat| stat.parent == own.pid && chosen(stat));
    others.sort_by_key(|stat| stat.parent);
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|stat| stat.pid) {
        let children = others.partition_point(|stat| stat.parent < parent)
            ..others.partition_point(|stat| stat.parent <= parent);
        found.extend(others.drain(children));
        next += 1;
    }
    found
}

/// Differs between machines, boots and containers.
pub fn machine() -> String {
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}{}", boot_id(), namespace.display())
}

pub fn boot_id() -> &'static str {
    static BOOT_ID: OnceLock<String> = OnceLock::new();
    BOOT_ID.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = Stat::parse("7 (a) Z 9 (b) S 1 5 5 34816 7 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0").unwrap();
        let name = "a) Z 9 (b".into();
        assert_eq!(
            stat,
            Stat {
                pid: 7,
                name,
                is_zombie: false,
                parent: 1,
                group: 5,
                session: 5,
                terminal: 34816,
                start_ticks: 4242
            }
        );
    }
}
