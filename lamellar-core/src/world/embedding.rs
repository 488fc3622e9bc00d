//! Joining and leaving a job from an interpreter, whose waits must be open to interruption.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use lamellae::Departure;

pub use super::builder::build_embedded as build;
pub use super::process::exit::fail_at_exit;
use super::{World, leaving};
use crate::Result;

/// Polls a single call once, with no waker. It may look for its message for some microseconds, and costs far
/// less than a `block_on` that ends as soon.
#[inline]
pub fn poll_once<F: Future>(world: &World, future: Pin<&mut F>) -> Poll<F::Output> {
    let thread_pool = world.membership.thread_pool.as_ref().expect("an embedded PE has threads");
    thread_pool.poll_as_caller(|| future.poll(&mut Context::from_waker(Waker::noop())))
}

/// As [`World::shutdown`], to be called once. If the future is dropped, only [`abandon`] may follow.
pub async fn shut_down(world: &World) -> Result<()> {
    leaving::shut_down(world, &|_| {}).await
}

/// Leaves at once, as a PE whose `main` panics does. `reason` follows the PE's name in the others' errors.
pub fn abandon(world: &World, reason: String) {
    leaving::leave(&world.membership, &Departure::Failed(reason));
    leaving::print_last_failures(&world.membership, None);
}
