//! Keeping wakers, and waking them outside the lock that guards them.

use std::task::Waker;

/// Wakers that are woken on drop. Declare it before the lock's guard, so that they are woken after
/// the lock is released. The first waker needs no allocation.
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
                for waker in self.rest.drain(..) {
                    waker.wake();
                }
            }
        }
    }
}

/// Makes `slot` wake the same task as `waker`.
#[inline]
pub(crate) fn register_waker(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(known) => known.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}

/// Tasks that wait for the same event.
#[derive(Default)]
pub(crate) struct WaitList(Vec<Waker>);

impl WaitList {
    pub(crate) fn add(&mut self, waker: &Waker) {
        // A task that is polled repeatedly is among the last few, so only those are checked.
        if !self.0.iter().rev().take(8).any(|known| known.will_wake(waker)) {
            self.0.push(waker.clone());
        }
    }

    pub(crate) fn take(&mut self) -> WakeOnDrop {
        let mut woken = WakeOnDrop::default();
        for waker in self.0.drain(..) {
            woken.add(Some(waker));
        }
        woken
    }
}
