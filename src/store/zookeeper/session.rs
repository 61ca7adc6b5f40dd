//! A session that outlives its connections.
//!
//! Resuming a session cuts its old connection, so a call cannot be tried on two at once. Instead,
//! while a call has no answer, scouts start sessions of their own. That is a write through the
//! leader. If a scout that left later is back first, the call's connection is dead and not just
//! slow, and the session moves to the scout's server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use zookeeper_client::SessionInfo;

use super::client::{CountingClient, Numbers};
use super::connection::{Ensemble, NodeWatch, NotConnected, ZkConnection};
use super::fault::refusal;
use super::tree::{TreeError, TreeResult};
use crate::clock::Moment;
use crate::store::{Fault, Result, panics};
use crate::timing::LeaseTiming;

const MAX_SCOUTS: usize = 20;
/// How long the first server has to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(200);
/// A connection is new for this fraction of the session timeout.
const NEW_FOR: u32 = 50;

pub struct ZkSession {
    /// The server is known not to be one of an ensemble.
    pub standalone: bool,
    pub has_leased: bool,
    servers: Arc<Ensemble>,
    hedge_after: Duration,
    /// The server to use, counting round the addresses.
    server: usize,
    /// What resumes the session, and its timeout.
    established: Option<(SessionInfo, Duration)>,
    connection: Option<ZkConnection>,
    dialled: Moment,
    watch: Option<Arc<NodeWatch>>,
    /// The next server may have yet to apply one of our writes.
    in_doubt: bool,
    /// Those of the latest connection.
    numbers: Numbers,
    /// The highest number on any earlier connection.
    earlier_numbers: usize,
    /// The numbers up to this were used before the latest doubt, and are not used for writes again.
    spent_numbers: usize,
}

struct Scout {
    server: usize,
    dialled: Moment,
    connection: ZkConnection,
}

enum Setback {
    Overtaken(Box<Scout>),
    Fault(Fault),
}

impl ZkSession {
    pub fn new(servers: Arc<Ensemble>, hedge_after: Duration) -> Self {
        let dialled = Moment::now();
        Self {
            standalone: false,
            has_leased: false,
            in_doubt: false,
            numbers: Numbers::default(),
            earlier_numbers: 0,
            spent_numbers: 0,
            servers,
            hedge_after,
            server: 0,
            established: None,
            connection: None,
            dialled,
            watch: None,
        }
    }

    pub fn servers(&self) -> usize {
        self.servers.addresses.len()
    }

    /// When the latest connection was asked for. The leader has seen the session since.
    pub fn dialled(&self) -> Moment {
        self.dialled
    }

    /// From now on there is a lease to lose.
    pub fn hurry(&mut self) {
        if let Some((_, timeout)) = &self.established {
            self.hedge_after = self.hedge_after.min(LeaseTiming::of(*timeout).hedge_session_after);
        }
    }

    pub fn hang_up_unless_new(&mut self) {
        let age = Moment::now().since(self.dialled);
        self.connection.take_if(|connection| age > connection.client.session_timeout() / NEW_FOR);
    }

    pub fn watch(&mut self, watch: Arc<NodeWatch>) {
        if let Some(connection) = &mut self.connection {
            connection.watch(watch.clone());
        }
        self.watch = Some(watch);
    }

