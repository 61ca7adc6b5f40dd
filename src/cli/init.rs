//! `cronlock init`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, fs, slice};

use clap::{ArgMatches, Args};
use nix::unistd::geteuid;

use crate::backend::Backend;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::config::file::{SYSTEM_PATH, user_path};
use crate::config::layer::CONFIG_VARIABLE;
use crate::config::options::BackendOptions;
use crate::config::rewrite::ConfigText;
use crate::config::values::{parse_namespace, parse_positive_span};
use crate::exit::{Exit, OrExit, Result, Status};
use crate::files::{FileAccess, create_folder, folder_of, stage};
use crate::lock::Key;
use crate::log::Log;
use crate::store::identity::StoreIdentity;
use crate::store::retry::retry_until;
use crate::store::url::{may_hold_password, redact};
use crate::text::printable;
use crate::users::group_named;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "init",
    about: "Test a store, and write the config file that names it",
    arguments: InitArgs::augment_args,
    main,
};

#[derive(Args, Clone, Debug)]
#[command(after_help = "Example:  cronlock init redis://locks.internal")]
struct InitArgs {
    /// The store's URL, or three or more for a quorum
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,

    /// Change the backend in a config file that exists. Its other settings stay, and FILE.old is a copy
    #[arg(long)]
    force: bool,

    /// Write this file
    ///
    /// Otherwise it is the one in CRONLOCK_CONFIG, else /etc/cronlock/config.toml for root and
    /// ~/.config/cronlock/config.toml for others.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Let this group read the file, and no other user
    #[arg(long, value_name = "NAME", value_parser = parse_group)]
    group: Option<u32>,

    /// Keep these keys apart from others in the same store, such as staging's
    #[arg(long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,

    /// Have the password read from the first line of this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Give up on a store that has not answered for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive_span)]
    connect_timeout: Duration,
}

fn parse_group(name: &str) -> std::result::Result<u32, &'static str> {
    Ok(group_named(name).ok_or("there is no such group; create it first")?.as_raw())
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let mut args = parse::<InitArgs>(matches)?;
    args.password_file = args.password_file.map(path::absolute).transpose().or_exit(Exit::Usage)?;
    let path = args.path()?;
    if !args.force && fs::symlink_metadata(&path).is_ok() {
        return Err(Exit::Config.because(format!("{} exists; edit it, or give --force", path.display())));
    }
    let (mut config, mut warnings) = (ConfigText::new(), Vec::new());
    if path.is_file() {
        match fs::read_to_string(&path).ok().as_deref().and_then(ConfigText::parse) {
            Some(old) => config = old,
            None => warnings.push("the old file is not TOML, so none of its settings were kept".into()),
        }
    }
    warnings.extend(args.merge(&mut config, &path)?);
    let name = args.backend(&args.urls)?.name();
    // Each by itself, as a quorum would hide a member with a mistyped URL.
    for url in &args.urls {
        block_on(try_out(&args.backend(slice::from_ref(url))?))?;
    }
    // Only together do they show that two of them are one store.
    if args.urls.len() > 1 {
        let backend = args.backend(&args.urls)?;
        block_on(async { backend.open().inspect().await.map_err(|fault| backend.error(&fault)) })?;
    }

    let access = args.access(&path, &config);
    write(&path, &config.text(), access, args.force)
        .map_err(|error| Exit::Config.because(format!("cannot write {}: {error}", path.display())))?;
    let done = format!("{name} works; wrote {} with mode {:o}", path.display(), access.mode);
    let _ = writeln!(io::stdout(), "{}", printable(&done));
    warnings.iter().for_each(|warning| warn(warning));
    if args
        .urls
        .iter()
        .map(|url| StoreIdentity::of(url))
        .any(|it| it.kind == "redis" && it.database.is_empty())
    {
        let advice = "a FLUSHDB erases locks, claims and history; if others use this Redis, give cronlock \
                      a database of its own, as in redis://HOST/5";
        let _ = writeln!(io::stdout(), "{advice}");
    }
    let program = env::current_exe().unwrap_or_else(|_| "cronlock".into());
    let offer = "to be told when a job fails or stops, add this line to a crontab on every host";
    let _ = writeln!(io::stdout(), "{offer}: * * * * * {} watch", printable(&program.to_string_lossy()));
    if path != Path::new(SYSTEM_PATH) && Some(&path) != user_path().as_ref() {
        warn(&format!(
            "cron's jobs will read it only if the crontab sets {CONFIG_VARIABLE}={}",
            path.display()
        ));
    } else if path == Path::new(SYSTEM_PATH) && access.mode == FileAccess::PRIVATE.mode {
        warn(
            "it may hold a password, so only root can read it, and other users' runs will exit 78; \
             if they have jobs, put them in a group and repeat this with --force --group NAME",
        );
    }
    Ok(Exit::Success.into())
}

fn warn(message: &str) {
    Log::default().notice("warning", message);
}

impl InitArgs {
    fn path(&self) -> Result<PathBuf> {
        let from_variable =
            || env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let usual = || if geteuid().is_root() { Some(SYSTEM_PATH.into()) } else { user_path() };
        let path = self.config.clone().or_else(from_variable).or_else(usual);
        path::absolute(path.ok_or("this user has no home folder; give --config FILE").or_exit(Exit::Config)?)
            .or_exit(Exit::Usage)
    }

