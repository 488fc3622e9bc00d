//! The packets of one call that their actors have yet to confirm.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::IdMap;
use crate::base::lock::Lock;

/// The most for one actor before the sender waits. This bounds its memory even in a handler, where
/// credit does not.
pub(super) const WINDOW: usize = 8;

#[derive(Default)]
pub(super) struct Unconfirmed {
    /// No count is 0.
    by_actor: Lock<IdMap<usize, usize>>,
    /// Whether a count may be over `WINDOW`. It is written only under the lock.
    is_over_window: AtomicBool,
}

impl Unconfirmed {
    pub(super) fn add(&self, actor: usize) {
        let mut by_actor = self.by_actor.lock();
        let count = by_actor.entry(actor).or_default();
        *count += 1;
        self.is_over_window.fetch_or(*count > WINDOW, Relaxed);
    }

    pub(super) fn confirm(&self, actor: usize) {
        let mut by_actor = self.by_actor.lock();
        let count = by_actor.get_mut(&actor).expect("a packet is counted before it is sent");
        *count -= 1;
        if *count == 0 {
            by_actor.remove(&actor);
        }
    }

    #[inline]
    pub(super) fn may_be_over_window(&self) -> bool {
        self.is_over_window.load(Relaxed)
    }

    /// An actor that has more than `limit`, which is at most `WINDOW`.
    pub(super) fn actor_over(&self, limit: usize) -> Option<usize> {
        let by_actor = self.by_actor.lock();
        let actor = by_actor.iter().find(|(_, count)| **count > limit).map(|(&actor, _)| actor);
        self.is_over_window.store(actor.is_some(), Relaxed);
        actor
    }
}
