//! The clock that stands in for the real one, on a thread that runs a simulation.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) trait VirtualClock: Any {
    fn now(&self) -> Instant;

    /// The time since the clock started.
    fn elapsed(&self) -> Duration;

    /// Wakes `waker` at `deadline`, and returns the alarm's id. A watchdog's alarm only repeats a
    /// check, so it does not keep a job from counting as deadlocked.
    fn set_alarm(&self, deadline: Instant, waker: &Waker, is_watchdog: bool) -> u64;

    fn cancel_alarm(&self, deadline: Instant, id: u64);
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn VirtualClock>>> = const { RefCell::new(None) };
}

/// Makes `clock` this thread's, until the thread ends.
pub(crate) fn install(clock: Arc<dyn VirtualClock>) {
    CURRENT.set(Some(clock));
}

/// Calls `access` if this thread has a virtual clock.
pub(crate) fn with_current<T>(access: impl FnOnce(&dyn VirtualClock) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow().as_deref().map(access)).ok()?
}
