//! A simulated network, in which nothing happens until its owner moves the clock.
//!
//! A seed decides every delay, and so the order in which batches from different PEs arrive and
//! one-sided accesses take effect. The same seed and the same calls give the same events.

mod end;
mod events;
mod memory;

use std::sync::Arc;
use std::time::Duration;

use crate::contract::memory::Segments;
use crate::contract::{Departure, Lamellae};
use crate::sys::monitor::Monitor;
use events::{State, Step};

/// The links among the PEs of one simulated job.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    /// Only ends that are driven by threads of their own wait on it.
    state: Monitor<State>,
    segments: Segments,
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    /// A cut is noticed after `peer_timeout`.
    pub fn new(num_pes: usize, seed: u64, peer_timeout: Duration) -> Self {
        let state = Monitor::new(State::new(num_pes, seed, peer_timeout));
        Self(Arc::new(Shared { state, segments: Segments::default() }))
    }

    /// The transport of `pe`. Take each only once.
    pub fn end(&self, pe: usize) -> impl Lamellae + use<> {
        end::End::new(self.clone(), pe)
    }

    /// When something next happens, if anything will.
    pub fn next_event(&self) -> Option<Duration> {
        self.0.state.lock().next_due()
    }

    /// Moves the clock on to `now`, and calls `wake` for the PEs that have something new to poll.
    pub fn advance(&self, now: Duration, mut wake: impl FnMut(usize)) {
        let woken = self.0.state.lock().advance(now);
        if !woken.is_empty() {
            self.0.state.notify_all();
            for pe in woken {
                wake(pe);
            }
        }
    }

    /// How many batches all PEs together have sent.
    pub fn batches_sent(&self) -> u64 {
        self.0.state.lock().batches_sent
    }

    /// Ends `pe` as a signal would. Some of what it has sent may never arrive.
    pub fn kill(&self, pe: usize) {
        let how = Departure::Failed("has died: the simulation killed it".into());
        self.0.state.lock().kill(pe, how);
    }

    /// Silences the link between `lost` and `other`. Once that is noticed, the two sides of a
    /// split give each other up. If other links still join the two, `lost` is a side by itself.
    pub fn cut(&self, lost: usize, other: usize) {
        let state = &mut *self.0.state.lock();
        state.sever(lost, other);
        state.schedule(state.peer_timeout, Step::Silence { lost, other });
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn it_conforms_while_a_thread_moves_the_clock() {
        let current = parking_lot::Mutex::new(None::<Network>);
        thread::scope(|scope| {
            let suite = scope.spawn(|| {
                crate::conformance::run(|num_pes| {
                    let network = Network::new(num_pes, 1, Duration::MAX);
                    *current.lock() = Some(network.clone());
                    (0..num_pes).map(|pe| network.end(pe)).collect()
                });
            });
            while !suite.is_finished() {
                let network = current.lock().clone();
                match network.and_then(|network| Some((network.next_event()?, network))) {
                    Some((due, network)) => network.advance(due, drop),
                    None => thread::yield_now(),
                }
            }
        });
    }
}
