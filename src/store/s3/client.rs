//! Signed requests for the objects of one bucket.

use std::fmt::Write;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::SignRequest;
use serde::Deserialize;
use ureq::http::{Method, Request, StatusCode};

use super::credentials::Credentials;
use super::fault::{S3Error, fault_of, not_s3};
use super::platform::Platform;
use crate::store::conditional::driver::finish;
use crate::store::conditional::http::{GIVE_UP_AFTER, HttpClient, HttpReply};
use crate::store::tls::ClientTls;
use crate::store::{Fault, Result};

/// Each that is listed may have to be fetched too, within the time of one call.
const OBJECTS_PER_LIST: usize = 250;

/// What a signature wants escaped.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

/// What all connections to one bucket share.
pub struct BucketAddress {
    /// The URL that objects' names are appended to.
    pub base: String,
    pub region: String,
    pub tls: Option<Arc<ClientTls>>,
    pub credentials: Credentials,
}

#[derive(Clone, Copy)]
pub enum Precondition<'a> {
    Always,
    IfAbsent,
    IfTag(&'a str),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedObject {
    pub key: String,
    pub size: u64,
}

pub struct S3Client {
    pub address: Arc<BucketAddress>,
    http: HttpClient,
}

impl S3Client {
    pub fn new(address: Arc<BucketAddress>) -> Self {
        Self { http: HttpClient::new(address.tls.clone(), GIVE_UP_AFTER), address }
    }

    /// The reply is a success, or says that there is no such object.
    pub fn get(&self, name: &str) -> Result<HttpReply> {
        let reply = self.send(&Method::GET, &path(name), Precondition::Always, &[])?;
        if reply.status == StatusCode::OK || is_absent(&reply) {
            return Ok(reply);
        }
        // Without the second, S3 answers 403 for an object that does not exist.
        Err(fault_of(&reply, "s3:GetObject on the prefix, and s3:ListBucket on the bucket"))
    }

    /// `None` if the precondition is false.
    pub fn put(&mut self, name: &str, precondition: Precondition, body: &[u8]) -> Result<Option<HttpReply>> {
        let reply = self.send(&Method::PUT, &path(name), precondition, body)?;
        // MinIO hangs up after a write that it has turned down, and does not say that it will.
        if reply.status != StatusCode::OK {
            *self = Self::new(self.address.clone());
        }
        match (reply.status, precondition) {
            (StatusCode::OK, _) => Ok(Some(reply)),
            (StatusCode::PRECONDITION_FAILED, Precondition::IfAbsent | Precondition::IfTag(_)) => Ok(None),
            (_, Precondition::IfTag(_)) if is_absent(&reply) => Ok(None),
            _ => Err(fault_of(&reply, "s3:PutObject on the prefix")),
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let reply = self.send(&Method::DELETE, &path(name), Precondition::Always, &[])?;
        if reply.status.is_success() || is_absent(&reply) {
            return Ok(());
        }
        Err(fault_of(&reply, "s3:DeleteObject on the prefix"))
    }

    /// The objects that lie directly in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<ListedObject>> {
        let (mut objects, mut from) = (Vec::new(), Some(String::new()));
        while let Some(token) = from {
            let (part, next) = self.list_from(folder, &token)?;
            objects.extend(part);
            from = next;
        }
        Ok(objects)
    }

    /// One part of that list, and the token for the next. The first part has an empty token.
    pub fn list_from(&self, folder: &str, token: &str) -> Result<(Vec<ListedObject>, Option<String>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct ListBucketResult {
            #[serde(default)]
            contents: Vec<ListedObject>,
            is_truncated: bool,
            next_continuation_token: Option<String>,
        }
        let mut target = format!(
            "/?list-type=2&delimiter=%2F&max-keys={OBJECTS_PER_LIST}&prefix={}%2F",
            utf8_percent_encode(folder, IN_QUERY)
        );
        if !token.is_empty() {
            target += &format!("&continuation-token={}", utf8_percent_encode(token, IN_QUERY));
        }
        let reply = self.send(&Method::GET, &target, Precondition::Always, &[])?;
        if reply.status != StatusCode::OK {
            return Err(fault_of(&reply, "s3:ListBucket on the bucket"));
        }
        let part: ListBucketResult = quick_xml::de::from_str(&String::from_utf8_lossy(&reply.body))
            .map_err(|_| not_s3(reply.status))?;
        let next = part.next_continuation_token.filter(|token| !token.is_empty());
        Ok((part.contents, part.is_truncated.then(|| next.ok_or_else(|| not_s3(reply.status))).transpose()?))
    }

    fn send(
        &self,
        method: &Method,
        target: &str,
        precondition: Precondition,
        body: &[u8],
    ) -> Result<HttpReply> {
        let credentials = &self.address.credentials;
        let send_with =
            |keys: &Credential| self.http.send(self.signed(method, target, precondition, body, keys)?);
        let keys = credentials.current()?;
        let reply = send_with(&keys)?;
        if reply.status.is_client_error() && S3Error::of(&reply).is_about_keys() && credentials.replace(&keys)
        {
            return send_with(&credentials.current()?);
        }
        Ok(reply)
    }

    fn signed<'a>(
        &self,
        method: &Method,
        target: &str,
        precondition: Precondition,
        body: &'a [u8],
        keys: &Credential,
    ) -> Result<Request<&'a [u8]>> {
        // With the body's digest among what is signed, the server refuses a body that was altered.
        let mut digest = String::new();
        for byte in ring::digest::digest(&ring::digest::SHA256, body).as_ref() {
            let _ = write!(digest, "{byte:02x}");
        }
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{target}", self.address.base))
            .header("x-amz-content-sha256", digest);
        let request = match precondition {
            Precondition::Always => request,
            Precondition::IfAbsent => request.header("if-none-match", "*"),
            Precondition::IfTag(tag) => request.header("if-match", tag),
        };
        let unsignable =
            |cause: String| Fault::refused(format!("cannot sign a request: {cause}; check the credentials"));
        let (mut parts, body) =
            request.body(body).map_err(|error| unsignable(error.to_string()))?.into_parts();
        let (signer, context) =
            (RequestSigner::new("s3", &self.address.region), Platform::default().context());
        finish(signer.sign_request(&context, &mut parts, Some(keys), None))?
            .map_err(|error| unsignable(error.to_string()))?;
        Ok(Request::from_parts(parts, body))
    }
}

fn path(name: &str) -> String {
    format!("/{}", utf8_percent_encode(name, IN_PATH))
}

/// A 404 alone may be about the bucket, or come from a proxy.
fn is_absent(reply: &HttpReply) -> bool {
    reply.status == StatusCode::NOT_FOUND && S3Error::of(reply).code == "NoSuchKey"
}
