//! Keeps the secrets that this process knows out of the output that it stores.
//!
//! The list belongs to the process. Each [`Secret`](super::secret::Secret) joins it when it is
//! made, so none is overlooked, whichever driver or file it came from.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

const STARS: &str = "***";
/// A byte takes this many when it is percent-encoded.
const ENCODED_BYTES: usize = 3;

static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn remember(secret: &str) {
    if !secret.is_empty() {
        KNOWN.lock().unwrap_or_else(PoisonError::into_inner).insert(secret.into());
    }
}

/// `text` with stars for each known secret, plain or percent-encoded. `is_tail` says that its
/// start was cut off, perhaps in the middle of a secret.
pub fn mask(text: &str, is_tail: bool) -> String {
    mask_these(text, is_tail, &KNOWN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// How much of the start of `bytes` is masked the same way whatever follows them. It ends in no
/// character, in no secret, and in nothing that could go on to become either.
pub fn settled_length(bytes: &[u8]) -> usize {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let mut length = bytes.len() - unfinished;
    let secrets = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let longest = secrets.iter().map(|secret| secret.len() * ENCODED_BYTES).max().unwrap_or(0);
    // From the back, as a secret that is held back may overlap an earlier one.
    for start in (0..length).rev() {
        if start + longest < length {
            break;
        }
        let rest = &bytes[start..];
        let goes_past = |secret: &[u8]| {
            may_become(rest, secret)
                || matched_length(rest, secret).is_some_and(|found| start + found > length)
        };
        if secrets.iter().any(|secret| goes_past(secret.as_bytes())) {
            length = start;
        }
    }
    length
}

/// Whether `text` ends in the middle of a spelling of `secret`.
fn may_become(mut text: &[u8], secret: &[u8]) -> bool {
    if text.len() < secret.len() && secret.starts_with(text) {
        return true;
    }
    for wanted in secret {
        match text {
            [] | [b'%'] => return true,
            [b'%', digit] if digit.is_ascii_hexdigit() => return true,
            [_, _, _, rest @ ..] if escaped_byte(text) == Some(*wanted) => text = rest,
            [first, rest @ ..] if first == wanted => text = rest,
            _ => return false,
        }
    }
    false
}

/// How much of the start of `text` is `secret`, plain or encoded, if any is.
fn matched_length(text: &[u8], secret: &[u8]) -> Option<usize> {
    text.starts_with(secret).then_some(secret.len()).max(encoded_length(text, secret))
}

fn mask_these(text: &str, is_tail: bool, secrets: &BTreeSet<String>) -> String {
    let bytes = text.as_bytes();
    let mut hidden = vec![false; bytes.len()];
    for secret in secrets {
        for start in 0..bytes.len() {
            let length = matched_length(&bytes[start..], secret.as_bytes()).unwrap_or(0);
            hidden[start..start + length].fill(true);
        }
        if is_tail {
            // The end of a secret cannot be told from other text, so all that could be one goes.
            let line_end = text.find('\n').filter(|_| !secret.contains('\n')).unwrap_or(bytes.len());
            hidden[..line_end.min(secret.len() * ENCODED_BYTES)].fill(true);
        }
    }
    let (mut masked, mut was_hidden) = (String::new(), false);
    for (at, c) in text.char_indices() {
        match (hidden[at], was_hidden) {
            (false, _) => masked.push(c),
            (true, false) => masked.push_str(STARS),
            (true, true) => {}
        }
        was_hidden = hidden[at];
    }
    masked
}

/// How much of the start of `text` decodes to `secret`, if any does.
fn encoded_length(text: &[u8], secret: &[u8]) -> Option<usize> {
    let mut length = 0;
    for wanted in secret {
        let rest = text.get(length..)?;
        if escaped_byte(rest) == Some(*wanted) {
            length += ENCODED_BYTES;
        } else if rest.first() == Some(wanted) {
            length += 1;
        } else {
            return None;
        }
    }
    Some(length)
}

fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = text else { return None };
    u8::try_from(char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_every_spelling_and_overlapping_secrets() {
        let secrets = ["p@ß/w", "abcd", "cdef", "5%25"].map(String::from).into();
        let text = "p@ß/w p%40%C3%9F%2Fw, p%40ß%2fw; xabcdefx 5%25 5%2525 p@ß";
        assert_eq!(mask_these(text, false, &secrets), "*** ***, ***; x***x *** *** p@ß");
    }

    #[test]
    fn hides_a_secret_wherever_the_tail_cuts_it() {
        let secrets = ["ß@ß".to_owned()].into();
        for whole in ["ß@ß\nnext", "%C3%9F%40%C3%9F\nnext"] {
            for cut in 1..whole.find('\n').unwrap() {
                let tail = String::from_utf8_lossy(&whole.as_bytes()[cut..]);
                assert_eq!(mask_these(&tail, true, &secrets), "***\nnext");
            }
        }
        assert_eq!(mask_these("as it was", true, &BTreeSet::new()), "as it was");
    }
}
