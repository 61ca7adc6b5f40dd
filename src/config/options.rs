//! The flags of `cronlock run`, and those that other commands share with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Args, Command, ValueEnum, value_parser};

use super::values::{parse_name, parse_namespace, parse_positive_span, parse_ttl, parse_wait};
use crate::lock::{Key, MAX_KEPT_RUNS, Wait};
use crate::schedule::{Schedule, Tick, Zone};
use crate::text::parse_span;

pub const MAX_SHARDS: u32 = 100_000;
const MAX_SLOTS: i64 = 1000;
const MAX_PARALLEL: i64 = 128;
const MAX_RETRIES: i64 = 1000;
const EXAMPLE: &str = "Example:  0 2 * * *  cronlock run --key report -- ./job.sh\n\
    Exit: the job's, 75 if skipped, 69 if no backend. All options: --help";

#[derive(Args, Debug)]
#[command(
    override_usage = "cronlock run [OPTIONS] -- COMMAND [ARG...]\n       cronlock run [OPTIONS] -c 'SHELL TEXT'",
    after_help = EXAMPLE,
    disable_help_flag = true
)]
pub struct RunArgs {
    /// The lock's name [default: derived from the command]
    ///
    /// 1 to 200 bytes without control characters. Jobs with one key never run at once.
    #[arg(short, long)]
    pub key: Option<Key>,

    /// Run this text with /bin/sh, all of it under the lock
    #[arg(
        short = 'c',
        long = "command",
        value_name = "TEXT",
        conflicts_with = "argv",
        allow_hyphen_values = true
    )]
    pub text: Option<OsString>,

    /// Say what would be locked and claimed, and change nothing
    #[arg(long, hide_short_help = true)]
    pub dry_run: bool,

    /// Read this config file and no other
    ///
    /// Otherwise ~/.config/cronlock/config.toml is read over /etc/cronlock/config.toml.
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub config: Option<PathBuf>,

    /// Print help (all options with --help)
    #[arg(short, long, action = clap::ArgAction::Help, hide_short_help = true)]
    help: Option<bool>,

    #[arg(last = true, value_name = "COMMAND", hide = true, value_hint = clap::ValueHint::CommandWithArguments, num_args = 1..)]
    pub argv: Vec<OsString>,

    #[command(flatten)]
    options: Options,
}

// All that a config file may also set.
#[derive(Args, Clone, Debug)]
pub struct Options {
    #[command(flatten)]
    pub backend: BackendOptions,
    #[command(flatten)]
    pub claim: ClaimOptions,
    #[command(flatten)]
    pub lease: LeaseOptions,
    #[command(flatten)]
    pub sharing: SharingOptions,
    #[command(flatten)]
    pub recovery: RecoveryOptions,
    #[command(flatten)]
    pub routing: RoutingOptions,
    #[command(flatten)]
    pub reporting: ReportingOptions,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Once per firing")]
pub struct ClaimOptions {
    /// Run once per firing of this cron expression
    ///
    /// Five fields, six with seconds first, or @daily and the like. It claims the latest firing,
    /// so it also catches up a missed one. Under cron it is needed only if cronlock cannot read the line.
    #[arg(long, value_name = "EXPR", conflicts_with_all = ["id", "lock_only", "shared"])]
    pub schedule: Option<Schedule>,

    /// The time zone of --schedule [default: the one that cron fires by, or the host's]
    #[arg(long, value_name = "ZONE", hide_short_help = true)]
    pub tz: Option<Zone>,

    /// Skip a firing that is older than this
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, hide_short_help = true, conflicts_with_all = ["id", "lock_only", "shared"])]
    pub max_late: Option<Duration>,

    /// Run until it has succeeded once for this text
    ///
    /// For a commit, an invoice or a migration. A success is remembered for 30 days.
    #[arg(long, value_name = "TEXT", value_parser = parse_name, conflicts_with_all = ["lock_only", "shared"])]
    pub id: Option<String>,

    /// Claim no firing, even under cron: only take turns
    #[arg(long, hide_short_help = true)]
    pub lock_only: bool,

    /// Run only once this key has succeeded; repeat it for several
    ///
    /// It goes by that key's latest firing at or before ours, or with --id by the same id. It waits
    /// until our next firing, or as long as --wait says. Otherwise the firing is on record as blocked.
    #[arg(long, value_name = "KEY", hide_short_help = true)]
    pub after: Vec<Key>,

    /// Run on the host that ran the key of --after
    #[arg(long, hide_short_help = true)]
    pub same_host: bool,

    /// Run for this past firing, unless it has been run
    ///
    /// A date such as 2027-01-31 if the job fires once that day, or a time such as 2027-01-31T02:00.
    /// Without Z or an offset it is in the zone that the job fires by. The job gets it in CRONLOCK_TICK.
    #[arg(long, value_name = "TIME", conflicts_with_all = ["id", "lock_only", "shared"], hide_short_help = true)]
    pub tick: Option<Tick>,

    /// Run although the firing or id is used up, or the key is paused
    ///
    /// It is for the job's latest firing, unless --tick names another. It never runs beside a live holder.
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Lease and limits")]
pub struct LeaseOptions {
    /// How long a dead holder blocks the key [default: half the job's period, from 60s to 5m]
    ///
    /// Without a known period, and with --failover, the default is 60s. From 1s to 24h. The job may run for any time. An outage under half the TTL does not disturb it.
    #[arg(long, value_name = "DURATION", default_value = "60s", hide_default_value = true, value_parser = parse_ttl, hide_short_help = true)]
    pub ttl: Duration,

