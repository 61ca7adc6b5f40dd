//! What the signing library leaves to its caller: files, HTTP, programs and hashes. All of it blocks.

use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result};
use ring::{digest, hmac};
use ureq::http::{Request, Response};

use crate::store::Fault;
use crate::store::conditional::helper;
use crate::store::conditional::http::HttpClient;
use crate::store::tls::{ClientTls, SslMode, TlsFiles};

/// The metadata service is on the machine itself, and off EC2 a request to it is never answered.
const METADATA_LIMIT: Duration = Duration::from_secs(2);
const SERVICE_LIMIT: Duration = Duration::from_secs(5);

/// The library passes over a source that fails, without saying why. So this keeps the first failure.
#[derive(Clone, Debug, Default)]
pub struct Platform(Arc<Mutex<Option<Fault>>>);

impl Platform {
    pub fn context(&self) -> Context {
        Context::new()
            .with_env(OsEnv)
            .with_crypto(self.clone())
            .with_file_read(self.clone())
            .with_http_send(self.clone())
            .with_command_execute(self.clone())
    }

    pub fn first_failure(&self) -> Option<Fault> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note(&self, fault: Fault) -> Error {
        let error = Error::unexpected(fault.to_string());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(fault);
        error
    }
}

impl FileRead for Platform {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| {
            let message = format!("cannot read {path}: {error}");
            if error.kind() != std::io::ErrorKind::NotFound {
                self.note(Fault::refused(&message));
            }
            Error::unexpected(message).with_source(error)
        })
    }
}

impl HttpSend for Platform {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (parts, body) = request.into_parts();
        let server = parts.uri.host().unwrap_or_default().to_owned();
        let is_metadata = parts.uri.path().starts_with("/latest/");
        let tls = (parts.uri.scheme_str() == Some("https"))
            .then(|| ClientTls::load((SslMode::VerifyFull, TlsFiles::default())))
            .transpose()
            .map_err(|error| self.note(Fault::refused(error)))?;
        let client = HttpClient::new(tls, if is_metadata { METADATA_LIMIT } else { SERVICE_LIMIT });
        let reply = match client.send(Request::from_parts(parts, &body[..])) {
            Ok(reply) => reply,
            // Most machines have no such service, so its silence must not pass for an outage.
            Err(fault) if is_metadata => return Err(Error::unexpected(fault.to_string())),
            Err(fault) => return Err(self.note(fault)),
        };
        if !reply.status.is_success() {
            let cause = format!("{server} answers {}", reply.status);
            self.note(if reply.is_passing_trouble() {
                Fault::Unreachable(cause)
            } else {
                Fault::Refused(cause)
            });
        }
        let mut response = Response::new(reply.body.into());
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response)
    }
}

impl CommandExecute for Platform {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let stdout = helper::output_of(Command::new(program).args(args))
            .map_err(|error| self.note(Fault::refused(format!("credential_process failed: {error}"))))?;
        Ok(CommandOutput { status: 0, stdout, stderr: Vec::new() })
    }
}

impl CryptoProvider for Platform {
    /// It names the files of the single sign-on cache.
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}
