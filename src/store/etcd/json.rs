//! The fields of the gateway's requests and replies.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::store::{Fault, Result};

pub fn one(path: &str) -> Value {
    json!({"key": encode(path)})
}

/// The range of all keys in a folder. `0` follows `/`.
pub fn under(folder: &str) -> Value {
    json!({"key": encode(&format!("{folder}/")), "range_end": encode(&format!("{folder}0"))})
}

pub fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// The gateway leaves out a field that is empty, here and in `list` and `number`.
pub fn decode(field: &Value) -> Result<String> {
    let bytes = BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).map_err(|_| foreign())?;
    String::from_utf8(bytes).map_err(|_| foreign())
}

pub fn list(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(field: &Value) -> i64 {
    field.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub fn seconds(field: &Value) -> Option<Duration> {
    u64::try_from(number(field)).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

pub fn foreign() -> Fault {
    Fault::refused(
        "etcd holds data under the URL's prefix that cronlock did not write; choose another prefix",
    )
}
