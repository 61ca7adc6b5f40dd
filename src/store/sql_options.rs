//! The options of a URL that PostgreSQL and MySQL share, most of them meant for other clients.
//!
//! A provider's console hands out a URL for Prisma, JDBC, Node or Go. It must work as pasted.

use anyhow::{Result, bail};

use super::tls::SslMode;
use super::url::Url;

/// They tune pools, caches, timeouts and conversions. None chooses a server or adds security.
const MEANINGLESS_HERE: &str = "characterEncoding charset connectTimeout connect_timeout connectionLimit \
    connection_limit loginTimeout max_connection_lifetime max_idle_connection_lifetime pool pool_timeout \
    reconnect socketTimeout socket_timeout statement_cache_size tcpKeepAlive timeout timezone";

/// Each way in which other clients ask for TLS: the option, its value, and the least that it asks.
const TLS_REQUESTS: [(&str, &str, SslMode); 18] = [
    ("ssl", "true", SslMode::Require),
    ("ssl", "1", SslMode::Require),
    ("ssl", "require", SslMode::Require),
    ("ssl", "false", SslMode::Disable),
    ("ssl", r#"{"rejectUnauthorized":true}"#, SslMode::VerifyFull),
    ("ssl", r#"{"rejectUnauthorized":false}"#, SslMode::Require),
    ("sslaccept", "strict", SslMode::VerifyFull),
    ("sslaccept", "accept_invalid_certs", SslMode::Require),
    ("tls", "true", SslMode::VerifyFull),
    ("tls", "skip-verify", SslMode::Require),
    ("tls", "preferred", SslMode::Prefer),
    ("tls", "false", SslMode::Disable),
    ("useSSL", "true", SslMode::Require),
    ("useSSL", "false", SslMode::Disable),
    ("requireSSL", "true", SslMode::Require),
    ("requireSSL", "false", SslMode::Allow),
    ("verifyServerCertificate", "true", SslMode::VerifyFull),
    ("verifyServerCertificate", "false", SslMode::Allow),
];

/// Drops the options that mean nothing on either server, and those named in `more`.
pub fn ignore(url: &mut Url, more: &str) {
    for name in MEANINGLESS_HERE.split(' ').chain(more.split(' ')) {
        url.take(name);
    }
}

/// The strongest mode that the options of other clients ask for.
pub fn take_tls_request(url: &mut Url) -> Result<Option<SslMode>> {
    let mut strongest = None;
    for (name, ..) in TLS_REQUESTS {
        let Some(value) = url.take(name) else { continue };
        let request =
            TLS_REQUESTS.iter().find(|known| known.0 == name && known.1.eq_ignore_ascii_case(&value));
        let Some((.., mode)) = request else {
            bail!("the option `{name}` has a value that cronlock does not know; use sslmode in its place");
        };
        strongest = strongest.max(Some(*mode));
    }
    Ok(strongest)
}

/// `single_writer=true`: the operator's word that every host reaches the same node of a cluster.
pub fn take_single_writer(url: &mut Url) -> Result<bool> {
    match url.take("single_writer").as_deref() {
        Some("true") => Ok(true),
        Some("false") | None => Ok(false),
        Some(_) => bail!("single_writer is true or false"),
    }
}

/// The refusal of a cluster in which two hosts could each win on a node of their own.
pub fn several_writers(kind: &str) -> String {
    format!(
        "the server is one of several writers ({kind}), so two hosts could both get a lock; \
         if every host reaches this same node, add single_writer=true to the URL"
    )
}
