//! Who may look.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use uuid::Uuid;

use super::http::{Code, Request, Response};
use crate::store::url::Secret;

pub struct Gate {
    /// The names that are answered beside `localhost` and addresses. `None` is any name.
    names: Option<Vec<String>>,
    /// As a keyed hash, which is compared in constant time whatever the lengths.
    password: Option<(hmac::Key, hmac::Tag)>,
}

impl Gate {
    pub fn new(address: IpAddr, password: Option<&Secret>, names: Vec<String>) -> Result<Self, String> {
        let is_loopback = address.to_canonical().is_loopback();
        if !is_loopback && password.is_none() {
            return Err(format!(
                "other hosts can reach {address}; put a password in a file, and give --auth-file"
            ));
        }
        let password = password.map(|password| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, Uuid::new_v4().as_bytes());
            let tag = hmac::sign(&key, password.expose().as_bytes());
            (key, tag)
        });
        // On a network we cannot know our names, and a browser gives no other site our password.
        Ok(Self { names: (is_loopback || !names.is_empty()).then_some(names), password })
    }

    pub(super) fn refusal(&self, request: &Request) -> Option<Response> {
        if !request.header("host").is_some_and(|host| self.answers_to(host)) {
            Some(Response::text(
                Code::Forbidden,
                "unknown Host; use localhost, or serve with --allow-host NAME",
            ))
        } else if !self.admits(request.header("authorization").unwrap_or_default()) {
            Some(Response::text(Code::Unauthorized, "give the password, with any user name"))
        } else {
            None
        }
    }

    /// Any site can point a name of its own at 127.0.0.1, and so have a visitor's browser read us.
    fn answers_to(&self, host: &str) -> bool {
        let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
        let name = host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name);
        let address =
            name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name).parse::<IpAddr>();
        self.names.as_ref().is_none_or(|names| {
            address.is_ok_and(|address| address.to_canonical().is_loopback() || self.password.is_some())
                || names
                    .iter()
                    .map(String::as_str)
                    .chain(["localhost"])
                    .any(|known| known.eq_ignore_ascii_case(name))
        })
    }

    fn admits(&self, authorization: &str) -> bool {
        let Some((key, tag)) = &self.password else { return true };
        let basic = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let login =
            basic.and_then(|(_, login)| BASE64_STANDARD.decode(login.trim()).ok()).unwrap_or_default();
        let password = login.splitn(2, |byte| *byte == b':').nth(1);
        password.is_some_and(|password| hmac::verify(key, password, tag.as_ref()).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(address: &str, password: Option<&str>, names: &[&str]) -> Result<Gate, String> {
        let names = names.iter().map(|name| name.to_string()).collect();
        Gate::new(address.parse().unwrap(), password.map(Secret::new).as_ref(), names)
    }

    #[test]
    fn only_loopback_may_go_without_a_password() {
        for address in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1"] {
            assert!(gate(address, None, &[]).is_err_and(|why| why.contains("--auth-file")), "{address}");
        }
        for address in ["127.0.0.1", "127.1.2.3", "::1", "::ffff:127.0.0.1"] {
            assert!(gate(address, None, &[]).is_ok(), "{address}");
        }
    }

    #[test]
    fn names_are_checked_on_loopback_and_wherever_some_are_given() {
        let local = gate("127.0.0.1", None, &["jobs.test"]).unwrap();
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:9470", "[::1]", "[::1]:9470", "jobs.test:443"] {
            assert!(local.answers_to(host), "{host}");
        }
        for host in
            ["", "other.test", "localhost.other.test", "127.0.0.1.other.test:80", "localhost:x", "192.0.2.1"]
        {
            assert!(!local.answers_to(host), "{host}");
        }
        assert!(gate("0.0.0.0", Some("p"), &[]).unwrap().answers_to("other.test"));
        let named = gate("0.0.0.0", Some("p"), &["jobs.test"]).unwrap();
        assert!(named.answers_to("192.0.2.1:9470") && !named.answers_to("other.test"));
    }
}
