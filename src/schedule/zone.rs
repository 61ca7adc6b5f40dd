//! Time zones, each with a name that another host can look up.

use std::fs;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

const LOCALTIME: &str = "/etc/localtime";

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
        // Any other name has jiff list the zone database.
        if name == "UTC" {
            return Ok(Self::utc());
        }
        let rules = TimeZone::get(name)
            .ok()
            .context("no such time zone here; use a name such as UTC or Europe/Berlin, and install tzdata")?;
        Ok(Self { name: name.into(), rules })
    }
}