    /// End the job after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span)]
    pub timeout: Option<Duration>,

    /// The time between TERM and KILL when the job is ended
    ///
    /// After a lost lock it is cut short, so that the job is gone before the lease expires.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_span, hide_short_help = true)]
    pub kill_after: Duration,

    /// What to do with the job if the lock is lost
    #[arg(long, value_name = "ACTION", default_value = "kill", hide_short_help = true)]
    pub on_lost: OnLost,

    /// What to do if no backend answers
    #[arg(long, value_name = "ACTION", default_value = "fail", hide_short_help = true)]
    pub on_unavailable: OnUnavailable,

    /// Keep the key for at least this long after the start
    #[arg(long, value_name = "DURATION", value_parser = parse_span, hide_short_help = true)]
    pub hold: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnLost {
    /// End it, and exit 76
    Kill,
    /// Let it run on, though another copy may start
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnUnavailable {
    /// Do not run, and exit 69
    Fail,
    /// Run unlocked, as every other host will
    Run,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Sharing the key")]
pub struct SharingOptions {
    /// Queue for a busy key instead of skipping
    ///
    /// First come, first served. With a duration, exit 75 when it has passed.
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "forever", value_parser = parse_wait)]
    pub wait: Option<Wait>,

    /// Stop the holder, wait until its job is gone, then run
    #[arg(long, conflicts_with_all = ["slots", "shared", "shards"], hide_short_help = true)]
    pub replace: bool,

    /// Run each firing once, but do not wait for earlier firings to end
    ///
    /// For a dispatcher that cron starts every minute, and that keeps its own tasks apart.
    #[arg(long, conflicts_with_all = ["slots", "shared", "shards", "replace", "lock_only"], hide_short_help = true)]
    pub overlap: bool,

    /// Let up to N run at once
    ///
    /// By itself it claims no firing. With --schedule or --id, each of those runs once.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SLOTS), conflicts_with_all = ["shared", "shards"], hide_short_help = true)]
    pub slots: Option<u32>,

    /// Run beside other --shared runs, but never beside a plain one
    #[arg(long, conflicts_with = "shards", hide_short_help = true)]
    pub shared: bool,

    /// Run once for each of N shards, or of names such as eu,us
    ///
    /// Each host takes free shards until none is left. The job gets CRONLOCK_SHARD.
    #[arg(long, value_name = "N|NAMES", value_delimiter = ',', value_parser = parse_name, hide_short_help = true)]
    pub shards: Vec<String>,

    /// Run up to P shards at a time on this host
    #[arg(long, value_name = "P", default_value = "1", value_parser = value_parser!(u32).range(1..=MAX_PARALLEL), hide_short_help = true)]
    pub parallel: u32,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Recovery")]
pub struct RecoveryOptions {
    /// Stand by, and run the firing again if its holder dies
    ///
    /// This makes delivery at-least-once. A firing or shard is given up after three deaths.
    #[arg(long, conflicts_with_all = ["lock_only", "slots", "shared"], hide_short_help = true)]
    pub failover: bool,

    /// Keep one copy running in the fleet, and start it again when it exits
    ///
    /// For a queue worker, from a line that fires every minute or from a service. It claims no firing.
    /// Each other host keeps one standby, and further calls there skip.
    #[arg(long, hide_short_help = true, conflicts_with_all = [
        "schedule", "id", "max_late", "tick", "force", "after", "hold", "wait", "replace", "overlap", "slots",
        "shared", "shards", "failover", "retries",
    ])]
    pub keep_running: bool,

    /// Run a failed job up to N more times, keeping the lock
    ///
    /// With --failover the lock is given back, and a standby on another host goes first.
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u32).range(..=MAX_RETRIES), hide_short_help = true)]
    pub retries: u32,

    /// The pause before the first retry, which then doubles
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_span, hide_short_help = true)]
    pub retry_delay: Duration,

    /// Pause the key for the fleet after N failed runs in a row
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub breaker: Option<u32>,

    /// How long the breaker waits before it lets one trial run through
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_positive_span, hide_short_help = true)]
    pub breaker_cooldown: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Choosing the host")]
pub struct RoutingOptions {
    /// Start after a random delay of up to this long
    #[arg(long, value_name = "DURATION", value_parser = parse_span, hide_short_help = true)]
    pub jitter: Option<Duration>,

    /// Give this node a head start; repeat it for an order
    #[arg(long, value_name = "NODE", value_parser = parse_name, conflicts_with = "rotate", hide_short_help = true)]
    pub prefer: Vec<String>,

