//! The unified diff of two texts whose lines pair up. A general diff would take quadratic time
//! when every line has changed.

const CONTEXT: usize = 3;

pub fn unified(name: &str, old: &[u8], new: &[u8]) -> Vec<u8> {
    let lines = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n');
    let pairs: Vec<(&[u8], &[u8])> = lines(old).zip(lines(new)).collect();
    let changed: Vec<_> = (0..pairs.len()).filter(|place| pairs[*place].0 != pairs[*place].1).collect();
    let mut diff =
        if changed.is_empty() { Vec::new() } else { format!("--- {name}\n+++ {name}\n").into_bytes() };
    for hunk in changed.chunk_by(|one, next| next - one <= 2 * CONTEXT + 1) {
        let (start, end) =
            (hunk[0].saturating_sub(CONTEXT), pairs.len().min(hunk[hunk.len() - 1] + CONTEXT + 1));
        diff.extend(format!("@@ -{0},{1} +{0},{1} @@\n", start + 1, end - start).bytes());
        for (old, new) in &pairs[start..end] {
            let signed: &[_] = if old == new { &[(b' ', old)] } else { &[(b'-', old), (b'+', new)] };
            for (sign, line) in signed {
                diff.push(*sign);
                diff.extend_from_slice(line);
                if !line.ends_with(b"\n") {
                    diff.extend(b"\n\\ No newline at end of file\n");
                }
            }
        }
    }
    diff
}
