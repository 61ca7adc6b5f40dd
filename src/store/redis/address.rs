//! Where one server listens.

use std::fmt;
use std::path::PathBuf;

use crate::store::url::UrlHost;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeAddress {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl NodeAddress {
    /// An address that the server at this one named. An empty host stands for its own.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.into(), port),
        }
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(name, port) => {
                UrlHost { name: name.clone(), port: None }.with_default_port(*port).fmt(f)
            }
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
