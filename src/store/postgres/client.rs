//! One connection, whose calls block. Its runtime runs only during a call.

use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, LocalBoxFuture};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, Error};

use super::scram_note::ScramNote;

pub struct Connected {
    pub client: Client,
    /// Passes the client's messages on while it is polled, and ends with the connection.
    pub traffic: LocalBoxFuture<'static, Result<(), Error>>,
    /// After a SCRAM login: the note to put right, and the process that the server said it was.
    pub claim: Option<(ScramNote, i32)>,
}

pub struct PostgresClient {
    /// Absent only while it is dropped.
    client: Option<Client>,
    traffic: Fuse<LocalBoxFuture<'static, Result<(), Error>>>,
    claim: Option<(ScramNote, i32)>,
    runtime: Runtime,
}

impl PostgresClient {
    pub fn new(runtime: Runtime, Connected { client, traffic, claim }: Connected) -> Self {
        Self { client: Some(client), traffic: traffic.fuse(), claim, runtime }
    }

    pub fn call<T>(&mut self, call: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T, Error> {
        let Self { client, traffic, runtime, .. } = self;
        let client = client.as_ref().expect("it is there until the drop");
        let mut cause = None;
        let drive = async {
            cause = traffic.await.err();
            pending().await
        };
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                result = call(client) => result,
                never = drive => never,
            }
        });
        // A call knows only that the connection has closed, and not why.
        result.map_err(|error| cause.filter(|_| error.is_closed()).unwrap_or(error))
    }

    /// Tells which process of the server has run a query. A pooler makes up the one that it names.
    pub fn was_served_by(&mut self, process: i32) {
        if let Some((note, claimed)) = self.claim.take() {
            note.write(claimed == process);
        }
    }
}

impl Drop for PostgresClient {
    /// Says goodbye, as the server would otherwise log an error.
    fn drop(&mut self) {
        self.client = None;
        if !self.traffic.is_terminated() {
            let _ = self.runtime.block_on(&mut self.traffic);
        }
    }
}
