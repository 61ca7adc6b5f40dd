//! `cronlock serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args};
use tokio::net::TcpListener;

use crate::backend::Backend;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::cli::output::{line, print};
use crate::config::layer::Source;
use crate::config::options::{BackendArgs, BackendOptions};
use crate::config::settings::Settings;
use crate::config::values::parse_positive_span;
use crate::exit::{Exit, OrExit, Result, Status};
use crate::fleet::shell_word;
use crate::lock::Link;
use crate::store::url::{Secret, redact};
use crate::timing::Timing;
use crate::web::{Dashboard, Gate, Place};

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "serve",
    about: "Serve a dashboard, /api, /metrics and /healthz",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The address and port to listen on. Any but loopback needs --auth-file
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9470")]
    listen: SocketAddr,

    /// Ask visitors for the password on the first line of this file
    ///
    /// It is HTTP Basic authentication with any user name. Put TLS in front of it on a network
    /// that you do not trust.
    #[arg(long, value_name = "FILE")]
    auth_file: Option<PathBuf>,

    /// Let visitors pause, resume and stop jobs, and drain hosts. Needs --auth-file
    ///
    /// Each action is confirmed, and goes on record with the visitor's user name. The dashboard
    /// never starts a command.
    #[arg(long, requires = "auth_file")]
    allow_actions: bool,

    /// Also answer requests for this host name, such as a reverse proxy's
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,

    /// Report the backend as down when it has not answered for this long
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_positive_span)]
    timeout: Duration,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { listen, auth_file, allow_actions, allow_host, timeout, .. } = parse(matches)?;
    let password = auth_file.as_deref().map(Secret::read).transpose().or_exit(Exit::Config)?;
    let gate = Gate::new(listen.ip(), password.as_ref(), allow_host).or_exit(Exit::Usage)?;
    let backend = Backend::from_matches(matches, None)?;
    let settings = Settings::<BackendOptions>::resolve(matches, None)?;
    let place = Place {
        backend: backend.name(),
        flags: flags_to_copy(&settings, matches.get_one::<PathBuf>("config")),
        namespace: settings.options.namespace,
        allows_actions: allow_actions,
    };
    block_on(async {
        let listener = TcpListener::bind(listen).await.map_err(|error| {
            Exit::Config.because(format!("cannot listen on {listen}: {error}; give --listen another address"))
        })?;
        print(line(format!("listening on http://{}/", listener.local_addr().or_exit(Exit::System)?)))?;
        let link = Link::new(
            backend.open(),
            unused_key()?,
            Timing { give_up_after: timeout.min(backend.timing.give_up_after), ..backend.timing },
        );
        match Dashboard::new(gate, place, link).serve(listener).await {}
    })
}

/// The flags with which a command reaches the same keys as we do. What a config file says is left
/// to that file, since it may also hold the login, which no page shows.
fn flags_to_copy(settings: &Settings<BackendOptions>, config: Option<&PathBuf>) -> String {
    let options = &settings.options;
    let mut flags = Vec::from_iter(options.backend.iter().map(|url| ("backend", redact(url))));
    flags.extend(options.fallback.iter().map(|url| ("fallback", redact(url))));
    flags.push(("namespace", options.namespace.clone()));
    let whole = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone()).display().to_string();
    flags.extend(options.password_file.iter().map(|path| ("password-file", whole(path))));
    flags.retain(|(flag, _)| matches!(settings.sources.get(*flag), Some(Source::Flag | Source::Variable(_))));
    flags.extend(config.map(|path| ("config", whole(path))));
    flags.iter().map(|(flag, value)| format!(" --{flag} {}", shell_word(value))).collect()
}
