//! Which store a URL names, however it is spelt. No name is looked up, so two names for one
//! machine pass here, and are found out by [`super::twins`].

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::url::{Url, decode};

/// Options that say where the server is, and options that choose among its databases.
const SERVER_OPTIONS: [&str; 11] = [
    "context",
    "endpoint",
    "host",
    "hostaddr",
    "kubeconfig",
    "port",
    "server",
    "service",
    "socket",
    "socketPath",
    "unix_socket",
];
const DATABASE_OPTIONS: [&str; 8] =
    ["currentSchema", "db", "database", "defaultDatabase", "dbname", "options", "schema", "user"];

#[derive(Debug)]
pub struct StoreIdentity {
    /// The backend, as the plainest of its schemes.
    pub kind: String,
    /// Each way to reach it.
    servers: BTreeSet<String>,
    /// Empty for the one that a URL gets when it names none.
    pub database: String,
}

impl StoreIdentity {
    /// A text that is no URL, such as `local`, is only the same as itself.
    pub fn of(text: &str) -> Self {
        let file = text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"));
        let place = match (file, Url::split(text)) {
            (Some((_, path)), _) => resolve(decode(path).unwrap_or_default().as_ref()).display().to_string(),
            (None, Ok(url)) => return Self::of_url(url),
            (None, Err(_)) => text.into(),
        };
        Self { kind: "sqlite".into(), servers: [place].into(), database: String::new() }
    }

    fn of_url(mut url: Url) -> Self {
        let (kind, port) = match url.scheme.as_str() {
            "redis+sentinel" | "rediss+sentinel" => ("redis", 26379),
            scheme if scheme.starts_with("redis") => ("redis", 6379),
            "postgres" | "postgresql" => ("postgres", 5432),
            "mysql" | "mariadb" => ("mysql", 3306),
            "etcd" | "etcds" => ("etcd", 2379),
            "zk" | "zks" => ("zk", 2181),
            other => (other, 0),
        };
        let kind = kind.to_owned();
        let mut path = url.path.trim_matches('/').to_owned();
        let mut place = SERVER_OPTIONS.map(|name| url.take(name).unwrap_or_default()).join("&");
        if url.scheme == "redis+unix" {
            place = resolve(url.path.as_ref()).display().to_string();
            path.clear();
        }
        let mut servers = BTreeSet::new();
        for host in &url.hosts {
            servers.insert(format!("{} {} {place}", plain_name(&host.name), host.port.unwrap_or(port)));
        }
        if servers.is_empty() {
            servers.insert(place);
        }

        let mut parts = vec![path];
        parts.extend(DATABASE_OPTIONS.iter().filter_map(|name| url.take(name)));
        match kind.as_str() {
            "redis" => {
                parts = parts.join("/").split('/').filter(|part| *part != "0").map(String::from).collect()
            }
            "etcd" | "s3" | "zk" => parts.retain(|part| part != "cronlock"),
            // A shared pooler chooses the server by the user's name.
            "postgres" | "mysql" => parts.extend(url.user),
            _ => {}
        }
        parts.retain(|part| !part.is_empty());
        Self { kind, servers, database: parts.join("/") }
    }

    /// Whether all that is sent to this store goes to servers that `other` names too.
    pub fn is_within(&self, other: &Self) -> bool {
        self.kind == other.kind && self.servers.is_subset(&other.servers)
    }

    pub fn is_same_store(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.database == other.database
            && !self.servers.is_disjoint(&other.servers)
    }
}

fn plain_name(name: &str) -> String {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let name = name.parse::<IpAddr>().map_or(name, |address| address.to_canonical().to_string());
    if ["127.0.0.1", "::1"].contains(&&*name) { "localhost".into() } else { name }
}

/// Follows the symbolic links in as much of the path as exists.
fn resolve(path: &Path) -> PathBuf {
    let from_parent = || Some(resolve(path.parent()?).join(path.file_name()?));
    path.canonicalize().ok().or_else(from_parent).unwrap_or_else(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        StoreIdentity::of(a).is_same_store(&StoreIdentity::of(b))
    }

    #[test]
    fn spelling_does_not_make_another_store() {
        for (a, b) in [
            ("redis://localhost", "REDIS://me:pw@127.0.0.1:6379/0"),
            ("redis://A.example./1", "valkeys://a.example?db=1&timeout=5"),
            ("redis+cluster://a,b", "redis://b"),
            ("redis+sentinel://a/main/0", "redis+sentinel://a:26379,b/main"),
            ("postgres://me@[::1]/d", "postgresql://me@localhost:5432/d?sslmode=require"),
            ("mysql://a/d", "mariadb://a:3306/d"),
            ("etcd://a,b", "etcd://b:2379/cronlock/"),
            ("s3://b", "s3://key:secret@b/cronlock?region=eu-west-1"),
        ] {
            assert!(same(a, b), "{a} {b}");
        }
        for (a, b) in [
            ("redis://a", "redis://a/1"),
            ("redis://a", "redis://a:6380"),
            ("redis://127.0.0.1", "redis://127.0.0.2"),
            ("redis+unix:///a", "redis+unix:///b"),
            ("postgres:///d?host=a", "postgres:///d?host=b"),
            ("postgres://one@pooler/d", "postgres://two@pooler/d"),
            ("mysql://localhost/d?unix_socket=/a", "mysql://localhost/d?unix_socket=/b"),
            ("sqlite:///a", "sqlite:///b"),
            ("s3://b?endpoint=https://one", "s3://b?endpoint=https://two"),
            ("kubernetes://jobs?context=one", "kubernetes://jobs?context=two"),
        ] {
            assert!(!same(a, b), "{a} {b}");
        }
    }
}
