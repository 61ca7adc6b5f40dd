//! The keys that sign requests: from the URL, or from AWS's usual sources.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::anyhow;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_core::time::Timestamp;
use reqsign_core::{ProvideCredential, SigningCredential};

use super::platform::Platform;
use crate::clock::Moment;
use crate::store::conditional::driver::finish;
use crate::store::conditional::http::quote;
use crate::store::url::Secret;
use crate::store::{Fault, Result, mask};

/// While the old keys still work, a source that fails or hangs is asked no more often than this.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(15);
/// Keys that expire sooner might not last the request.
const SHORTEST_USE: Duration = Duration::from_secs(10);

const REMEDY: &str = "cron passes on no variables, so put them in ~/.aws/credentials, give the machine a role, \
                      or name the access key in the URL and its secret in a password file";

pub enum Credentials {
    Given { key_id: String, secret: Secret },
    Chain { profile: Option<String>, latest: Mutex<Option<FetchedKeys>> },
}

pub struct FetchedKeys {
    credential: Credential,
    asked: Moment,
}

impl Credentials {
    pub fn chain(profile: Option<String>) -> Self {
        Self::Chain { profile, latest: Mutex::default() }
    }

    /// Keys that are about to expire are fetched again first.
    pub fn current(&self) -> Result<Credential> {
        let (profile, latest) = match self {
            Self::Given { key_id, secret } => {
                let (access_key_id, secret_access_key) = (key_id.clone(), secret.current());
                return Ok(Credential { access_key_id, secret_access_key, ..Credential::default() });
            }
            Self::Chain { profile, latest } => (profile, latest),
        };
        let mut usable = None;
        if let Some(FetchedKeys { credential, asked }) = &mut *lock(latest)
            && credential.is_valid_at(Timestamp::now() + SHORTEST_USE)
        {
            // To the library, keys stop being valid two minutes before they expire.
            if credential.is_valid() || Moment::now().since(*asked) < ASK_AGAIN_AFTER {
                return Ok(credential.clone());
            }
            (*asked, usable) = (Moment::now(), Some(credential.clone()));
        }
        match fetch(profile.as_deref()) {
            Ok(credential) => {
                *lock(latest) = Some(FetchedKeys { credential: credential.clone(), asked: Moment::now() });
                Ok(credential)
            }
            Err(fault) => usable.ok_or(fault),
        }
    }

    /// The server has turned the keys down. Returns whether their source now has others, as a file
    /// does whose keys were rotated.
    pub fn replace(&self, refused: &Credential) -> bool {
        if let Self::Chain { latest, .. } = self {
            lock(latest).take();
        }
        self.current().is_ok_and(|new| {
            (&new.secret_access_key, &new.session_token)
                != (&refused.secret_access_key, &refused.session_token)
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fetch(profile: Option<&str>) -> Result<Credential> {
    let sources = match profile {
        // Keys in variables are then the job's, and may be of another account.
        Some(name) => DefaultCredentialProvider::builder().with_profile(name).no_env(),
        None => DefaultCredentialProvider::builder(),
    };
    let platform = Platform::default();
    let found = finish(sources.build().provide_credential(&platform.context()))?;
    match (found, platform.first_failure()) {
        (Ok(Some(credential)), _) => {
            mask::remember(&credential.secret_access_key);
            mask::remember(credential.session_token.as_deref().unwrap_or_default());
            Ok(credential)
        }
        (_, Some(Fault::Unreachable(cause))) => {
            Err(Fault::unreachable(format!("cannot get AWS credentials: {cause}")))
        }
        (_, Some(cause)) => {
            Err(Fault::refused(format!("cannot get AWS credentials: {cause}; check the role or profile")))
        }
        (Err(error), None) => Err(Fault::refused(format!(
            "cannot get AWS credentials: {}; check the role or profile",
            quote(&error.to_string())
        ))),
        (Ok(None), None) => Err(Fault::refused(format!("no AWS credentials were found; {REMEDY}"))),
    }
}

/// From `AWS_REGION`, `AWS_DEFAULT_REGION` or the profile. It makes no request.
pub fn configured_region(profile: Option<&str>) -> anyhow::Result<Option<String>> {
    let config = profile.into_iter().fold(SharedConfig::new(), SharedConfig::with_profile);
    let region = finish(config.resolve_region(&Platform::default().context()))?;
    let region =
        region.map_err(|error| anyhow!("cannot read the AWS profile: {error}; mend it, or give `region`"))?;
    Ok(region.filter(|region| !region.is_empty()))
}
