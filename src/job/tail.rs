//! The end of a job's output, which can be read at any time without giving away a secret.

use std::collections::VecDeque;

use crate::lock::Excerpt;
use crate::store::mask::{mask, settled_length};

pub const KEPT_BYTES: usize = 64 << 10;

/// Bytes are masked only when they are asked for, so that a loud job is not slowed.
#[derive(Default)]
pub struct Tail {
    masked: Excerpt,
    /// How many bytes were dropped between `masked` and `raw`.
    dropped: u64,
    raw: VecDeque<u8>,
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.raw.extend(bytes);
        let excess = self.raw.len().saturating_sub(KEPT_BYTES);
        self.raw.drain(..excess);
        self.dropped += excess as u64;
    }

    /// It holds back an end that the next write could make into a secret or a character.
    pub fn so_far(&mut self) -> Excerpt {
        let length = settled_length(self.raw.make_contiguous());
        self.settle(length);
        self.masked.clone()
    }

    pub fn finish(&mut self) -> Excerpt {
        // A password that was rotated may have become known since this was masked.
        self.masked.text = mask(&self.masked.text, false);
        self.settle(self.raw.len());
        self.masked.clone()
    }

    fn settle(&mut self, length: usize) {
        if length == 0 {
            return;
        }
        let was_cut = self.dropped > 0;
        if was_cut {
            self.masked = Excerpt { text: String::new(), skipped: self.masked.end() + self.dropped };
            self.dropped = 0;
        }
        let bytes: Vec<_> = self.raw.drain(..length).collect();
        self.masked.text += &mask(&String::from_utf8_lossy(&bytes), was_cut);
        self.masked.keep_last(KEPT_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::mask::remember;

    #[test]
    fn wherever_writes_are_split_each_excerpt_is_a_start_of_the_masked_whole() {
        ["zq@ß/1", "/1zz7"].into_iter().for_each(remember);
        let output = "é zq@ß/1 zq%40%C3%9F%2f1, zq@ß/1zz7 zq@ß 日本\n".as_bytes();
        let whole = "é *** ***, *** zq@ß 日本\n";
        for size in 1..output.len() {
            let mut tail = Tail::default();
            for write in output.chunks(size) {
                tail.push(write);
                let text = tail.so_far().text;
                assert!(whole.starts_with(&text), "{text}");
            }
            assert_eq!((&*tail.so_far().text, &*tail.finish().text), (whole, whole));
        }
    }

    #[test]
    fn what_is_dropped_is_counted() {
        let mut tail = Tail::default();
        tail.push(b"first\n");
        assert_eq!(tail.so_far().end(), 6);
        tail.push(&vec![b'\n'; KEPT_BYTES + 10]);
        assert_eq!(tail.so_far().skipped, 16);
        tail.push(b"last\n");
        let last = tail.finish();
        assert_eq!((last.skipped, last.text.len()), (21, KEPT_BYTES));
    }
}
