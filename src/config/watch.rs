//! The flags of `cronlock watch`, which are also the settings of the table `[watch]`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Command};

use super::values::parse_positive_span;
use crate::text::parse_span;

#[derive(Args, Clone, Debug)]
pub struct WatchOptions {
    /// Post each message here as JSON, for Slack, Mattermost, Google Chat or a program
    ///
    /// Other users can read a command line, so it is better set as `notify` in the table [watch] of
    /// the config file.
    #[arg(long, value_name = "URL")]
    pub notify: Option<String>,

    /// Run this text with /bin/sh, with the same JSON on its standard input
    ///
    /// It has 30 seconds to exit 0. Otherwise the next pass tries again.
    #[arg(long, value_name = "TEXT")]
    pub on_event: Option<OsString>,

    /// Repeat what is still wrong after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span)]
    pub remind: Option<Duration>,

    /// Get this URL after each pass that went well, so that a service notices when they stop
    #[arg(long, value_name = "URL")]
    pub ping: Option<String>,

    /// Alert when this host, or the first run of a new line here, is this late [default: 6m]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, hide_short_help = true)]
    pub grace: Option<Duration>,

    /// Wait until an event is this old, and look again before sending it
    ///
    /// Jobs that fail together then make one message, and a healthy host has time to take a firing
    /// that another could not start.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_span, hide_short_help = true)]
    pub settle: Duration,
}

pub(super) fn watch_command() -> Command {
    WatchOptions::augment_args(Command::new("cronlock").no_binary_name(true).disable_help_flag(true))
}
