//! A run that an operator asks for, and the firing that it is for.

use std::env;

use jiff::Timestamp;

use super::claim::Choice;
use super::options::Options;
use crate::crontab::host::own_name;
use crate::exit::{Exit, OrExit, Result};
use crate::lock::{ByHand, Calendar, ClaimId, ClaimRequest, Evidence};
use crate::run::errand::Errand;
use crate::schedule::{Tick, Timetable};

pub struct Ask {
    pub by_hand: ByHand,
    /// It comes through a crontab line.
    pub is_rerun: bool,
    /// When the job fires, where `--schedule` does not say.
    pub timetable: Option<Timetable>,
    tick: Option<Tick>,
    time: Timestamp,
}

/// The person, also behind sudo.
pub fn asking_user() -> String {
    format!("{:.64}", env::var("SUDO_USER").unwrap_or_else(|_| own_name()))
}

impl Ask {
    pub fn of_errand(errand: &Errand) -> Self {
        Self {
            by_hand: ByHand { user: errand.user.clone(), force: true },
            is_rerun: true,
            timetable: errand.calendar.as_ref().map(Calendar::timetable),
            tick: errand.tick.map(Tick::Instant),
            time: errand.asked_at,
        }
    }

    pub fn of_options(options: &Options) -> Option<Self> {
        let (tick, force) = (options.claim.tick, options.claim.force);
        (force || tick.is_some()).then(|| Self {
            by_hand: ByHand { user: asking_user(), force },
            is_rerun: false,
            timetable: None,
            tick,
            time: Timestamp::now(),
        })
    }

    /// What to claim, given the `usual` choice for these options with no scheduler.
    pub(super) fn choose(&self, options: &Options, usual: Choice) -> Result<Choice> {
        let timetable = match &usual.claim {
            Some(ClaimRequest { id: ClaimId::Firing(_), timetable, .. }) => timetable.clone(),
            _ if options.wants_callers_firing() => self.timetable.clone(),
            _ if self.tick.is_none() => return Ok(usual),
            _ => return Err(Exit::Usage.because("this job has no firings; leave out --tick")),
        };
        let (firing, because) = match (self.tick, &timetable) {
            (Some(tick), Some(timetable)) => {
                (Some(tick.firing(timetable, self.time).or_exit(Exit::Usage)?), "--tick names it")
            }
            (Some(_), None) => {
                return Err(Exit::Usage.because(
                    "--tick needs the job's schedule, and this key has none on record; check the key, or add --schedule",
                ));
            }
            (None, Some(timetable)) => (timetable.at_or_before(self.time), "it is the job's latest"),
            (None, None) => (None, "the job's schedule is not known"),
        };
        let claim = firing.map(|firing| ClaimRequest::of_firing(firing, timetable, Evidence::Hand));
        Ok(Choice { claim, because: because.into() })
    }
}
