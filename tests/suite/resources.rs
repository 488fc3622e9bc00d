//! What the runtime takes from its process. The scenarios measure, and fail if it is too much.

use crate::support::{Job, scaled};

fn flood(scenario: &str) {
    let pes = scaled(4, 8);
    assert_eq!(Job::scenario(scenario, pes).run().expect_success(), "within bounds\n".repeat(pes));
}

#[test]
fn a_flood_of_blocking_handlers_stays_in_bounds() {
    flood("flood-blocking");
}

#[test]
fn a_flood_of_awaiting_handlers_stays_in_bounds() {
    flood("flood-awaiting");
}

#[test]
fn a_flood_from_inside_handlers_stays_in_bounds() {
    flood("flood-relayed");
}

#[test]
fn a_flood_down_a_chain_of_handlers_stays_in_bounds() {
    flood("flood-relayed-twice");
}

#[test]
#[ignore = "slow"]
fn a_flood_of_tiny_awaiting_handlers_stays_in_bounds() {
    flood("flood-tiny");
}

#[test]
fn a_flood_of_actors_updates_stays_in_bounds() {
    for scenario in ["flood-actor", "flood-through-actor"] {
        for routing in ["direct", "two-hop"] {
            let job = Job::scenario(scenario, 4).env("LAMELLAR_ROUTING", routing);
            assert_eq!(job.run().expect_success(), "within bounds\n".repeat(4));
        }
    }
}

/// With the least budget, so that the pool of buffers is full after a short warm-up.
fn measure_allocations(scenario: &str) {
    Job::scenario(scenario, 2).env("LAMELLAR_BUFFER_BYTES", "256K").run().expect_success();
}

#[test]
fn the_usual_message_allocates_nothing() {
    measure_allocations("count-allocations");
}

#[test]
fn a_reply_dropped_in_select_leaks_nothing() {
    measure_allocations("drop-replies");
}

#[test]
fn teams_are_freed() {
    measure_allocations("passing-teams");
}

#[test]
fn scratch_memory_does_not_grow_with_the_slice() {
    for rdma in ["on", "off"] {
        Job::scenario("long-collectives", 3).env("LAMELLAR_RDMA", rdma).run().expect_success();
    }
}

#[test]
fn early_sends_do_not_fill_the_receiver() {
    measure_allocations("early-sends");
}

#[test]
fn no_hook_signal_handler_or_pinning_is_imposed() {
    Job::scenario("guest", 2).run().expect_success();
}
