//! The flags of `cronlock run`, and those that other commands share with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Args, Command, ValueEnum, value_parser};

use super::values::{parse_name, parse_namespace, parse_positive_span, parse_ttl, parse_wait};
use crate::lock::{Key, MAX_KEPT_RUNS, Wait};
use crate::schedule::{Schedule, Tick, Zone};
use crate::text::parse_span;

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
    /// The job's name [default: derived from the command]
    ///
    /// Give a job the same key on every host. Two jobs with one key never run at once. A key has 1 to
    /// 200 bytes, and no control characters.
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

    /// Say whether the job would run and for which firing, and change nothing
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
    /// Run once each time that this cron expression is due
    ///
    /// '0 2 * * *' is due every day at 02:00, and each such time is a firing. A call runs the job for
    /// the latest firing, unless a host has done so already. Write five fields, six with seconds first,
    /// or a name such as @daily. Under cron you need this only if cronlock cannot read the crontab line.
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
    /// With --id "$COMMIT", a deploy that failed can be run again, and one that succeeded is skipped.
    /// A success is remembered for 30 days.
    #[arg(long, value_name = "TEXT", value_parser = parse_name, conflicts_with_all = ["lock_only", "shared"])]
    pub id: Option<String>,

    /// Keep runs from overlapping, but let every host run the job, even under cron
    #[arg(long, hide_short_help = true)]
    pub lock_only: bool,

    /// Run only after the job with this key has succeeded; may be repeated
    ///
    /// A job at 02:00 with --after extract waits for the 01:00 firing of extract, which is the latest
    /// up to its own. With --id it waits for the same id. If that fails, or has not succeeded by this
    /// job's next firing or within --wait, this job does not run and is recorded as blocked.
    #[arg(long, value_name = "KEY", hide_short_help = true)]
    pub after: Vec<Key>,

    /// Run on the host that ran the job named by --after
    #[arg(long, hide_short_help = true)]
    pub same_host: bool,

    /// Run for this past firing, unless it has been run
    ///
    /// Write a time such as 2027-01-31T02:00, or only the date if the job fires once that day. Without Z
    /// or an offset, it is in the time zone of the job's schedule. The job reads it in CRONLOCK_TICK.
    #[arg(long, value_name = "TIME", conflicts_with_all = ["id", "lock_only", "shared"], hide_short_help = true)]
    pub tick: Option<Tick>,

    /// Run even if the firing or id has already run, or the job is paused
    ///
    /// The run counts for the job's latest firing, unless --tick names another. It still does not start
    /// while another run has the lock.
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Time limits and outages")]
pub struct LeaseOptions {
    /// How long the lock outlasts a host that died [default: half the job's period, from 60s to 5m]
    ///
    /// This does not limit the job, since cronlock renews the lock while the job runs. An outage of the
    /// store that is shorter than half the TTL does no harm. The TTL may be from 1s to 24h. The default
    /// is 60s with --failover, and where the time between firings is not known.
    #[arg(long, value_name = "DURATION", default_value = "60s", hide_default_value = true, value_parser = parse_ttl, hide_short_help = true)]
    pub ttl: Duration,

    /// End the job after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span)]
    pub timeout: Option<Duration>,

    /// The time between TERM and KILL when the job is ended
    ///
    /// After a lost lock it is cut short, so that the job is gone before another host can start it.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_span, hide_short_help = true)]
    pub kill_after: Duration,

    /// What to do with the job if the lock is lost
    #[arg(long, value_name = "ACTION", default_value = "kill", hide_short_help = true)]
    pub on_lost: OnLost,

    /// What to do if the store does not answer
    #[arg(long, value_name = "ACTION", default_value = "fail", hide_short_help = true)]
    pub on_unavailable: OnUnavailable,

    /// Keep the lock for at least this long after the start, even if the job ends sooner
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
    /// Run without the lock, as every other host will
    Run,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Waiting and sharing")]
pub struct SharingOptions {
    /// Wait for the lock instead of skipping
    ///
    /// Calls get the lock in the order in which they came. With --wait=30s, a call gives up after that
    /// long and exits 75.
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "forever", value_parser = parse_wait)]
    pub wait: Option<Wait>,

    /// Stop the run that has the lock, wait until it has ended, then run
    #[arg(long, conflicts_with_all = ["slots", "shared", "shards"], hide_short_help = true)]
    pub replace: bool,

    /// Run each firing once, even while earlier firings are still running
    ///
    /// Use it for a command that cron starts every minute and that keeps its own tasks apart, such as
    /// Laravel's schedule:run.
    #[arg(long, conflicts_with_all = ["slots", "shared", "shards", "replace", "lock_only"], hide_short_help = true)]
    pub overlap: bool,

    /// Let up to N run at once
    ///
    /// Every host may then run the job, even under cron. Add --schedule or --id to have each firing or
    /// id run once.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SLOTS), conflicts_with_all = ["shared", "shards"], hide_short_help = true)]
    pub slots: Option<u32>,

    /// Run beside other --shared runs, but never beside a run without it
    #[arg(long, conflicts_with = "shards", hide_short_help = true)]
    pub shared: bool,

    /// Split the job into N parts, or into named ones such as eu,us
    ///
    /// The command runs once for each part, or shard, which it reads in CRONLOCK_SHARD. Each host takes
    /// shards until none is left.
    #[arg(long, value_name = "N|NAMES", value_delimiter = ',', value_parser = parse_name, hide_short_help = true)]
    pub shards: Vec<String>,

    /// Run up to P shards at a time on this host
    #[arg(long, value_name = "P", default_value = "1", value_parser = value_parser!(u32).range(1..=MAX_PARALLEL), hide_short_help = true)]
    pub parallel: u32,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Recovery")]
