//! Keeps a lease while its row cannot be written, as for the whole of a plain `mysqldump`.
//!
//! Such a backup takes a read lock on every table. The lease's row then runs out, and any host may
//! read that, take the holder for dead, and send a commit that waits for the backup to end. A host
//! that knows only the rows cannot be told otherwise. So the holder *pins* the key: it makes sure
//! that no such commit can land.
//!
//! 1. Every commit writes the key's row first. The pin is a transaction with a shared lock on that
//!    row, which a backup's lock allows. While it lasts, nobody is admitted over us.
//! 2. Every commit deletes the leases that have run out. So if our lease's row is there once we
//!    have the lock, nobody has been admitted over us before.
//! 3. The server keeps a silent session for a TTL, so a pin that has just been confirmed is as good
//!    as a renewal. A holder whose host has died blocks its key no longer than it would otherwise.
//! 4. Once the tables can be written, the lease's row is renewed from a second connection, with the
//!    pin still in place. Every read from then on sees the lease alive.
//! 5. Only then does the pin's transaction give the key a new version, and end. Every commit that
//!    rests on an earlier read, queued or yet to come, is now a conflict.
//!
//! In step 5 we want the row for ourselves while commits wait for it. MySQL lets us go first.
//! MariaDB calls it a deadlock, and rolls back the transaction that has changed fewer rows. That is
//! the commit, which has changed none, as we insert a row beforehand. Between two pins of one key
//! either may lose, which does no harm: both are past step 4, and the winner makes the new version.
//!
//! A pin ends early if its connection is closed, as when the server restarts. It is taken again at
//! once, and step 2 then tells whether that was in time.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::literal::{RowOwner, expiry};
use super::login::MysqlLogin;
use super::session::MysqlSession;
use crate::store::{Fault, Lease, LeaseId, Renewal, Result, Version};

/// No statement of a pin waits for over a second, so a server that takes this long is not there.
const SILENCE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// A pin also holds the named lock of this prefix and its lease's id. That decides nothing, but
/// lets a reader see that the holder is alive.
pub const NAMED_LOCK: &str = "cronlock-";

/// Where a pin sends its answer to one renewal.
type PinReply = Sender<Result<Renewal>>;

/// The pins of one process. Each has a thread, since it must outlast the connections of calls.
pub struct Pins {
    login: Arc<MysqlLogin>,
    usual_ttl: Duration,
    threads: Mutex<HashMap<LeaseId, Sender<PinReply>>>,
}

impl Pins {
    pub fn new(login: Arc<MysqlLogin>, usual_ttl: Duration) -> Self {
        Self { login, usual_ttl, threads: Mutex::default() }
    }

    /// Renews a lease through its pin. `None` if it has none, or none any longer.
    pub fn renew(&self, lease: LeaseId) -> Option<Result<Renewal>> {
        self.ask(lease, None).recv().ok()
    }

    /// The same, but pins the lease if need be.
    pub fn pin(&self, owner: &RowOwner, lease: Lease) -> Result<Renewal> {
        let answer = self.ask(lease.id, Some((owner, lease.ttl))).recv();
        answer.unwrap_or_else(|_| Err(Fault::unreachable("the tables were locked")))
    }

    /// Keeps a lease whose end cannot be written yet, so that its run is not taken for dead.
    pub fn keep_until_ended(&self, owner: &RowOwner, lease: LeaseId) {
        self.ask(lease, Some((owner, self.usual_ttl)));
    }

    fn ask(&self, id: LeaseId, start: Option<(&RowOwner, Duration)>) -> Receiver<Result<Renewal>> {
        let (mut reply, answer) = mpsc::channel();
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = threads.get(&id) {
            let Err(unsent) = thread.send(reply) else { return answer };
            reply = unsent.0;
            threads.remove(&id);
        }
        if let Some((owner, ttl)) = start {
            let (thread, requests) = mpsc::channel();
            let pin = KeyPin { login: self.login.clone(), owner: owner.clone(), lease: Lease { id, ttl } };
            // If it cannot start, `reply` is dropped and `answer` says so.
            let _ = (thread.send(reply), thread::Builder::new().spawn(move || pin.run(&requests)));
            threads.insert(id, thread);
        }
        answer
    }
}

struct KeyPin {
    login: Arc<MysqlLogin>,
    owner: RowOwner,
    lease: Lease,
}

impl KeyPin {
    /// Returns when the lease is in its row again, is gone, or has not been asked after for a TTL.
    fn run(&self, requests: &Receiver<PinReply>) {
        let (mut session, mut last_answer) = (None, Instant::now());
        // A session that has failed may still have the lock, so it stays until another has it.
        let mut failed = None;
        while last_answer.elapsed() < self.lease.ttl {
            // A renewal counts from when it was asked for, so only a later confirmation answers it.
            let asked: Vec<_> = requests.try_iter().collect();
            let renewal = self.confirm(&mut session);
            for reply in asked {
                last_answer = Instant::now();
                let _ = reply.send(renewal.clone());
            }
            match (renewal, &mut session) {
                (Ok(Renewal::Gone), _) => return,
                (Ok(_), Some(pinned)) => {
                    failed = None;
                    if self.write_back(pinned).is_ok() {
                        return;
                    }
                }
                _ => failed = failed.or(session.take()),
            }
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
    }

    /// Steps 1 to 3. Taking a lock that we have already changes nothing.
    fn confirm(&self, session: &mut Option<MysqlSession>) -> Result<Renewal> {
        let session = match session {
            Some(session) => session,
            None => session.insert(MysqlSession::lasting(self.login.log_in(Some(SILENCE))?, self.lease.ttl)),
        };
        let (ours, id) = (&self.owner.matches, self.lease.id);
        let mut output = session.run(&format!(
            "DO GET_LOCK('{NAMED_LOCK}{id}', 0);
             SELECT 1 FROM cronlock_keys WHERE {ours} LOCK IN SHARE MODE;
             SELECT 1 FROM cronlock_leases WHERE {ours} AND id = '{id}'"
        ))?;
        let (lease, key) = (output.pop_rows(), output.pop_rows());
        Ok(if key.is_empty() || lease.is_empty() { Renewal::Gone } else { Renewal::Kept(self.lease.ttl) })
    }

    /// Steps 4 and 5. It fails after a second while the tables are locked.
    fn write_back(&self, pinned: &mut MysqlSession) -> Result<()> {
        let RowOwner { matches: ours, values } = &self.owner;
        // The update changes nothing, but waits for the table, and then keeps the next backup
        // waiting for us. The new row has run out already, so the next commit deletes it.
        pinned.run(&format!(
            "UPDATE cronlock_keys SET version = version WHERE FALSE;
             INSERT INTO cronlock_leases (namespace, lock_key, id, expiry) VALUES ({values}, '{}', '2000-01-01')",
            Uuid::new_v4()
        ))?;
        MysqlSession::brief(self.login.log_in(Some(SILENCE))?).run(&format!(
            "UPDATE cronlock_leases SET expiry = {} WHERE {ours} AND id = '{}'",
            expiry(self.lease),
            self.lease.id
        ))?;
        pinned.run(&format!(
            "UPDATE cronlock_keys SET version = {} WHERE {ours}; COMMIT",
            Version::random().0
        ))?;
        Ok(())
    }
}
