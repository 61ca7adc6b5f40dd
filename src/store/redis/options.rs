//! The options that other Redis clients take in a URL, so that one which was written for them works here.

use anyhow::{Result, bail};

use crate::store::url::Url;

/// Timeouts, pools, retries and names. cronlock has its own, and none of these adds security.
const IGNORED: &str = "abortConnect allowAdmin client_name clientName conn_max_idle_time conn_max_lifetime \
    connectRetry connectTimeout connect_timeout connectionName decode_responses dial_timeout encoding \
    family health_check_interval keepAlive lazyConnect libraryName libraryVersion max_active_conns \
    max_connections max_idle_conns max_retries max_retry_backoff maxRetriesPerRequest min_idle_conns \
    min_retry_backoff name pool_fifo pool_size pool_timeout protocol read_timeout retry_on_timeout \
    socket_connect_timeout socket_keepalive socket_timeout syncTimeout timeout write_timeout";

const SYNONYMS: [(&str, &str); 6] = [
    ("database", "db"),
    ("defaultDatabase", "db"),
    ("ssl_ca_certs", "sslrootcert"),
    ("ssl_certfile", "sslcert"),
    ("ssl_keyfile", "sslkey"),
    ("username", "user"),
];

/// An option, its values in lower case, and the `sslmode` that they stand for. Of several options
/// the first in this list counts, so that "check nothing" beats "do not check the name".
const SSL_MODES: [(&str, &[&str], Option<&str>); 13] = [
    ("ssl_cert_reqs", &["none", "cert_none"], Some("require")),
    ("ssl_cert_reqs", &["optional", "cert_optional", "required", "cert_required"], None),
    ("skip_verify", &["true", "1"], Some("require")),
    ("skip_verify", &["false", "0"], None),
    ("verifyPeer", &["none"], Some("require")),
    ("verifyPeer", &["ca"], Some("verify-ca")),
    ("verifyPeer", &["full"], None),
    ("ssl_check_hostname", &["false"], Some("verify-ca")),
    ("ssl_check_hostname", &["true"], None),
    ("ssl", &["true", "1"], Some("verify-full")),
    ("ssl", &["false", "0"], Some("disable")),
    ("tls", &["true", "1"], Some("verify-full")),
    ("tls", &["false", "0"], Some("disable")),
];

/// Leaves the URL with our own options, and with those that nobody knows.
pub fn translate(url: &mut Url) -> Result<()> {
    for name in IGNORED.split(' ') {
        url.take(name);
    }
    for (theirs, ours) in SYNONYMS {
        url.rename(theirs, ours);
    }
    if url.user.is_none() {
        url.user = url.take("user");
    }
    for (option, ..) in SSL_MODES {
        let Some(value) = url.take(option).map(|value| value.to_ascii_lowercase()) else { continue };
        match SSL_MODES.iter().find(|(name, values, _)| *name == option && values.contains(&&*value)) {
            Some((.., Some(mode))) => url.set_default("sslmode", mode),
            Some((.., None)) => {}
            None => bail!("`{option}` has a value that cronlock does not know; use sslmode in its place"),
        }
    }
    Ok(())
}
