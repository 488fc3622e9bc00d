//! One PE's end of the network.

use std::time::Duration;

use super::Network;
use super::events::Arrival;
use crate::contract::memory::Memory;
use crate::contract::{Departure, Event, Lamellae};

/// Less than a real transport's, so that long messages go in pieces sooner.
const MAX_BATCH: usize = 32 << 10;
const EVENTS_PER_POLL: usize = 4;

pub(super) struct End {
    pub(super) network: Network,
    pub(super) my_pe: usize,
    num_pes: usize,
}

impl End {
    pub(super) fn new(network: Network, my_pe: usize) -> Self {
        let num_pes = network.0.state.lock().pes.len();
        Self { network, my_pe, num_pes }
    }

    fn next_arrival(&self) -> Option<Arrival> {
        let state = &mut *self.network.0.state.lock();
        let arrival = state.pes[self.my_pe].inbox.pop_front()?;
        if let Arrival::Batch { source, bytes } = &arrival {
            state.make_room(*source, self.my_pe, bytes.len());
        }
        Some(arrival)
    }
}

impl Lamellae for End {
    fn name(&self) -> &str {
        "sim"
    }

    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.num_pes
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.network.0.state.lock().send(self.my_pe, pe, parts)
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        for arrival in std::iter::from_fn(|| self.next_arrival()).take(EVENTS_PER_POLL) {
            match arrival {
                Arrival::Batch { source, bytes } => {
                    on_event(Event::Batch { source, bytes: &bytes })
                }
                Arrival::Departure { pe, how } => on_event(Event::Departed { pe, how }),
                Arrival::Outcome(done, outcome) => done(outcome),
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let state = &self.network.0.state;
        let is_idle = |state: &mut super::State| {
            let me = &mut state.pes[self.my_pe];
            !std::mem::take(&mut me.is_woken) && me.inbox.is_empty()
        };
        drop(state.wait_while(state.lock(), limit.unwrap_or(Duration::MAX), is_idle));
    }

    fn wake(&self) {
        self.network.0.state.lock().pes[self.my_pe].is_woken = true;
        self.network.0.state.notify_all();
    }

    fn close(&self, how: &Departure) {
        let mut state = self.network.0.state.lock();
        state.leave(self.my_pe, how.clone());
        let unfinished = state.take_unfinished(self.my_pe);
        drop(state);
        for done in unfinished {
            done(Err(how.as_error(self.my_pe)));
        }
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close(&Departure::dropped());
    }
}
