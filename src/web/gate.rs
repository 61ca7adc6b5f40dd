//! Who may look, and whose forms are believed.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hyper::StatusCode;
use hyper::header::WWW_AUTHENTICATE;
use ring::hmac;
use uuid::Uuid;

use super::http::{HttpRequest, HttpResponse};
use crate::store::url::Secret;

pub struct Gate {
    /// The names that are answered beside `localhost` and addresses. `None` is any name.
    names: Option<Vec<String>>,
    /// As a keyed hash, which is compared in constant time whatever the lengths.
    password: Option<(hmac::Key, hmac::Tag)>,
    /// Signs the tokens in our forms. It is new at each start.
    form_key: hmac::Key,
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
            let key = random_key();
            let tag = hmac::sign(&key, password.expose().as_bytes());
            (key, tag)
        });
        // On a network we cannot know our names, and a browser gives no other site our password.
        Ok(Self {
            names: (is_loopback || !names.is_empty()).then_some(names),
            password,
            form_key: random_key(),
        })
    }

    pub(super) fn refusal(&self, request: &HttpRequest) -> Option<HttpResponse> {
        if !request.header("host").is_some_and(|host| self.answers_to(host)) {
            let why = "unknown Host; use localhost, or serve with --allow-host NAME";
            Some(HttpResponse::text(StatusCode::FORBIDDEN, why))
        } else if !self.admits(request) {
            let refusal =
                HttpResponse::text(StatusCode::UNAUTHORIZED, "give the password, with any user name");
            Some(refusal.with(WWW_AUTHENTICATE, "Basic realm=\"cronlock\", charset=\"UTF-8\""))
        } else {
            None
        }
    }

    /// A browser adds our password to a form that another site has made. But that site cannot read
    /// our pages, so it cannot know this.
    pub(super) fn form_token(&self, user: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.form_key, user.as_bytes()))
    }

    pub(super) fn is_our_form(&self, request: &HttpRequest, user: &str) -> bool {
        // Browsers say where a request comes from, but only over TLS and to localhost.
        let is_foreign = request.header("sec-fetch-site").is_some_and(|site| site != "same-origin");
        let token = request.field("token").and_then(|token| BASE64_URL_SAFE_NO_PAD.decode(token).ok());
        !is_foreign
            && token.is_some_and(|token| hmac::verify(&self.form_key, user.as_bytes(), &token).is_ok())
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

    fn admits(&self, request: &HttpRequest) -> bool {
        let Some((key, tag)) = &self.password else { return true };
        login(request).is_some_and(|(_, password)| hmac::verify(key, &password, tag.as_ref()).is_ok())
    }
}

/// The name that a visitor gave with the password. Nothing checks it.
pub(super) fn user_name(request: &HttpRequest) -> Option<String> {
    login(request).map(|(user, _)| user)
}

fn login(request: &HttpRequest) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.header("authorization")?.split_once(' ')?;
    let login =
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut parts = login.splitn(2, |byte| *byte == b':');
    Some((String::from_utf8_lossy(parts.next()?).into(), parts.next()?.into()))
}

fn random_key() -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, Uuid::new_v4().as_bytes())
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
