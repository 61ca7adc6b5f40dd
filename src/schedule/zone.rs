//! Time zones, each with a name that another host can look up.

use std::fs;
use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

const LOCALTIME: &str = "/etc/localtime";
/// The first place where jiff looks, unless `TZDIR` names another.
const DATABASE: &str = "/usr/share/zoneinfo";
/// jiff lists the whole database before its first lookup, and then keeps what it has read. That costs
/// about as much as reading this many zones, and a run looks up only a few.
const READS_BEFORE_LISTING: u32 = 20;

#[derive(Clone, Debug)]
pub struct Zone {
    /// Such as `Europe/Berlin`, or else a POSIX rule such as `CET-1CEST,M3.5.0,M10.5.0/3`.
    pub name: String,
    pub rules: TimeZone,
}

impl Zone {
    pub fn utc() -> Self {
        Self { name: "UTC".into(), rules: TimeZone::UTC }
    }

    /// The zone of this process: that of `TZ`, or else the host's.
    pub fn of_process() -> Result<Self> {
        match std::env::var_os("TZ") {
            Some(value) => Self::of_variable(&value.to_string_lossy()),
            None => Self::of_host(),
        }
    }

    /// The zone of a process that has this value in `TZ`.
    pub fn of_variable(value: &str) -> Result<Self> {
        let zone = match value.strip_prefix(':').unwrap_or(value) {
            "" => Ok(Self::utc()),
            path if path.starts_with('/') => {
                fs::read(path).map_err(Into::into).and_then(|data| Self::of_file(path, &data))
            }
            name => Self::named(name),
        };
        zone.ok().context("TZ names no known time zone; correct it, or give --tz")
    }

    /// The zone in /etc/localtime. A host that has none is on UTC.
    pub fn of_host() -> Result<Self> {
        let Ok(data) = fs::read(LOCALTIME) else { return Ok(Self::utc()) };
        Self::of_file(LOCALTIME, &data).ok().context("/etc/localtime is damaged; repair it, or give --tz")
    }

    /// By a name that [`Zone::name`] can have.
    pub fn named(name: &str) -> Result<Self> {
        name.parse().or_else(|_| Ok(Self { name: name.into(), rules: TimeZone::posix(name)? }))
    }

    /// jiff would list the whole zone database to learn the name, which adds a third to a run.
    fn of_file(path: &str, data: &[u8]) -> Result<Self> {
        let target = fs::read_link(path).unwrap_or_else(|_| path.into());
        let in_database = target.to_str().and_then(|target| Some(target.split_once("zoneinfo/")?.1));
        // A zone's file ends with a line that has its present rule.
        let rule = data
            .trim_ascii_end()
            .rsplit(|byte| *byte == b'\n')
            .next()
            .and_then(|line| str::from_utf8(line).ok());
        let name = match in_database.or(rule) {
            Some("Etc/UTC" | "UTC0") | None => "UTC",
            Some(name) => name,
        };
        Ok(Self { name: name.into(), rules: TimeZone::tzif(name, data)? })
    }
}

impl FromStr for Zone {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        if name == "UTC" {
            return Ok(Self::utc());
        }
        static LOOKUPS: AtomicU32 = AtomicU32::new(0);
        let is_early = LOOKUPS.fetch_add(1, Ordering::Relaxed) < READS_BEFORE_LISTING;
        let rules = (is_early.then(|| read_from_database(name)).flatten())
            .or_else(|| TimeZone::get(name).ok())
            .context("no such time zone here; use a name such as UTC or Europe/Berlin, and install tzdata")?;
        Ok(Self { name: name.into(), rules })
    }
}

/// Only by a name that is spelled as a zone's is, and so cannot lead out of the database.
fn read_from_database(name: &str) -> Option<TimeZone> {
    let is_usual = name.split('/').all(|part| part.starts_with(|first: char| first.is_ascii_uppercase()));
    if !is_usual || std::env::var_os("TZDIR").is_some() {
        return None;
    }
    TimeZone::tzif(name, &fs::read(format!("{DATABASE}/{name}")).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_that_is_read_from_its_file_is_the_one_that_jiff_finds() {
        for name in ["Europe/Berlin", "America/Argentina/Buenos_Aires", "Etc/GMT+5"] {
            assert_eq!(read_from_database(name), Some(TimeZone::get(name).unwrap()));
        }
        for name in ["", "Europe", "/Europe/Berlin", "Europe/../Europe/Berlin", "right/UTC", "localtime"] {
            assert_eq!(read_from_database(name), None, "{name}");
        }
    }
}
