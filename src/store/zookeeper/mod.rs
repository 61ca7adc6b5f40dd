//! ZooKeeper 3.6 or later. A lease is an ephemeral node, so it lasts as long as its session.

mod client;
mod connection;
mod session;
#[cfg(feature = "zookeeper-tls")]
mod tls;
mod tree;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use zookeeper_client::{Acls, Error};

use self::client::Client;
use self::connection::{Servers, Watch};
use self::session::Session;
use self::tree::Tree;
use super::access::{Access, Opener};
use super::tls::TlsFiles;
use super::url::Url;
use super::{
    Change, Commit, Fault, Finding, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store, Version,
};
use crate::clock::Moment;

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_CHROOT: &str = "/cronlock";
/// The protocol counts milliseconds in 32 bits.
const LONGEST_SESSION: Duration = Duration::from_millis(i32::MAX as u64);
/// A server hangs up without a word on a request over `jute.maxbuffer`, by default 1 MiB.
const MAX_REQUEST_BYTES: usize = 900_000;

pub fn opener(mut url: Url, access: &Access) -> anyhow::Result<Opener> {
    let encrypted = url.scheme == "zks";
    let files = TlsFiles::take_if(&mut url, encrypted)?;
    url.refuse_other_options()?;
    ensure!(
        !url.hosts.is_empty() && url.hosts.iter().all(|host| !host.name.is_empty()),
        "a ZooKeeper URL needs a host, as in zk://HOST:2181"
    );
    let chroot = Some(url.path.trim_end_matches('/')).filter(|path| !path.is_empty());
    let chroot = chroot.unwrap_or(DEFAULT_CHROOT);
    ensure!(
        chroot.split('/').skip(1).all(|name| !["", ".", ".."].contains(&name)),
        "the chroot of a ZooKeeper URL must be a plain path, as in zk://HOST/apps/cronlock"
    );

    let mut connector = zookeeper_client::Client::connector()
        .with_session_timeout(access.timing.lease.ttl.min(LONGEST_SESSION));
    let mut acls = Acls::anyone_all();
    match (&url.user, &url.password) {
        (Some(user), Some(password)) => {
            connector = connector.with_auth("digest", format!("{user}:{}", password.expose()).as_bytes());
            acls = Acls::creator_all();
        }
        (Some(_), None) => bail!("the ZooKeeper user has no password; add one, or use --password-file"),
        // A password from the settings may be meant for another backend.
        (None, password) => ensure!(
            password.is_none() || *password == access.password,
            "a ZooKeeper password needs a user, as in zk://USER:PASSWORD@HOST"
        ),
    }
    #[cfg(not(feature = "zookeeper-tls"))]
    ensure!(files.is_none(), "this build has no zks://; build cronlock with `--features zookeeper-tls`");
    let servers = Arc::new(Servers {
        addresses: url.hosts.iter().map(|host| host.with_default_port(DEFAULT_PORT)).collect(),
        connector,
        #[cfg(feature = "zookeeper-tls")]
        tls: files.as_ref().map(tls::Tls::load).transpose()?,
    });
    let tree = Tree { root: format!("{chroot}/{}", access.namespace), acls };
    let (hedge_after, ttl) = (access.timing.hedge_after, access.timing.lease.ttl);
    Ok(Rc::new(move || {
        let session = Session::new(servers.clone(), hedge_after);
        Box::new(ZooKeeper { session, tree: tree.clone(), ttl })
    }))
}

struct ZooKeeper {
    session: Session,
    tree: Tree,
    ttl: Duration,
}

impl ZooKeeper {
    /// Runs a write that starts or extends a lease, and gives how long the lease lasts from now.
    ///
    /// Only the leader expires sessions. A follower tells it of a client's traffic up to half a
    /// tick later, so never if it is cut off by then, even though the write went through. But a
    /// follower does ask the leader before it accepts a connection, which restarts the timeout.
    async fn leasing<T>(
        &mut self,
        write: impl AsyncFn(&Tree, &Client) -> tree::Result<T>,
    ) -> Result<(T, Duration)> {
        let began = Moment::now();
        self.session.has_leased = true;
        if !self.session.standalone {
            self.session.hang_up_unless_new();
        }
        let work = async |client: &Client| Ok((write(&self.tree, client).await?, client.session_timeout()));
        let (value, timeout) = self.session.call(work).await?;
        let unseen =
            if self.session.standalone { Duration::ZERO } else { began.since(self.session.dialled()) };
        Ok((value, timeout.saturating_sub(unseen)))
    }
}

