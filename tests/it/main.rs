//! Tests of the real binary against real servers. Those that need a server or root are ignored
//! by default: `tests/run.sh` installs what they need and runs them all.

mod backends;
mod chaos;
mod conformance;
mod fleet;
mod formats;
mod run;
mod servers;
mod setup;
mod support;
mod upgrade;
