//! Real servers on loopback, each in a temporary folder.

pub mod etcd;
pub mod kubernetes;
mod member;
pub mod mysql;
pub mod postgres;
pub mod redis;
pub mod s3;
pub mod zookeeper;

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub use self::member::Member;
use crate::support::process::folder;
use crate::support::relay::Relay;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A running backend. Tests share one, each in a namespace of its own, and must not harm it.
pub struct Backend {
    /// One URL, or those of a quorum.
    pub urls: Vec<String>,
    /// Every port that cronlock may connect to.
    pub ports: Vec<u16>,
    /// For a server that speaks only TLS: a URL and its port, by way of a proxy that a relay can listen in on.
    pub in_clear: Option<(String, u16)>,
    _running: Box<dyn Any + Send + Sync>,
}

impl Backend {
    pub fn new(url: String, ports: Vec<u16>, running: impl Any + Send + Sync) -> Self {
        Self { urls: vec![url], ports, in_clear: None, _running: Box::new(running) }
    }

    /// A link that the test can break, and the URLs that go through it.
    pub fn relayed(&self) -> (Relay, Vec<String>) {
        if let Some((url, port)) = &self.in_clear {
            let relay = Relay::to(&[*port]);
            let urls = vec![relay.reroute(url)];
            return (relay, urls);
        }
        let relay = Relay::to(&self.ports);
        let urls = self.urls.iter().map(|url| relay.reroute(url)).collect();
        (relay, urls)
    }
}

/// Keeps a backend running for as long as any test uses it.
pub struct Pool(Mutex<Weak<Backend>>);

impl Pool {
    pub const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    pub fn get(&self, start: fn() -> Backend) -> Arc<Backend> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let backend = shared.upgrade().unwrap_or_else(|| Arc::new(start()));
        *shared = Arc::downgrade(&backend);
        backend
    }
}

/// Setting up a server takes all of a processor. Several at once would starve the tests that hold
/// a short lease.
fn turn_to_start() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A program that Debian lacks, from where `tests/install-conda.sh` put it, or else on the PATH.
pub fn conda_program(name: &str) -> std::process::Command {
    let folder = std::env::var_os("CRONLOCK_CONDA").map(|root| std::path::Path::new(&root).join("bin"));
    std::process::Command::new(folder.unwrap_or_default().join(name))
}

pub fn sqlite() -> Backend {
    let folder = folder();
    Backend::new(format!("sqlite://{}/locks.db", folder.path().display()), Vec::new(), folder)
}

/// Three kinds, so that the members differ in speed and in how they keep leases.
pub fn quorum() -> Backend {
    let members = std::thread::scope(|scope| {
        [redis::single, postgres::direct, etcd::single]
            .map(|start| scope.spawn(start))
            .map(|started| started.join().unwrap())
    });
    Backend {
        urls: members.iter().flat_map(|member| member.urls.clone()).collect(),
        ports: members.iter().flat_map(|member| member.ports.clone()).collect(),
        in_clear: None,
        _running: Box::new(members),
    }
}

/// Makes a test of each named `fn(&Backend)` on every backend, or on every one that is `remote`.
/// A new backend is one line here.
#[macro_export]
macro_rules! on_backends {
    (all: $($test:ident),* $(,)?) => {
        $crate::on_backends!(@one sqlite, sqlite, cfg(true), $($test)*);
        $crate::on_backends!(remote: $($test),*);
    };
    (remote: $($test:ident),* $(,)?) => {
        $crate::on_backends!(@server redis, redis::single, $($test)*);
        $crate::on_backends!(@server sentinel, redis::sentinel, $($test)*);
        $crate::on_backends!(@server cluster, redis::cluster, $($test)*);
        $crate::on_backends!(@server postgres, postgres::direct, $($test)*);
        $crate::on_backends!(@server pgbouncer, postgres::pooled, $($test)*);
        $crate::on_backends!(@server mysql, mysql::single, $($test)*);
        $crate::on_backends!(@server zookeeper, zookeeper::single, $($test)*);
        $crate::on_backends!(@server etcd, etcd::single, $($test)*);
        $crate::on_backends!(@server minio, s3::single, $($test)*);
        $crate::on_backends!(@server kube_apiserver, kubernetes::single, $($test)*);
        $crate::on_backends!(@server quorum, quorum, $($test)*);
    };
    (@server $name:ident, $($start:ident)::+, $($test:ident)*) => {
        $crate::on_backends!(@one $name, $($start)::+, ignore = "needs a server: see tests/run.sh", $($test)*);
    };
    (@one $name:ident, $($start:ident)::+, $attribute:meta, $($test:ident)*) => {
        mod $name {
            static POOL: $crate::servers::Pool = $crate::servers::Pool::new();
            const START: fn() -> $crate::servers::Backend = $crate::servers::$($start)::+;
            $(
                #[test]
                #[$attribute]
                fn $test() {
                    super::$test(&POOL.get(START));
                }
            )*
        }
    };
}