#[async_trait(?Send)]
impl Store for ZooKeeper {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (clock, snapshot) =
            self.session.call(async |client| self.tree.read(client, key, names).await).await?;
        self.session.standalone = clock.standalone;
        Ok(snapshot)
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let size = change.state.len() + change.put.iter().map(|(_, text)| text.len()).sum::<usize>();
        if size > MAX_REQUEST_BYTES {
            return Err(Fault::refused(format!(
                "ZooKeeper takes {MAX_REQUEST_BYTES} bytes in one write, not {size}; store less with a run"
            )));
        }
        let tries = Cell::new(0);
        let write = async |tree: &Tree, client: &Client| {
            tries.set(tries.get() + 1);
            tree.commit(client, key, version, change).await
        };
        let (version, granted) = if change.started().is_some() {
            self.leasing(write).await.map(|(version, lasts)| (version, Some(lasts)))?
        } else {
            (self.session.call(async |client| write(&self.tree, client).await).await?, None)
        };
        match version {
            Some(version) => Ok(Commit::Done { version, granted }),
            // A repeat may have met its own first try.
            None if tries.get() > 1 => Err(Fault::unreachable("a write was not acknowledged")),
            None => Ok(Commit::Conflict),
        }
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.session.hurry();
        let (ours, lasts) = self.leasing(async |tree, client| tree.owns(client, key, lease.id).await).await?;
        Ok(if ours { Renewal::Kept(lasts) } else { Renewal::Gone })
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.session.call(async |client| self.tree.erase(client, key, version).await).await
    }

    async fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        self.session.call(async |client| self.tree.scan(client).await).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let look = async |client: &Client| Ok((self.tree.clock(client).await?, client.session_timeout()));
        let (clock, granted) = self.session.call(look).await?;
        let mut findings = Vec::new();
        if granted > self.ttl {
            findings.push(Finding {
                problem: format!(
                    "ZooKeeper raises the TTL of {:?} to {granted:?}, so a dead holder blocks its key for longer",
                    self.ttl
                ),
                remedy: "lower minSessionTimeout or tickTime, or raise --ttl".into(),
            });
        }
        if !clock.standalone && self.session.servers() == 1 {
            findings.push(Finding {
                problem: "the URL names one server of an ensemble, so its loss stops running jobs".into(),
                remedy: "list every server, as in zk://HOST1,HOST2,HOST3".into(),
            });
        }
        Ok(findings)
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        self.session.watch(Watch::new(self.tree.lease(key, lease), notifier));
        true
    }

    async fn close(&mut self) {
        self.session.close().await;
    }
}

/// What another connection would not cure.
fn refusal(error: &Error) -> Option<Fault> {
    let text = match error {
        Error::NoAuth => "ZooKeeper denies access; check the user, the password and the ACLs of the chroot",
        Error::AuthFailed => "ZooKeeper refused the login; cronlock needs digest logins, and has no SASL",
        Error::InvalidAcl => "ZooKeeper refused the ACL of a new node; enable digest logins",
        Error::QuotaExceeded => "the ZooKeeper quota of the chroot is exceeded; raise it with setquota",
        Error::Unimplemented => "this ZooKeeper is too old; cronlock needs 3.6 or later",
        Error::NoChildrenForEphemerals => "the ZooKeeper chroot is an ephemeral node; choose another",
        Error::BadArguments(cause) => {
            return Some(Fault::refused(format!("ZooKeeper: {cause}; check the URL's hosts and chroot")));
        }
        _ => return None,
    };
    Some(Fault::refused(text))
}
