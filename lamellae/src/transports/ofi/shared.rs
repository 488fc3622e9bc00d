//! The lock around the [`EndpointState`], and the wait for its events.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;

use super::endpoint::Readiness;
use super::state::{EndpointState, PendingEvent, SMALLEST_SHARE};
use crate::contract::{Context, Departure, Result};
use crate::membership::StallWatch;
use crate::net::Notifier;
use crate::net::poller::Poller;

const MIN_BACKOFF: Duration = Duration::from_micros(20);
const MAX_BACKOFF: Duration = Duration::from_millis(2);
/// Some providers have work, such as retransmission, that does not wake their descriptor.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A pass may serve only one access of each peer, with no completion, and those left in the socket make no
/// edge. So a sleep on edges follows more passes than a peer has accesses in flight.
const PASSES_PER_EDGE: usize = 2 * SMALLEST_SHARE;

/// The state that the transport, its windows and its connection manager share.
pub(super) struct Shared {
    /// `None` once closed.
    state: Mutex<Option<EndpointState>>,
    descriptor: Option<OwnedFd>,
    /// What to sleep on if `descriptor` is always ready: an edge-triggered set of it alone.
    edges: Option<Poller<u64>>,
    notifier: Notifier,
    is_woken: AtomicBool,
}

impl StallWatch for Shared {
    fn tick(&self) -> Vec<usize> {
        self.with(EndpointState::find_stalls).unwrap_or_default()
    }

    fn note_answer(&self, pe: usize) {
        self.with(|state| state.note_answer(pe));
    }
}

impl Shared {
    pub(super) fn new(state: EndpointState) -> Result<Self> {
        let descriptor =
            state.endpoint.wait_descriptor().filter(|_| !state.endpoint.caps.has_silent_descriptor);
        let watch = |descriptor| {
            let edges = Poller::new()?;
            edges.add_edge_triggered(descriptor, 0).map(|()| edges)
        };
        let edges = descriptor.as_ref().filter(|_| state.endpoint.caps.is_always_ready).map(watch);
        Ok(Self {
            edges: edges.transpose().cannot("watch libfabric's descriptor")?,
            descriptor,
            state: Mutex::new(Some(state)),
            notifier: Notifier::new().cannot("make an event descriptor")?,
            is_woken: AtomicBool::new(false),
        })
    }

    /// Returns `None` if the endpoint state is closed. `act` must neither call nor drop a `Done`.
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut EndpointState) -> T) -> Option<T> {
        let (output, needs_wake) = {
            let mut state = self.state.lock();
            let state = state.as_mut()?;
            (act(state), mem::take(&mut state.needs_wake))
        };
        if needs_wake {
            self.wake();
        }
        Some(output)
    }

    pub(super) fn wake(&self) {
        self.is_woken.store(true, SeqCst);
        self.notifier.notify();
    }

    /// As [`Lamellae::wait`](crate::Lamellae::wait). It drives the provider, so that peers' accesses
    /// are served, and runs `hook` on every pass.
    pub(super) fn wait(&self, limit: Option<Duration>, mut hook: impl FnMut(&mut EndpointState)) {
        let (start, mut backoff) = (Instant::now(), MIN_BACKOFF);
        let mut passes = if self.edges.is_some() { PASSES_PER_EDGE } else { 0 };
        loop {
            if let Some(edges) = &self.edges {
                edges.poll::<1>(|_, _| {});
            }
            let check_idle = self.with(|state| {
                hook(state);
                self.check_idle(state)
            });
            let (readiness, must_retry) = match check_idle {
                Some(Some(idle)) => idle,
                Some(None) => return,
                None => (Readiness::CannotTell, false),
            };
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
            if self.is_woken.swap(false, SeqCst) || left.is_zero() {
                return;
            }
            if passes > 0 {
                passes -= 1;
                continue;
            }
            let descriptor = match readiness {
                Readiness::MaySleep => self
                    .edges
                    .as_ref()
                    .map(Poller::as_fd)
                    .or(self.descriptor.as_ref().map(OwnedFd::as_fd)),
                Readiness::MustRead if start.elapsed() < MAX_BACKOFF => {
                    thread::yield_now();
                    continue;
                }
                _ => None,
            };
            let time = match (descriptor, &self.edges) {
                (Some(_), None) if !must_retry => LONGEST_SLEEP,
                // In case those passes were too few.
                (Some(_), Some(_)) if !must_retry => backoff,
                _ => backoff.min(MAX_BACKOFF),
            };

            let is_ready = self.notifier.sleep_on(descriptor.as_ref(), Some(time.min(left)));
            if self.is_woken.swap(false, SeqCst) || is_ready {
                return;
            }
            backoff = LONGEST_SLEEP.min(2 * backoff);
        }
    }

    /// Returns how to sleep and whether only briefly, or `None` if an event is pending.
    fn check_idle(&self, state: &mut EndpointState) -> Option<(Readiness, bool)> {
        // Receive nothing more until the pending events have been taken.
        let has_completed = !state.has_pending() && state.progress();
        if state.has_pending() {
            return None;
        }
        let readiness = match self.descriptor {
            _ if has_completed => Readiness::MustRead,
            Some(_) => state.endpoint.prepare_to_sleep(),
            None => Readiness::CannotTell,
        };
        Some((readiness, state.must_retry()))
    }

    /// Closes the endpoint, and then fails the accesses that were still under way.
    pub(super) fn close(&self, how: &Departure) {
        let state = self.state.lock().take();
        let pending = state.map(|mut state| {
            let can_be_dropped = state.can_be_dropped(how);
            let pending = state.cancel_all(how);
            if !can_be_dropped {
                mem::forget(state);
                return pending;
            }
            #[cfg(test)]
            super::tests::retire(state);
            pending
        });
        for event in pending.into_iter().flatten() {
            if let PendingEvent::Finished(done, outcome) = event {
                done(outcome);
            }
        }
        self.wake();
    }
}
