//! Repeating, ordering and keeping jobs, on one server of each kind.

mod after;
mod by_hand;
mod rerun;
mod retries;
mod under_cron;
mod workers;

mod everywhere {
    use super::after::*;
    use super::by_hand::*;
    use super::retries::*;
    use super::workers::*;

    crate::on_backends!(all:
        a_failed_firing_is_repeated_and_a_past_one_backfilled,
        a_job_waits_for_the_one_before_it_and_is_blocked_by_its_failure,
        a_worker_is_handed_over_at_a_stop_and_at_a_drain,
        a_failed_attempt_goes_to_a_standby,
    );
}
