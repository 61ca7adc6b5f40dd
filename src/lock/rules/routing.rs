//! Head starts, which choose the likely winner. Who may run is still decided by the claim.

use std::time::Duration;

use uuid::Uuid;

use crate::lock::model::{Mode, Request, Routing, State, Wait};

/// Hosts far down the order wait no longer than this many steps.
const MAX_ROTATION_STEPS: usize = 5;
const MAX_TURNS: usize = 256;

/// How long this host lets others go first.
pub fn delay(state: &State, request: &Request) -> Duration {
    let Routing { jitter, prefer, rotate, step } = &request.routing;
    let place_in = |nodes: &[String]| nodes.iter().position(|node| *node == request.who.node);
    let steps = if *rotate {
        // A node that has not had a turn goes before all that have.
        place_in(&state.turns).map_or(0, |place| (place + 1).min(MAX_ROTATION_STEPS))
    } else {
        place_in(prefer).unwrap_or(prefer.len())
    };
    step.saturating_mul(steps.try_into().unwrap_or(u32::MAX)).saturating_add(jitter.mul_f64(fastrand::f64()))
}

/// The longest that any host with these settings lets others go first.
pub fn longest_delay(request: &Request) -> Duration {
    let Routing { jitter, prefer, rotate, step } = &request.routing;
    let steps = if *rotate { MAX_ROTATION_STEPS } else { prefer.len() };
    step.saturating_mul(steps.try_into().unwrap_or(u32::MAX)).saturating_add(*jitter)
}

/// Whether another host ran the job after `token`, which only matters where no claim says so.
pub fn was_overtaken(state: &State, request: &Request, run_id: Uuid, token: u64) -> bool {
    let mut runs = state.running().map(|holder| &holder.run).chain(&state.tally.last);
    (request.claim.is_none() && request.mode == Mode::Exclusive && request.wait == Wait::No)
        && runs
            .any(|run| run.token > Some(token) && run.run_id != run_id && run.program == request.who.program)
}

/// Sends the winner to the back. Nodes that let their turn pass are forgotten, so that a retired
/// one delays nobody and one that returns goes first.
pub fn note_turn(state: &mut State, request: &Request) {
    if request.routing.rotate {
        let place = state.turns.iter().position(|node| *node == request.who.node);
        state.turns.drain(..place.map_or(usize::from(state.turns.len() >= MAX_TURNS), |place| place + 1));
        state.turns.push(request.who.node.clone());
    }
}
