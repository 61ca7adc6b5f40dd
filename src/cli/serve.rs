//! `cronlock serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args};
use tokio::net::TcpListener;

use crate::backend::Backend;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::cli::output::{line, print};
use crate::config::options::{BackendArgs, BackendOptions};
use crate::config::settings::Settings;
use crate::config::values::parse_positive_span;
use crate::exit::{Exit, OrExit, Result, Status};
use crate::lock::Link;
use crate::store::url::Secret;
use crate::timing::Timing;
use crate::web::{Dashboard, Gate, Place};

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "serve",
    about: "Serve a read-only dashboard, /metrics and /healthz",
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
    let Arguments { listen, auth_file, allow_host, timeout, .. } = parse(matches)?;
    let password = auth_file.as_deref().map(Secret::read).transpose().or_exit(Exit::Config)?;
    let gate = Gate::new(listen.ip(), password.as_ref(), allow_host).or_exit(Exit::Usage)?;
    let backend = Backend::from_matches(matches, None)?;
    let namespace = Settings::<BackendOptions>::resolve(matches, None)?.options.namespace;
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
        let place = Place { backend: backend.name(), namespace };
        match Dashboard::new(gate, place, link).serve(listener).await {}
    })
}