    pub async fn close(&mut self) {
        self.established = None;
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    /// Runs `work`, again on another connection if need be, and in a new session if ours expired.
    pub async fn call<T>(&mut self, work: impl AsyncFn(&CountingClient) -> TreeResult<T>) -> Result<T> {
        let (mut hedge_after, mut failures) = (self.hedge_after, 0);
        loop {
            let setback = match self.attempt(&work, hedge_after).await {
                Ok(value) => return Ok(value),
                Err(setback) => setback,
            };
            match setback {
                Setback::Overtaken(scout) => {
                    self.follow(*scout);
                    // Work of many steps can lose to a scout on a sound connection.
                    hedge_after = hedge_after.saturating_mul(2);
                }
                Setback::Fault(fault @ Fault::Refused(_)) => return Err(fault),
                Setback::Fault(fault) => {
                    self.connection = None;
                    // Unlike a scout's, the next server has not shown that it has caught up.
                    self.in_doubt = true;
                    self.server += 1;
                    failures += 1;
                    if failures > self.servers() {
                        return Err(fault);
                    }
                }
            }
        }
    }

    async fn attempt<T>(
        &mut self,
        work: &impl AsyncFn(&CountingClient) -> TreeResult<T>,
        hedge_after: Duration,
    ) -> std::result::Result<T, Setback> {
        self.connection.take_if(|connection| !connection.is_up());
        loop {
            if let Some(connection) = &self.connection {
                self.in_doubt = true;
                let work = panics::contain_future(work(&connection.client));
                return match self.scouted(work, hedge_after, hedge_after).await?.map_err(Setback::Fault)? {
                    Ok(value) => {
                        self.in_doubt = false;
                        Ok(value)
                    }
                    Err(TreeError::Fault(fault)) => Err(Setback::Fault(fault)),
                    Err(TreeError::Driver(error)) => Err(Setback::Fault(
                        refusal(&error).unwrap_or_else(|| Fault::unreachable(format!("ZooKeeper: {error}"))),
                    )),
                };
            }
            self.leave_earlier_writes();
            let session = self.established.as_ref().map(|(session, _)| session.clone());
            let (dialled, resuming) = (Moment::now(), session.is_some());
            let head_start = if self.servers() > 1 { hedge_after.min(HEAD_START) } else { hedge_after };
            let open = ZkConnection::open(self.servers.clone(), self.server, session);
            match self.scouted(open, head_start, hedge_after).await? {
                Ok(connection) => self.adopt(connection, dialled),
                Err(NotConnected::Expired) if resuming => self.established = None,
                Err(NotConnected::Expired) => {
                    return Err(Setback::Fault(Fault::unreachable("ZooKeeper gave no session")));
                }
                Err(NotConnected::Fault(fault)) => return Err(Setback::Fault(fault)),
            }
        }
    }

    /// Sees to it that no new write is taken for one of them. One server alone keeps them in order.
    fn leave_earlier_writes(&mut self) {
        self.earlier_numbers = self.earlier_numbers.max(self.numbers.used());
        match std::mem::take(&mut self.in_doubt) && !self.standalone {
            true if self.has_leased => self.spent_numbers = self.earlier_numbers,
            true => self.established = None,
            false => {}
        }
    }

    /// Waits for `future`, unless a scout is back first. The first scout to each of the other
    /// servers leaves after `head_start`, and later ones after `hedge_after`.
    async fn scouted<T>(
        &self,
        future: impl Future<Output = T>,
        head_start: Duration,
        hedge_after: Duration,
    ) -> std::result::Result<T, Setback> {
        let scouting = async {
            let (mut scouts, mut sent) = (FuturesUnordered::new(), 0);
            loop {
                sent += 1;
                let pause = sleep(if sent < self.servers() { head_start } else { hedge_after });
                tokio::pin!(pause);
                loop {
                    tokio::select! {
                        () = &mut pause => break,
                        Some(back) = scouts.next() => if let Some(scout) = back {
                            return scout;
                        },
                    }
                }
                if scouts.len() >= MAX_SCOUTS {
                    scouts.clear();
                }
                scouts.push(self.scout(self.server + sent));
            }
        };
        tokio::select! {
            biased;
            value = future => Ok(value),
            scout = scouting => Err(Setback::Overtaken(scout)),
        }
    }

    async fn scout(&self, server: usize) -> Option<Box<Scout>> {
        let dialled = Moment::now();
        let connection = ZkConnection::open(self.servers.clone(), server, None).await.ok()?;
        Some(Box::new(Scout { server, dialled, connection }))
    }

    fn follow(&mut self, scout: Scout) {
        self.connection = None;
        self.server = scout.server;
        match &self.established {
            Some((_, limit)) => drop(tokio::spawn(timeout(*limit, scout.connection.close()))),
            None => self.adopt(scout.connection, scout.dialled),
        }
    }

    fn adopt(&mut self, mut connection: ZkConnection, dialled: Moment) {
        if self.established.is_none() {
            (self.in_doubt, self.earlier_numbers, self.spent_numbers) = (false, 0, 0);
        }
        self.numbers = connection.client.numbers.clone();
        connection.client.pass_over(self.spent_numbers);
        if let Some(watch) = &self.watch {
            connection.watch(watch.clone());
        }
        self.established = Some((connection.client.session().clone(), connection.client.session_timeout()));
        self.connection = Some(connection);
        self.dialled = dialled;
    }
}
