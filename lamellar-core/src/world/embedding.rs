//! Joining and leaving a job from an interpreter, whose waits must be open to interruption.

use lamellae::Departure;

pub use super::builder::build_embedded as build;
pub use super::process::exit::fail_at_exit;
use super::{World, leaving};
use crate::Result;

/// As [`World::shutdown`], to be called once. If the future is dropped, only [`abandon`] may follow.
pub async fn shut_down(world: &World) -> Result<()> {
    leaving::shut_down(world, &|_| {}).await
}

/// Leaves at once, as a PE whose `main` panics does. `reason` follows the PE's name in the others' errors.
pub fn abandon(world: &World, reason: String) {
    leaving::leave(&world.membership, &Departure::Failed(reason));
    leaving::print_last_failures(&world.membership, None);
}
