//! Tests of the real binary against real servers. Those that need a server or root are ignored
//! by default: `tests/run.sh` installs what they need and runs them all.

mod backends;
mod chaos;
mod conformance;
mod crontab;
mod fleet;
mod formats;
mod init;
mod install;
mod manual;
mod migrate;
mod operating;
mod run;
mod schedulers;
mod servers;
mod support;
mod upgrade;
