//! Which backend a `password-file` setting is for, so that no other server is sent the password.

use std::path::PathBuf;

use super::layer::Layer;
use crate::store::identity::StoreIdentity;
use crate::store::mask;
use crate::store::url::{Secret, Url};

/// The variables from which the usual clients of our backends take a password.
const CLIENT_VARIABLES: [&str; 4] = ["PGPASSWORD", "MYSQL_PWD", "REDISCLI_AUTH", "ETCDCTL_PASSWORD"];
/// A shorter path is a word, and no token.
const SHORTEST_PING_TOKEN: usize = 16;

/// The place in `layers` of the strongest one whose password file is for `url`.
pub fn layer_for(url: &str, layers: &[Layer]) -> Option<usize> {
    let store = StoreIdentity::of(url);
    (0..layers.len()).find(|&place| {
        if !layers[place].words.contains_key("password-file") {
            return false;
        }
        // One that was set with no backend in sight is for that of the nearest stronger layer.
        let mut candidates = (0..=place).rev().map(|first| owners(&layers[first..]));
        let owners = candidates.find(|owners| !owners.is_empty()).unwrap_or_default();
        owners.is_empty() || owners.iter().any(|owner| store.is_within(&StoreIdentity::of(owner)))
    })
}

pub fn file_of(layer: &Layer) -> Option<PathBuf> {
    layer.values("password-file").pop().map(PathBuf::from)
}

/// The URLs that a password in the first of `layers` is for: those named beside it, or else
/// those that would be in force if there were no stronger layer.
fn owners(layers: &[Layer]) -> Vec<String> {
    let names_a_store =
        |layer: &Layer| ["backend", "fallback"].iter().any(|flag| layer.words.contains_key(*flag));
    let layers = if layers.first().is_some_and(names_a_store) { &layers[..1] } else { layers };
    let urls = |flag: &str| -> Vec<String> {
        let values =
            layers.iter().find(|layer| layer.words.contains_key(flag)).map(|layer| layer.values(flag));
        values.unwrap_or_default().iter().map(|url| url.to_string_lossy().into()).collect()
    };
    let (mut owners, mut fallbacks) = (urls("backend"), urls("fallback"));
    if let Some(backend) = owners.first().filter(|url| could_use_password(url)) {
        // It is the backend's, and a server of another kind is unlikely to have the same.
        let kind = StoreIdentity::of(backend).kind;
        fallbacks.retain(|url| StoreIdentity::of(url).kind == kind);
    }
    owners.extend(fallbacks);
    owners
}

fn could_use_password(text: &str) -> bool {
    let Ok(mut url) = Url::split(text) else { return false };
    let kind = StoreIdentity::of(text).kind;
    let has_no_login = kind == "sqlite" || (["etcd", "zk"].contains(&&*kind) && url.user.is_none());
    !has_no_login && url.password.is_none() && url.take("password_file").is_none()
}

/// Makes the secrets in all settings known to [`mask`]. Those that are overridden count too,
/// since the job may still find them in its environment or in the config file.
pub fn remember_secrets(layers: &[Layer]) {
    for layer in layers {
        for text in [layer.values("backend"), layer.values("fallback")].concat() {
            Url::remember_secrets(&text.to_string_lossy());
        }
        if let Some(path) = file_of(layer) {
            Secret::remember_file(&path);
        }
        for text in layer.values("ping") {
            let text = text.to_string_lossy();
            mask::remember(&text);
            let path = text.splitn(4, '/').nth(3).unwrap_or_default().trim_end_matches('/');
            if path.len() >= SHORTEST_PING_TOKEN {
                mask::remember(path);
            }
        }
    }
    for password in CLIENT_VARIABLES.iter().filter_map(|name| std::env::var(name).ok()) {
        mask::remember(&password);
    }
}
