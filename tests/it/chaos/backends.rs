//! The backends, set up as their docs ask, and the ways to harm them.

use std::net::IpAddr;

use fastrand::Rng;

use super::network::{alias, machine};
use crate::servers::Member;
use crate::servers::etcd::Cluster;
use crate::servers::kubernetes::Kubernetes;
use crate::servers::mysql::Mysql;
use crate::servers::postgres::Postgres;
use crate::servers::redis::Redis;
use crate::servers::s3::Minio;
use crate::servers::zookeeper::Ensemble;

pub trait Server: Send {
    fn kill(&mut self);
    /// With the data that it had.
    fn restart(&mut self);
    fn freeze(&self);
    fn thaw(&self);
}

macro_rules! servers {
    ($($kind:ty),*) => {$(
        impl Server for $kind {
            fn kill(&mut self) {
                <$kind>::kill(self);
            }

            fn restart(&mut self) {
                <$kind>::restart(self);
            }

            fn freeze(&self) {
                <$kind>::freeze(self);
            }

            fn thaw(&self) {
                <$kind>::thaw(self);
            }
        }
    )*};
}

servers!(Redis, Postgres, Mysql, Member, Minio, Kubernetes);

pub type Placed<'a> = (IpAddr, &'a mut dyn Server);

pub trait Servers: Send {
    /// Whether a failover loses writes if a replica has fallen behind, or if a host cannot reach all
    /// who decide on it. Then servers fail one at a time, and a cut host reaches none of them.
    const IS_ASYNCHRONOUS: bool = false;

    fn urls(&self) -> Vec<String>;

    fn all(&mut self) -> Vec<Placed<'_>>;

    /// The index of a server that decides on writes, if they differ in that.
    fn leader(&self, _rng: &mut Rng) -> Option<usize> {
        None
    }

    /// Fails over as an operator would, with every server up. False if there is no such thing.
    fn hand_over(&self, _rng: &mut Rng) -> bool {
        false
    }

    /// Returns once it can bear another fault.
    fn recover(&self) {}
}

/// Servers that know nothing of each other: one alone, or the members of a quorum.
pub struct Separate(Vec<(String, IpAddr, Box<dyn Server>)>);

impl Separate {
    pub fn one(url: String, address: IpAddr, server: impl Server + 'static) -> Self {
        Self(vec![(url.replace("127.0.0.1", &address.to_string()), address, Box::new(server))])
    }
}

impl Servers for Separate {
    fn urls(&self) -> Vec<String> {
        self.0.iter().map(|(url, ..)| url.clone()).collect()
    }

    fn all(&mut self) -> Vec<Placed<'_>> {
        self.0.iter_mut().map(|(_, address, server)| (*address, &mut **server as _)).collect()
    }
}

pub fn postgres() -> Separate {
    let (address, mut server) = (alias(), Postgres::new());
    server.move_to(address);
    Separate::one(server.url(), address, server)
}

pub fn mysql() -> Separate {
    let (address, mut server) = (alias(), Mysql::new());
    server.options.push(format!("--bind-address={address}"));
    server.restart();
    Separate::one(server.url(), address, server)
}

pub fn s3() -> Separate {
    let address = alias();
    let server = Minio::start_on(address, &[]);
    Separate::one(server.url(), address, server)
}

pub fn kubernetes() -> Separate {
    let address = alias();
    let server = Kubernetes::start_on(address);
    Separate::one(server.url(), address, server)
}

/// Three kinds, so that the members differ in speed and in how they keep leases.
pub fn quorum() -> Separate {
    let address = machine();
    let mut etcd = Cluster::start_on(&[address], &[]);
    let third = Separate::one(etcd.url(), address, etcd.members.remove(0));
    // Its folder must outlast its server, and goes with the namespace.
    std::mem::forget(etcd);
    Separate([super::redis::single(), postgres(), third].into_iter().flat_map(|member| member.0).collect())
}

pub fn etcd() -> Cluster {
    Cluster::start_on(&[machine(), machine(), machine()], &[])
}

pub fn zookeeper() -> Ensemble {
    Ensemble::start_on(&[machine(), machine(), machine()], "forceSync=yes\n")
}

macro_rules! consensus {
    ($($kind:ty),*) => {$(
        impl Servers for $kind {
            fn urls(&self) -> Vec<String> {
                vec![self.url()]
            }

            fn all(&mut self) -> Vec<Placed<'_>> {
                self.members.iter_mut().map(|member| (member.address.ip(), member as _)).collect()
            }

            fn leader(&self, _rng: &mut Rng) -> Option<usize> {
                Some(<$kind>::leader(self))
            }

            fn recover(&self) {
                self.wait_until_ready();
            }
        }
    )*};
}

consensus!(Cluster, Ensemble);
