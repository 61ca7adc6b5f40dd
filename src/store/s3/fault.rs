//! What S3's errors mean.

use serde::Deserialize;
use ureq::http::StatusCode;

use crate::store::Fault;
use crate::store::conditional::http::{HttpReply, quote};

const WRONG_KEYS: [&str; 6] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidTokenId",
    "TokenRefreshRequired",
];
const WRONG_REGION: [&str; 5] = [
    "PermanentRedirect",
    "TemporaryRedirect",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
];
/// These pass, although their status says that the request was at fault.
const PASSING: [&str; 4] =
    ["ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "IncompleteBody"];

/// The body of a reply that is an error. It is empty if the server is not S3.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct S3Error {
    pub code: String,
    message: String,
    region: Option<String>,
}

impl S3Error {
    pub fn of(reply: &HttpReply) -> Self {
        quick_xml::de::from_str(&String::from_utf8_lossy(&reply.body)).unwrap_or_default()
    }

    pub fn is_about_keys(&self) -> bool {
        WRONG_KEYS.contains(&self.code.as_str())
    }
}

/// `permission` is what the request needs in an IAM policy.
pub fn fault_of(reply: &HttpReply, permission: &str) -> Fault {
    let error = S3Error::of(reply);
    let (code, status) = (error.code.as_str(), reply.status);
    if reply.is_passing_trouble() || PASSING.contains(&code) {
        return Fault::unreachable(format!("the server answers {status} {}", quote(code)).trim_end());
    }
    let advice = match code {
        "" => return not_s3(status),
        "InvalidAccessKeyId" => "it does not know the access key; check the key, and the endpoint".into(),
        "SignatureDoesNotMatch" => "the secret does not belong to the access key; check the secret".into(),
        _ if error.is_about_keys() => "the session token is wrong or has expired; get new credentials".into(),
        "NoSuchBucket" => "there is no such bucket; create it, or check its name and the endpoint".into(),
        "RequestTimeTooSkewed" => {
            "this host's clock is too far from the server's; set the clock, and run NTP".into()
        }
        "AccessDenied" | "AllAccessDisabled" => format!("allow these credentials {permission}"),
        "NotImplemented" => "it lacks conditional writes; upgrade it, or use another backend".into(),
        _ if WRONG_REGION.contains(&code) => {
            match reply.header("x-amz-bucket-region").or(error.region.as_deref()) {
                Some(region) if !region.is_empty() => {
                    format!("the bucket is in another region; give the URL region={}", quote(region))
                }
                _ => format!("{}; give the URL the bucket's `region`", quote(&error.message)),
            }
        }
        _ if status == StatusCode::FORBIDDEN => format!("{}; check the credentials", quote(&error.message)),
        _ => format!("{}; check the URL and the bucket's settings", quote(&error.message)),
    };
    Fault::refused(format!("the server answers {}: {advice}", quote(code)))
}

pub fn not_s3(status: StatusCode) -> Fault {
    Fault::refused(format!(
        "the server answers {status}, and not as S3 does; check the endpoint's scheme and port"
    ))
}
