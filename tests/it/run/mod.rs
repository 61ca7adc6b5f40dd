//! `cronlock run`.

mod alerts;
mod claims;
mod cron;
mod descendants;
mod failovers;
mod firings;
mod hostile;
mod lease;
mod load;
mod outages;
mod output;
mod process;
mod recipes;
mod recovery;
mod replicas;
mod settings;
mod sharing;
mod stalls;
mod terminal;

/// In one place, so that they share each server.
mod everywhere {
    use super::claims::*;
    use super::lease::*;
    use super::process::*;
    use super::recovery::*;
    use super::sharing::*;
    use super::terminal::*;

    crate::on_backends!(all:
        of_twenty_contenders_one_runs,
        a_job_of_five_ttls_is_never_joined,
        killing_cronlock_kills_the_job_and_frees_the_key,
        freezing_cronlock_ends_the_job_before_another_starts,
        hosts_clocks_do_not_judge_expiry,
        a_term_handler_runs_to_its_end_under_the_lock,
        arguments_and_streams_pass_unchanged,
        the_job_reads_the_terminal_and_gets_one_ctrl_c,
        a_firing_runs_once_and_an_id_until_it_succeeds,
        waiters_run_in_arrival_order_from_the_queue_and_the_line,
        nine_jobs_on_three_slots_peak_at_three,
        readers_share_and_a_writer_is_not_starved,
        replace_stops_the_holder_first,
        shards_run_once_each_though_a_host_is_killed,
        of_three_standbys_one_reruns,
        retries_hold_and_breaker_act_for_the_fleet,
    );
}

mod over_a_link {
    use super::failovers::*;
    use super::outages::*;

    crate::on_backends!(remote:
        a_silent_link_ends_the_job_before_another_starts,
        outages_under_half_the_ttl_do_not_disturb_the_job,
        a_backend_that_is_down_or_hung_gives_69,
        a_firing_and_a_waiter_sit_out_an_outage_that_fails_a_call_by_hand,
        an_acquire_whose_reply_is_lost_still_runs_once,
    );
}
