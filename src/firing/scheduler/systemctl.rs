//! What systemd knows of a unit. Only it knows what it has loaded from drop-ins and generators.

use anyhow::{Context, Result, ensure};

use super::launch::Launch;

const WANTED: &str = "Id,LoadState,ActiveState,SubState,SourcePath,TriggeredBy,InvocationID,NRestarts,Unit,\
    TimersCalendar,TimersMonotonic,LastTriggerUSec,LastTriggerUSecMonotonic,AccuracyUSec,RandomizedDelayUSec,\
    RandomizedOffsetUSec";

/// As `systemctl show` prints them, with times in UTC.
pub struct Properties(pub String);

impl Properties {
    pub fn of(unit: &str, launch: &Launch) -> Result<Self> {
        // Only a user's manager sets this.
        let manager = if (launch.variable)("MANAGERPID").is_some() { "--user" } else { "--system" };
        let output = launch
            .command("systemctl")
            .args([manager, "show", "--property", WANTED, "--", unit])
            .env("TZ", "UTC0")
            .output()
            .context("systemctl cannot be run")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "systemctl show failed: {}", complaint.trim());
        Ok(Self(String::from_utf8_lossy(&output.stdout).into()))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
    }

    /// Empty if the unit has none.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }
}
