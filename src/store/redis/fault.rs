//! Which errors are worth another try, and what to do about the others.

use std::error::Error;
use std::io;
use std::sync::Arc;

use redis::{ErrorKind, FromRedisValue, RedisError, ServerError, Value};

use super::address::NodeAddress;
use crate::store::{Fault, Result, tls};

pub const USE_THE_MASTER: &str = "name the master in the URL, or use redis+sentinel://";
const LOG_IN: &str = "check the user and password in the URL or the password file";
const GRANT: &str = "give the user the ACL rules in docs/backends/redis.md";
/// Redis's words, and Upstash's.
const FULL: [&str; 2] = ["max number of clients", "max concurrent connections"];

/// Words of the errors that pass by themselves. Redis 6 wraps a script's errors in text of its
/// own, so the first word is not enough to go by.
const PASSING: [&str; 20] = [
    "LOADING",
    "BUSY",
    "TRYAGAIN",
    "NOREPLICAS",
    // A master has become a replica, perhaps in the middle of our call.
    "READONLY",
    "MASTERDOWN",
    "UNBLOCKED",
    "replica instances",
    "slave instances",
    "readonly replica",
    // A cluster is changing.
    "CLUSTERDOWN",
    "cluster is down",
    "non local key",
    // A proxy has lost the server behind it, or holds us back.
    "no upstream host",
    "upstream failure",
    "Connection refused",
    "Connection reset",
    "Connection timed out",
    "THROTTLED",
    "temporarily rate-limited",
];

const REMEDIES: [(&str, &str); 11] = [
    ("WRONGPASS", LOG_IN),
    ("NOAUTH", LOG_IN),
    ("AUTH", LOG_IN),
    ("NOPERM", GRANT),
    ("ACL", GRANT),
    ("user executing the script", GRANT),
    ("OOM", "free some memory, or raise maxmemory"),
    ("WRONGTYPE", "something else wrote under cronlock's names; remove that, or use another --namespace"),
    ("MISCONF", "check the server's disk"),
    ("cluster mode", "a cluster has only database 0, so use --namespace instead"),
    ("DB index", "choose a database that the server has"),
];

/// A reply as the type that it should have.
pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    match reply {
        Value::ServerError(error) => Err(of_reply(&error)),
        reply => T::from_redis_value(reply).map_err(|_| garbled()),
    }
}

/// The reply to a command that cronlock can do without. `None` if the server will not run it.
pub fn parse_if_allowed<T: FromRedisValue>(reply: Value) -> Result<Option<T>> {
    match parse(reply) {
        Err(Fault::Refused(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether the server lacks a command. One that an ACL denies is a mistake to report instead.
pub fn is_unsupported(reply: &Value) -> bool {
    match reply {
        Value::ServerError(error) => error.code() == "ERR" && matches!(of_reply(error), Fault::Refused(_)),
        _ => false,
    }
}

pub fn garbled() -> Fault {
    Fault::refused(
        "the server's reply is not what cronlock stores or Redis sends; \
         check the port, and that nothing else writes to cronlock's keys",
    )
}

pub fn says(reply: &Value, words: &str) -> bool {
    matches!(reply, Value::ServerError(error) if text_of(error).contains(words))
}

pub fn is_farewell(error: &ServerError) -> bool {
    error.code() == "DENIED" || FULL.iter().any(|words| text_of(error).contains(words))
}

pub fn of_reply(error: &ServerError) -> Fault {
    let text = text_of(error);
    if error.code() == "DENIED" {
        return Fault::refused("Redis is in protected mode; give it a password");
    }
    if matches!(error.code(), "MOVED" | "ASK") || PASSING.iter().chain(&FULL).any(|word| text.contains(word))
    {
        return Fault::Unreachable(text);
    }
    let remedy = REMEDIES.iter().find(|(word, _)| text.contains(word)).map(|(_, remedy)| *remedy);
    let remedy = remedy.unwrap_or("check that the URL's scheme and port fit the server, Redis 6 or later");
    Fault::refused(format!("{}; {remedy}", text.trim_end_matches('.')))
}

/// Without the arguments that Redis quotes, since a password may be one, and the script's hash.
fn text_of(error: &ServerError) -> String {
    let detail = error.details().unwrap_or_default();
    let detail = detail.split(", with args").next().unwrap_or_default();
    let end = detail.rfind(" script: ").filter(|_| detail.contains(", on @user_script"));
    format!("{} {}", error.code(), end.and_then(|end| detail.get(..end)).unwrap_or(detail))
}

pub fn of_link(address: &NodeAddress, error: &RedisError) -> Fault {
    // The driver keeps an I/O error behind an `Arc`, whose `source` would skip it.
    let shared = error.source().and_then(|cause| cause.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let io = shared.and_then(|cause| cause.downcast_ref::<io::Error>());
    if let Some(refusal) = io.and_then(|io| tls::refusal(io)) {
        return Fault::refused(format!("{address}: {refusal}"));
    }
    let is_forbidden = io.is_some_and(|io| io.kind() == io::ErrorKind::PermissionDenied);
    match (error.kind(), address) {
        (_, NodeAddress::Unix(_)) if is_forbidden => {
            Fault::refused(format!("{address}: {error}; this user must be able to write to the socket"))
        }
        (ErrorKind::Parse, _) => {
            Fault::refused(format!("{address} does not speak Redis; check the port and the scheme"))
        }
        _ => Fault::unreachable(format!("{address}: {error}")),
    }
}
