//! When a job needs attention. The key carries it, so that every host judges alike.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alerting {
    /// After this many failures in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert_after: Option<u32>,
    /// When a run is longer than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_after_ms: Option<u64>,
}

impl Alerting {
    /// A scheduled run has the job's settings, so it can also clear them. One by hand may lack them.
    pub fn update(&mut self, asked: Self, is_scheduled: bool) {
        let kept = if is_scheduled { Self::default() } else { *self };
        self.alert_after = asked.alert_after.or(kept.alert_after);
        self.warn_after_ms = asked.warn_after_ms.or(kept.warn_after_ms);
    }
}
