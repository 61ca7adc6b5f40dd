//! Searching and splitting text that need not be UTF-8.

pub fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

/// The first field, and the text from the next one on.
pub fn first_field(text: &[u8]) -> (&[u8], &[u8]) {
    let (field, rest) = text.split_at(text.iter().position(is_blank).unwrap_or(text.len()));
    (field, skip_blanks(rest))
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    // Comparing one byte first saves a call at nearly every place.
    part.is_empty() || text.windows(part.len()).any(|window| window[0] == part[0] && window == part)
}

pub fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}
