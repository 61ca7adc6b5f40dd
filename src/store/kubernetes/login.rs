//! Where a cluster is, and how we prove to it who we are.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::clock::later;
use crate::store::conditional::helper;
use crate::store::conditional::http::Endpoint;
use crate::store::tls::ClientTls;
use crate::store::url::Secret;
use crate::store::{Fault, Result};

/// A plugin's token is replaced this long before it expires.
const TOKEN_MARGIN: Duration = Duration::from_secs(30);

/// What all connections to one cluster share.
pub struct ApiServer {
    pub endpoint: Endpoint,
    pub tls: Option<Arc<ClientTls>>,
    pub login: ApiLogin,
}

pub enum ApiLogin {
    /// A client certificate does it, or a proxy that logs in for us.
    NoToken,
    Token(Secret),
    Plugin(ExecPlugin),
}

/// A kubeconfig's `exec`, as the managed clusters use.
pub struct ExecPlugin {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub api_version: String,
    /// The last token, and when it expires.
    pub latest: Mutex<Option<(Secret, Timestamp)>>,
}

impl ApiLogin {
    /// A token's file is read each time, as the kubelet replaces a pod's token while it runs.
    pub fn token(&self) -> Result<Option<String>> {
        match self {
            Self::NoToken => Ok(None),
            Self::Token(secret) => Ok(Some(secret.current())),
            Self::Plugin(plugin) => plugin.token().map(Some),
        }
    }

    /// The server has turned our token down.
    pub fn forget_token(&self) {
        if let Self::Plugin(plugin) = self {
            plugin.latest.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }
}

impl ExecPlugin {
    fn token(&self) -> Result<String> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((token, _)) = latest.filter(|(_, expiry)| later(Timestamp::now(), TOKEN_MARGIN) < *expiry)
        {
            return Ok(token.current());
        }
        let failed = |cause: &dyn std::fmt::Display| {
            Fault::refused(format!(
                "the kubeconfig's {} gave no token: {cause}; cron has a short PATH and few variables, \
                 so see that it works with those",
                self.program.display()
            ))
        };
        let request =
            json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .envs(self.variables.clone())
            .env("KUBERNETES_EXEC_INFO", request.to_string());
        let output = helper::output_of(&mut command).map_err(|error| failed(&error))?;
        let answer: Value = serde_json::from_slice(&output).unwrap_or_default();
        let token = answer["status"]["token"].as_str().ok_or_else(|| failed(&"it printed none"))?;
        let expiry = answer["status"]["expirationTimestamp"].as_str().and_then(|time| time.parse().ok());
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((Secret::new(token), expiry.unwrap_or(Timestamp::MAX)));
        Ok(token.into())
    }
}
