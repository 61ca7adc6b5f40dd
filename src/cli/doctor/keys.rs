//! Whether unused keys are piling up.

use std::time::Duration;

use super::check::Check;
use crate::fleet::Fleet;

const LONG_UNUSED: Duration = Duration::from_hours(30 * 24);
/// Fewer than this slow nothing down.
const PILE: usize = 1000;

pub fn examine(fleet: &Fleet) -> Check {
    let (total, unused) = (fleet.outlines.len(), fleet.unused_for(LONG_UNUSED).count());
    let lapsed = fleet.outlines.iter().filter(|job| job.has_lapsed_claims).count();
    let detail = format!("{total} on record, {unused} unused for 30 days, {lapsed} with lapsed claims");
    let forget = "`cronlock forget --idle 30d` removes unused keys, and with --dry-run lists them";
    if unused >= PILE {
        Check::new("keys", detail).needs(forget)
    } else if lapsed >= PILE {
        Check::new("keys", detail)
            .needs(format!("run `cronlock watch` from cron, which prunes claims; {forget}"))
    } else if unused > 0 || total >= PILE {
        Check::new("keys", format!("{detail}; {forget}"))
    } else {
        Check::new("keys", detail)
    }
}