pub struct RecoveryOptions {
    /// Run the job again on another host if its host dies
    ///
    /// The hosts that would have skipped wait until the job has ended. The job must be safe to run
    /// twice. A firing or shard is given up after three deaths.
    #[arg(long, conflicts_with_all = ["lock_only", "slots", "shared"], hide_short_help = true)]
    pub failover: bool,

    /// Keep one copy running in the fleet, and start it again when it exits
    ///
    /// Use it for a queue worker, in a crontab line that fires every minute or in a service. On each
    /// other host one call waits to take over, and further calls skip.
    #[arg(long, hide_short_help = true, conflicts_with_all = [
        "schedule", "id", "max_late", "tick", "force", "after", "hold", "wait", "replace", "overlap", "slots",
        "shared", "shards", "failover", "retries",
    ])]
    pub keep_running: bool,

    /// Run a failed job up to N more times, keeping the lock
    ///
    /// With --failover the lock is given back, so that another host can make the next attempt.
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u32).range(..=MAX_RETRIES), hide_short_help = true)]
    pub retries: u32,

    /// The pause before the first retry, which then doubles
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_span, hide_short_help = true)]
    pub retry_delay: Duration,

    /// Pause the job on all hosts after N failed runs in a row
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub breaker: Option<u32>,

    /// How long a pause by --breaker lasts, before one trial run
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_positive_span, hide_short_help = true)]
    pub breaker_cooldown: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Choosing the host")]
pub struct RoutingOptions {
    /// Start after a random delay of up to this long
    #[arg(long, value_name = "DURATION", value_parser = parse_span, hide_short_help = true)]
    pub jitter: Option<Duration>,

    /// Give this host a head start; repeat it to put several in order
    #[arg(long, value_name = "NODE", value_parser = parse_name, conflicts_with = "rotate", hide_short_help = true)]
    pub prefer: Vec<String>,

    /// Give a head start to the host that ran the job longest ago
    #[arg(long, hide_short_help = true)]
    pub rotate: bool,

    /// The lead of each host over the next, for --prefer and --rotate
    ///
    /// Make it longer than the time between the first host's start and the last one's.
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
    /// It is stored every few seconds while the job runs. The job's output is then a pipe. Anyone who
    /// can read the store can read the output, with any secrets in it.
    #[arg(long, hide_short_help = true)]
    pub capture: bool,

    /// How many runs of this key to keep [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_KEPT_RUNS)), hide_short_help = true)]
    pub keep_runs: Option<u32>,

    /// Count the job as overdue if no host has called it this long after a firing
    ///
    /// By default it is the time between two firings, and at most six minutes.
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, hide_short_help = true)]
    pub grace: Option<Duration>,

    /// Alert only after N failures in a row [default: 1]
    ///
    /// It applies to `watch` and `status --check`. A dead host, an overdue firing and a failed shard are
    /// always reported.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub alert_after: Option<u32>,

    /// Alert when a run takes longer than this, but let it go on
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
    /// Every host must name the same store, as one of local, sqlite:///PATH, redis://, rediss://,
    /// redis+unix://, redis+sentinel://, redis+cluster://, postgres://, mysql://, zk://, etcd://,
    /// etcds://, s3:// and kubernetes://. Give it three or more times for a quorum, in which a job
    /// needs the lock in a majority of the stores.
    #[arg(long, value_name = "URL")]
    pub backend: Vec<String>,

    /// Also lock here, and go on while either store is down
    ///
    /// A job still runs once when one store is down for every host. If two hosts can reach no store in
    /// common, both run it. Only a quorum prevents that.
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub fallback: Vec<String>,

    /// Keep these keys apart from others in the same store
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = parse_namespace, hide_short_help = true)]
    pub namespace: String,

    /// Read the password from the first line of this file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub password_file: Option<PathBuf>,

    /// Give up on a store that has not answered for this long
    ///
    /// Unless you set this, a scheduled run keeps trying until its next firing, for up to ten minutes.
    /// So does a run that is waiting for the lock.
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
