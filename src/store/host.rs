//! One host in a backend's URL.
//!
//! A name that no server can have is refused here. It would otherwise fail at the lookup, which
//! looks like an outage, and `--on-unavailable run` would run the job unlocked.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, anyhow, ensure};
use percent_encoding::percent_decode_str;

pub(super) const ENCODE_IT: &str = "in a user name or password, write @ / ? # % as %40 %2F %3F %23 %25";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UrlHost {
    /// A name, an address without the brackets of IPv6, or the path of a socket. It is empty in `:6379`.
    pub name: String,
    pub port: Option<u16>,
}

impl UrlHost {
    /// `name:port`, as sockets and URLs want it.
    pub fn with_default_port(&self, port: u16) -> String {
        let (name, port) = (&self.name, self.port.unwrap_or(port));
        if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") }
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !port.contains(']') => (name, Some(port)),
            _ => (text, None),
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        let (name, is_possible) = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => (address, is_ipv6(address)),
            None => (&*name, name.is_empty() || name.starts_with('/') || is_name(&name)),
        };
        ensure!(
            is_possible,
            "a host is not a name, an IPv4 address or an IPv6 address in brackets; a login ends with @, \
             and options start with ?"
        );
        let number = |text: &str| text.parse().ok().filter(|port| *port != 0);
        let bad_port = || anyhow!("a port is not a number from 1 to 65535; {ENCODE_IT}");
        Ok(Self { name: name.into(), port: port.map(|text| number(text).ok_or_else(bad_port)).transpose()? })
    }
}

/// It may end in `%` and the name of an interface.
fn is_ipv6(text: &str) -> bool {
    text.split_once('%').map_or(text, |(address, _)| address).parse::<Ipv6Addr>().is_ok()
}

fn is_name(text: &str) -> bool {
    let labels: Vec<_> = text.strip_suffix('.').unwrap_or(text).split('.').collect();
    if labels.len() > 1 && labels.iter().all(|label| label.chars().all(|c| c.is_ascii_digit())) {
        return text.parse::<Ipv4Addr>().is_ok();
    }
    let is_label = |label: &&str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    text.len() <= 254 && labels.iter().all(is_label)
}
