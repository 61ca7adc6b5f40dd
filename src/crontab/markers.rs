//! Comments that say something about the lines below them.

/// The comments with which Ansible, Puppet, whenever and the like mark their lines.
#[derive(Default)]
pub struct Markers {
    is_in_block: bool,
    is_below_label: bool,
}

impl Markers {
    pub fn read(&mut self, comment: &[u8]) {
        const LABELS: [&[u8]; 4] = [b"Ansible:", b"Puppet Name:", b"Chef Name:", b"SALT_CRON_IDENTIFIER:"];
        let comment = comment.trim_ascii();
        let has = |word: &[u8]| comment.split(u8::is_ascii_whitespace).any(|other| other == word);
        self.is_below_label = LABELS.iter().any(|label| comment.starts_with(label));
        if has(b"START") || has(b"BEGIN") || comment.starts_with(b"Begin Whenever") {
            self.is_in_block = true;
        } else if has(b"END") || comment.starts_with(b"End Whenever") {
            self.is_in_block = false;
        }
    }

    pub fn cover_job(&mut self) -> bool {
        std::mem::take(&mut self.is_below_label) || self.is_in_block
    }
}
