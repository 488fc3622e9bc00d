//! Keeping wakers, and waking them outside the lock that guards them.

use std::task::Waker;

/// Wakers that are woken when this is dropped. Declare it before the lock's guard, so that it is
/// dropped after. The first needs no allocation.
#[derive(Default)]
pub(crate) struct WakeOnDrop {
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl WakeOnDrop {
    #[inline]
    pub(crate) fn add(&mut self, waker: Option<Waker>) {
        match (&self.first, waker) {
            (_, None) => {}
            (None, waker) => self.first = waker,
            (Some(_), Some(waker)) => self.rest.push(waker),
        }
    }
}

impl Drop for WakeOnDrop {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = self.first.take() {
            first.wake();
            if !self.rest.is_empty() {
                self.rest.drain(..).for_each(Waker::wake);
            }
        }
    }
}

/// Makes `slot` wake the same task as `waker`.
#[inline]
pub(crate) fn remember(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(known) => known.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}
