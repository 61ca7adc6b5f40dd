//! Short names for long or secret text.

/// 32 hexadecimal digits that stand for `bytes`, alike on every host and in every release.
pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    let number = hash.as_ref().iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte));
    format!("{number:032x}")
}
