//! From a Redis URL to its store.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::address::NodeAddress;
use super::cluster::RedisCluster;
use super::connection::{Dialer, RedisLogin};
use super::driver::RedisDriver;
use super::nodes::{Nodes, Topology};
use super::sentinel::Sentinels;
use crate::store::Result;
use crate::store::access::{Access, Opener};
use crate::store::blocking::{self, Server};
use crate::store::tls::{self, ClientTls};
use crate::store::url::{Secret, Url};

const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

struct Deployment {
    topology: Arc<Topology>,
    dialer: Dialer,
    namespace: String,
}

pub fn opener(mut url: Url, access: &Access) -> anyhow::Result<Opener> {
    let (protocol, kind) = url.scheme.split_once('+').unwrap_or((&url.scheme, ""));
    let (encrypted, kind) = (protocol == "rediss", kind.to_owned());
    super::options::translate(&mut url)?;
    let tls = tls::take_settings(&mut url, encrypted)?.map(ClientTls::load).transpose()?;
    let path = url.path.trim_matches('/').to_owned();
    let (topology, db_in_path) = match &*kind {
        "unix" => {
            ensure!(
                url.hosts.is_empty() && !path.is_empty(),
                "give the socket's absolute path, as in redis+unix:///run/redis/redis.sock"
            );
            ensure!(tls.is_none(), "a Unix socket has no TLS; remove sslmode");
            (Topology::Single(RedisCluster::new(vec![NodeAddress::Unix(url.path.clone().into())])), "")
        }
        "sentinel" => {
            let (master, db) = path.split_once('/').unwrap_or((&path, ""));
            ensure!(!master.is_empty(), "name the master, as in redis+sentinel://HOST1,HOST2/MASTER");
            let dialer = Dialer { login: sentinel_login(&mut url)?, db: 0, tls: tls.clone() };
            let addresses = addresses(&url, SENTINEL_PORT)?;
            (Topology::Sentinel(Sentinels { addresses, master: master.into(), dialer }), db)
        }
        "cluster" => (Topology::Cluster(RedisCluster::new(addresses(&url, PORT)?)), &*path),
        _ => match <[_; 1]>::try_from(addresses(&url, PORT)?) {
            Ok([address]) => (Topology::Single(RedisCluster::new(vec![address])), &*path),
            Err(_) => bail!(
                "a {}:// URL has one host; for more, use redis+sentinel://, redis+cluster:// or a quorum",
                url.scheme
            ),
        },
    };
    let db = database(db_in_path, url.take("db"))?;
    ensure!(db == 0 || kind != "cluster", "a Redis cluster has only database 0; use --namespace instead");
    url.refuse_other_options()?;
    let dialer = Dialer { login: RedisLogin { user: url.user, password: url.password }, db, tls };
    let namespace = access.namespace.clone();
    Ok(blocking::opener(Deployment { topology: Arc::new(topology), dialer, namespace }, access))
}

fn addresses(url: &Url, default_port: u16) -> anyhow::Result<Vec<NodeAddress>> {
    ensure!(url.has_network_hosts(), "the URL lacks a host, as in {}://HOST:{default_port}", url.scheme);
    Ok(url
        .hosts
        .iter()
        .map(|host| NodeAddress::Tcp(host.name.clone(), host.port.unwrap_or(default_port)))
        .collect())
}

fn database(in_path: &str, option: Option<String>) -> anyhow::Result<u32> {
    ensure!(in_path.is_empty() || option.is_none(), "give the database once: as /N or as ?db=N");
    match option.as_deref().or(Some(in_path).filter(|text| !text.is_empty())) {
        Some(number) => number.parse().ok().context("a Redis database is a number, as in redis://HOST/0"),
        None => Ok(0),
    }
}

fn sentinel_login(url: &mut Url) -> anyhow::Result<RedisLogin> {
    let from_file = url.take("sentinel_password_file").map(|path| Secret::read(path.as_ref())).transpose()?;
    let password = url.take("sentinel_password").map(Secret::new).or(from_file);
    Ok(RedisLogin { user: url.take("sentinel_user"), password })
}

impl Server for Deployment {
    type Driver = RedisDriver;

    const LISTENS: bool = true;

    fn connect(&self, attempt: usize) -> Result<RedisDriver> {
        Ok(RedisDriver::new(Nodes::connect(&self.topology, &self.dialer, attempt)?, &self.namespace))
    }
}
