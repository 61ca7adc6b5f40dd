//! `cronlock rerun`. The command comes from this host's crontab, and this file opens no store.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{ArgMatches, Args};
use jiff::Timestamp;

use super::command::{Subcommand, parse};
use crate::config::by_hand::asking_user;
use crate::crontab::call::Call;
use crate::exit::{Exit, OrExit, Result, Status};
use crate::firing::OwnLine;
use crate::lock::{Calendar, Key};
use crate::log::Log;
use crate::run::errand::Errand;
use crate::run::line::run_line;
use crate::run::task::Task;
use crate::schedule::Tick;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "rerun",
    about: "Run this host's crontab line for a job now, as cron would",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    key: Key,

    /// The firing to run it for [default: the latest]
    ///
    /// Write a time such as 2027-01-31T02:00, or only the date if the job fires once that day. Without Z
    /// or an offset, it is in the time zone of the job's schedule.
    #[arg(long, value_name = "TIME")]
    tick: Option<Tick>,

    /// The crontab line to run, if several lines have the key or none does
    ///
    /// For example /etc/cron.d/app:7. If you can read your own crontab only with `crontab -l`, write
    /// crontab:7.
    #[arg(long, value_name = "FILE:NUMBER")]
    line: Option<String>,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, tick, line } = parse(matches)?;
    let line = OwnLine::find(&key, line.as_deref(), &derived_key)?;
    let (place, now) = (&line.place, Timestamp::now());
    let tick = match (tick, &line.timetable) {
        (Some(tick), Some(timetable)) => Some(tick.firing(timetable, now).or_exit(Exit::Usage)?),
        (Some(_), None) => {
            return Err(Exit::Usage.because(format!("the times of {place} name no firing; leave out --tick")));
        }
        (None, _) => None,
    };
    let calendar = line.timetable.as_ref().map(|timetable| Calendar::new(timetable, now));
    let errand = Errand { key: key.to_string(), user: asking_user(), asked_at: now, tick, calendar };
    run_line(&line, errand, &Log { key: Some(key.to_string()), ..Log::default() })
}

fn derived_key(call: &Call) -> Option<Key> {
    let word = |value: &[u8]| OsString::from(OsStr::from_bytes(value));
    let argv: Vec<_> = call.argv.iter().map(|argument| word(&argument.value)).collect();
    Task::new(call.text.map(|text| word(&text.value)).as_ref(), &argv).ok()?.key().ok()
}
