//! The simulator, and the runtime's protocols under it. None of this depends on the backend.

mod simulator;
mod splits;
mod sweeps;
#[path = "../../scenarios/workloads.rs"]
mod workloads;

use std::time::Duration;

use lamellar::{Result, World, sim};

/// `LAMELLAR_TEST_SEEDS` makes the sweeps longer.
fn seeds() -> std::ops::Range<u64> {
    0..crate::support::setting_or("LAMELLAR_TEST_SEEDS", 12)
}

/// From no time at all to a few rounds of work.
fn a_while() -> Duration {
    Duration::from_nanos(sim::random(4_000 << sim::random(11)))
}

/// Ends a PE that may not go on. Shutting down would report its losses, and fail the test.
async fn exit(world: &World) -> Result<()> {
    sim::kill(world.my_pe(), Duration::ZERO);
    std::future::pending().await
}