    /// Give a head start to the node that ran longest ago
    #[arg(long, hide_short_help = true)]
    pub rotate: bool,

    /// The lead of each node over the next, for --prefer and --rotate
    ///
    /// It must be more than the hosts' starting times differ by.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_positive_span, hide_short_help = true)]
    pub head_start: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reporting")]
pub struct ReportingOptions {
    /// The exit code of a skip
    #[arg(long, value_name = "N", default_value = "75", hide_short_help = true)]
    pub skip_code: u8,

    /// The exit code of a skip whose firing or id has already succeeded [default: --skip-code]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub done_code: Option<u8>,

    /// Print errors only
    #[arg(short, long, conflicts_with = "verbose", hide_short_help = true)]
    pub quiet: bool,

    /// Print each step, and under cron each skip too
    #[arg(short, long, hide_short_help = true)]
    pub verbose: bool,

    /// The form of cronlock's own messages; json gives every event
    #[arg(long, value_name = "FORMAT", default_value = "text", hide_short_help = true)]
    pub log_format: LogFormat,

    /// Also store the last 64 KiB of output, for `cronlock logs`
    ///
    /// It is stored every few seconds while the job runs. The job then writes to pipes. Mind that output may hold secrets.
    #[arg(long, hide_short_help = true)]
    pub capture: bool,

    /// How many runs of this key to keep [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_KEPT_RUNS)), hide_short_help = true)]
    pub keep_runs: Option<u32>,

    /// Count the job as overdue this long after a firing that no host came for
    ///
    /// By default it is the job's period, and at most six minutes.
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, hide_short_help = true)]
    pub grace: Option<Duration>,

    /// Ask for attention only after N failures in a row [default: 1]
    ///
    /// `watch` and `status --check` go by it. A death, an overdue firing and a failed shard always count.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub alert_after: Option<u32>,

    /// Ask for attention when a run takes longer than this, but let it go on
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, hide_short_help = true)]
    pub warn_after: Option<Duration>,

    /// Report the start and the exit status, as healthchecks.io expects
    ///
    /// {key}, {slug}, {run_id} and {output} are filled in. A URL with {code}, {status} (up or down) or
    /// {state} (run, complete or fail) is fetched as it stands, as Uptime Kuma and Cronitor expect.
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub ping: Option<String>,

    /// Run this text with /bin/sh after a run that failed or could not start
    ///
    /// It gets the job's variables, and CRONLOCK_OUTCOME, CRONLOCK_EXIT_CODE, CRONLOCK_DURATION and
    /// CRONLOCK_HOLDER. It is ended after a minute.
    #[arg(long, value_name = "TEXT", hide_short_help = true)]
    pub on_failure: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

// The flags of every command that talks to a store. A doc comment would replace that command's help.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Backend", mut_args(in_brief))]
pub struct BackendArgs {
    #[command(flatten)]
    options: BackendOptions,

    /// Read this config file and no other
    ///
    /// Otherwise ~/.config/cronlock/config.toml is read over /etc/cronlock/config.toml.
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    config: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Backend")]
pub struct BackendOptions {
    /// Where locks are kept [default: local, this host only]
    ///
    /// One of local, sqlite:///PATH, redis://, rediss://, redis+unix://, redis+sentinel://,
    /// redis+cluster://, postgres://, mysql://, zk://, etcd://, etcds://, s3:// and kubernetes://.
    /// Given three or more times, the lock is taken on a majority.
    #[arg(long, value_name = "URL")]
    pub backend: Vec<String>,

    /// Also lock here, and go on while either store is down
    ///
    /// It keeps the promises when a store is down for everyone, but not when two hosts reach no
    /// store in common. Only a quorum covers that.
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub fallback: Vec<String>,

    /// Keep these keys apart from others in the same store
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = parse_namespace, hide_short_help = true)]
    pub namespace: String,

    /// Read the password from the first line of this file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub password_file: Option<PathBuf>,

    /// Give up on a backend that has not answered for this long
    ///
    /// Unless this is set, a run that has a firing keeps trying until its next firing, for up to
    /// ten minutes, and so does a waiter.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive_span, hide_short_help = true)]
    pub connect_timeout: Duration,

    /// The name of this host [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = parse_name, hide_short_help = true)]
    pub node: Option<String>,
}

/// In the help of a small command, one entry stands for all the backend flags.
fn in_brief(flag: Arg) -> Arg {
    match flag.get_long() {
        Some("backend") => flag.long_help(
            "Where locks are kept [default: local, this host only]\n\nThis, --fallback, --namespace, \
             --password-file, --connect-timeout, --node and --config are as in `cronlock run --help`.",
        ),
        _ if flag.get_help_heading() == Some("Backend") => flag.hide_long_help(true),
        _ => flag,
    }
}

/// A parser for everything that a config file may set.
pub(super) fn options_command() -> Command {
    Options::augment_args(Command::new("cronlock").no_binary_name(true).disable_help_flag(true))
}