    fn backend(&self, urls: &[String]) -> Result<Backend> {
        Backend::from_flags(&BackendOptions {
            backend: urls.into(),
            fallback: Vec::new(),
            namespace: self.namespace.clone().unwrap_or_else(|| "default".into()),
            password_file: self.password_file.clone(),
            connect_timeout: self.connect_timeout,
            node: None,
        })
    }

    /// Puts our settings into `config`, and takes from it those that we were not given. Returns a
    /// warning for each setting that cannot stay.
    fn merge(&mut self, config: &mut ConfigText, path: &Path) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let identities = |urls: &[String]| urls.iter().map(|url| StoreIdentity::of(url)).collect::<Vec<_>>();
        let (old_stores, new_stores) = (identities(&config.get("backend")), identities(&self.urls));
        config.set("backend", &self.urls);

        if let Some(name) = config.get("namespace").pop().filter(|_| self.namespace.is_none()) {
            let bad = |cause| Exit::Config.because(format!("the namespace in {}: {cause}", path.display()));
            self.namespace = Some(parse_namespace(&name).map_err(bad)?);
        }
        config.set("namespace", self.namespace.as_slice());

        // No server is sent the password of another.
        let is_for_ours = old_stores.is_empty()
            || new_stores.iter().all(|new| old_stores.iter().any(|old| new.is_within(old)));
        match (&self.password_file, config.password_file(path)) {
            (Some(given), _) => {
                let name = given.to_str().ok_or("the password file's name is not UTF-8; rename it");
                config.set("password-file", &[name.or_exit(Exit::Usage)?.into()]);
            }
            (None, kept) if is_for_ours => self.password_file = kept,
            (None, None) => {}
            (None, Some(_)) => {
                config.set("password-file", &[]);
                warnings.push("removed password-file, which was for the old backend".into());
            }
        }

        let mut fallbacks = Vec::new();
        for url in config.get("fallback") {
            let store = StoreIdentity::of(&url);
            let cause = if new_stores.len() > 1 {
                "a quorum has none"
            } else if new_stores.iter().any(|new| new.is_same_store(&store)) {
                "it is the backend now"
            } else if self.has_left(&url) {
                "the namespace has moved away from it"
            } else {
                fallbacks.push(url);
                continue;
            };
            warnings.push(format!("removed the fallback {}, as {cause}", redact(&url)));
        }
        config.set("fallback", &fallbacks);
        Ok(warnings)
    }

    /// Whether that store, or else the new backend, says that the namespace has moved away from it.
    fn has_left(&self, url: &str) -> bool {
        let orders_of = |backend: Result<Backend>| {
            let backend = backend.ok()?;
            let read = async {
                let mut link = backend.link(&Key::orders());
                let orders = link.orders().await;
                link.close().await;
                Ok(orders.ok())
            };
            block_on(read).ok()?
        };
        // Our password is not for that store, so it may turn us away.
        let without_password = Self { password_file: None, ..self.clone() };
        match orders_of(without_password.backend(&[url.into()])) {
            Some(orders) => orders.departure.is_some(),
            None => orders_of(self.backend(&self.urls))
                .and_then(|orders| orders.arrival)
                .is_some_and(|arrival| arrival.store.split(", ").any(|name| name == redact(url))),
        }
    }

    fn access(&self, path: &Path, config: &ConfigText) -> FileAccess {
        let was_public = fs::metadata(path).is_ok_and(|old| old.mode() & 0o004 != 0);
        let may_be_public =
            (was_public || config.is_bare()) && !self.urls.iter().any(|url| may_hold_password(url));
        // The users who could read the old file through its group must not be shut out.
        let old_group =
            fs::metadata(path).ok().filter(|old| old.mode() & 0o044 == 0o040).map(|old| old.gid());
        match self.group.or(old_group) {
            Some(group) => FileAccess { mode: 0o640, owner: None, group: Some(group) },
            None if geteuid().is_root() && may_be_public => FileAccess { mode: 0o644, ..FileAccess::PRIVATE },
            None => FileAccess::PRIVATE,
        }
    }
}

/// Writes a key and removes it, since a login that can only read would pass a mere look.
async fn try_out(backend: &Backend) -> Result<()> {
    let mut link = backend.link(&unused_key()?);
    let trial = async {
        link.pause(&backend.node, None, Some("a trial by cronlock init")).await?;
        link.resume().await?;
        link.forget().await?;
        // Advice is no reason to fail.
        Ok(retry_until(backend.timing.give_up_after, async || link.store.inspect().await)
            .await
            .unwrap_or_default())
    };
    let findings = trial.await;
    link.close().await;
    for finding in findings.map_err(|fault| backend.error(&fault))? {
        warn(&format!("{}: {}; {}", backend.name(), finding.problem, finding.remedy));
    }
    Ok(())
}

fn write(path: &Path, text: &str, access: FileAccess, may_replace: bool) -> io::Result<()> {
    create_folder(folder_of(path), 0o755)?;
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if !may_replace {
        return Ok(stage(&path, text.as_bytes(), access)?.persist_noclobber(&path).map(drop)?);
    }
    match fs::metadata(&path) {
        Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        Ok(_) => drop(
            stage(&path, &fs::read(&path)?, FileAccess::PRIVATE)?
                .persist(path.with_added_extension("old"))?,
        ),
        Err(_) => {}
    }
    Ok(stage(&path, text.as_bytes(), access)?.persist(&path).map(drop)?)
}
