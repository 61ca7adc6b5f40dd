//! Repeating, ordering and keeping jobs, on one server of each kind.

mod by_hand;
mod rerun;

mod everywhere {
    use super::by_hand::*;

    crate::on_backends!(all:
        a_failed_firing_is_repeated_and_a_past_one_backfilled,
    );
}
