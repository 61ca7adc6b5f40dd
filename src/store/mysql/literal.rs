//! Values as they stand in a script.

use crate::store::Lease;

/// The bytes of a text. A backslash means different things under different modes and character
/// sets, so a text that has one goes in hexadecimal.
pub fn literal(text: &str) -> String {
    if text.is_empty() || text.bytes().any(|byte| !matches!(byte, b' '..=b'~') || byte == b'\\') {
        format!("x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
    } else {
        format!("_binary'{}'", text.replace('\'', "''"))
    }
}

pub fn literals(texts: &[String]) -> String {
    texts.iter().map(|text| literal(text)).collect::<Vec<_>>().join(", ")
}

/// Unlike NOW, SYSDATE moves on while a statement waits for its row. The time is rounded up to ten
/// microseconds, since an odd one marks a wake.
pub fn expiry(lease: Lease) -> String {
    format!("SYSDATE(5) + INTERVAL {} MICROSECOND", lease.ttl.as_micros().next_multiple_of(10) + 10)
}

/// The first two columns of every table.
#[derive(Clone)]
pub struct RowOwner {
    /// As values to insert.
    pub values: String,
    /// As a condition.
    pub matches: String,
}

impl RowOwner {
    pub fn new(namespace: &str, key: &str) -> Self {
        let (namespace, key) = (literal(namespace), literal(key));
        Self {
            values: format!("{namespace}, {key}"),
            matches: format!("namespace = {namespace} AND lock_key = {key}"),
        }
    }
}
