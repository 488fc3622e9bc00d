//! The simulator, and the runtime's protocols under it. None of this depends on the backend.

mod simulator;
mod sweeps;
#[path = "../../scenarios/workloads.rs"]
mod workloads;

/// `LAMELLAR_TEST_SEEDS` makes the sweeps longer.
fn seeds() -> std::ops::Range<u64> {
    0..crate::support::tries("LAMELLAR_TEST_SEEDS", 12)
}
