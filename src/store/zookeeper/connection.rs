//! One connection to one server.
//!
//! The driver reconnects by itself, with pauses that double without limit, and a client that has
//! been dropped still does so and takes the session away from its successor. The only way to stop
//! its task is to stop the runtime under it, so each connection has a small runtime of its own.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zookeeper_client::{Connector, Error, SessionInfo, SessionState};

use super::client::CountingClient;
use super::fault::refusal;
use crate::store::url::Secret;
use crate::store::{Fault, Notifier, panics};

pub struct Ensemble {
    /// Never empty.
    pub addresses: Vec<String>,
    pub connector: Connector,
    pub login: Option<(String, Secret)>,
    #[cfg(feature = "zookeeper-tls")]
    pub tls: Option<crate::store::tls::Reloading<super::tls::Tls>>,
}

pub enum NotConnected {
    /// The server says that the session is over.
    Expired,
    Fault(Fault),
}

impl Ensemble {
    async fn dial(
        &self,
        server: usize,
        session: Option<SessionInfo>,
    ) -> Result<CountingClient, NotConnected> {
        let address = &self.addresses[server % self.addresses.len()];
        let mut connector = self.connector.clone().with_fail_eagerly();
        if let Some((user, password)) = &self.login {
            connector = connector.with_auth("digest", format!("{user}:{}", password.current()).as_bytes());
        }
        if let Some(session) = session {
            connector = connector.with_session(session);
        }
        #[cfg(feature = "zookeeper-tls")]
        if let Some(tls) = self.tls.as_ref().map(|tls| tls.current()) {
            return match connector.with_tls(tls.options.clone()).secure_connect(address).await {
                Ok(client) => Ok(CountingClient::new(client)),
                Err(Error::SessionExpired) => Err(NotConnected::Expired),
                Err(error) => Err(tls.refusal(address).map_or(explain(address, &error), NotConnected::Fault)),
            };
        }
        connector.connect(address).await.map(CountingClient::new).map_err(|error| explain(address, &error))
    }
}

fn explain(address: &str, error: &Error) -> NotConnected {
    if *error == Error::SessionExpired {
        return NotConnected::Expired;
    }
    // The driver keeps the cause to itself.
    NotConnected::Fault(refusal(error).unwrap_or_else(|| {
        Fault::unreachable(format!("ZooKeeper at {address} is down, has no quorum or is full of clients"))
    }))
}

/// Dropping it hangs up, and leaves the session to be resumed or to expire.
pub struct ZkConnection {
    pub client: CountingClient,
    runtime: Handle,
    watcher: Option<JoinHandle<()>>,
    may_end_session: oneshot::Sender<()>,
    _running: oneshot::Sender<()>,
}

impl ZkConnection {
    /// Resumes `session`, or starts a new one. `server` counts round the addresses.
    pub async fn open(
        servers: Arc<Ensemble>,
        server: usize,
        session: Option<SessionInfo>,
    ) -> Result<Self, NotConnected> {
        let stopped = |cause: &dyn std::fmt::Display| {
            NotConnected::Fault(Fault::unreachable(format!("cannot run the ZooKeeper driver: {cause}")))
        };
        let (reply, answer) = oneshot::channel();
        let (running, dropped) = oneshot::channel();
        let (may_end_session, leave_to_end) = oneshot::channel();
        let serve = async move {
            let client = servers.dial(server, session).await;
            // The driver ends the session, and so the lease, once the last client is gone. This one
            // goes only in `close`, or with the runtime, when the driver can no longer act.
            let _last_client = client.as_ref().ok().cloned();
            let _ = reply.send(client.map(|client| (client, Handle::current())));
            if leave_to_end.await.is_err() {
                pending::<()>().await;
            }
        };
        let run = move || {
            panics::mark_driver_thread();
            let runtime = Builder::new_current_thread().build()?;
            runtime.spawn(serve);
            std::io::Result::Ok(runtime.block_on(dropped))
        };
        thread::Builder::new().spawn(run).map_err(|error| stopped(&error))?;
        let (client, runtime) = answer.await.map_err(|error| stopped(&error))??;
        Ok(Self { client, runtime, watcher: None, may_end_session, _running: running })
    }

    pub fn is_up(&self) -> bool {
        self.client.state() == SessionState::SyncConnected
    }

    pub fn watch(&mut self, watch: Arc<NodeWatch>) {
        let task = self.runtime.spawn(watch.listen(self.client.clone()));
        if let Some(earlier) = self.watcher.replace(task) {
            earlier.abort();
        }
    }

    /// Ends the session, which the driver does once the last client is gone.
    pub async fn close(self) {
        self.watcher.iter().for_each(JoinHandle::abort);
        let mut state = self.client.state_watcher();
        drop(self.client);
        let _ = self.may_end_session.send(());
        if state.state() == SessionState::SyncConnected {
            state.changed().await;
        }
    }
}

/// A watch on one node, which moves from connection to connection.
pub struct NodeWatch {
    path: String,
    notifier: Notifier,
    /// The node's last write, or 0 if it was absent. So a planned reconnection wakes nobody.
    seen: AtomicI64,
}

impl NodeWatch {
    pub fn new(path: String, notifier: Notifier) -> Arc<Self> {
        Arc::new(Self { path, notifier, seen: AtomicI64::new(-1) })
    }

    async fn listen(self: Arc<Self>, client: CountingClient) {
        let mut state = client.state_watcher();
        while !state.state().is_terminated() {
            let change = async {
                let Ok((stat, watcher)) = client.check_and_watch_stat(&self.path).await else {
                    return pending().await;
                };
                let written = stat.map_or(0, |stat| stat.mzxid);
                if self.seen.swap(written, Ordering::Relaxed) != written {
                    self.notifier.notify_one();
                }
                watcher.changed().await;
            };
            tokio::select! {
                biased;
                _ = state.changed() => self.notifier.notify_one(),
                () = change => {}
            }
        }
    }
}
