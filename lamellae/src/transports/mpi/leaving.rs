//! The departures of other PEs that MPI does not report, and this PE's own.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::state::State;
use super::{Shared, pause_since};
use crate::bootstrap::HostExchange;
use crate::contract::{Departure, Result};
use crate::libmpi::Library;
use crate::libmpi::lifetime::{self, BeforeFinalize};
use crate::membership::{ConnectionManager, MembershipEvent};
use crate::sys::helper_thread;

pub(super) struct Departures {
    shared: Arc<Shared>,
    manager: ConnectionManager,
}

impl Departures {
    /// Collective.
    pub(super) fn start(
        exchange: &HostExchange<'_>,
        address: IpAddr,
        library: &'static Library,
        shared: &Arc<Shared>,
    ) -> Result<Arc<Self>> {
        let listener = shared.clone();
        let on_event = move |event| {
            if let MembershipEvent::Departed(down) = event {
                listener.with(|state| state.give_up(down));
            }
        };
        let manager = ConnectionManager::start(exchange, address, Box::new(on_event), None)?;
        let departures = Arc::new(Self { shared: shared.clone(), manager });
        lifetime::add_user(library, Arc::downgrade(&departures) as Weak<Self>)?;
        Ok(departures)
    }

    pub(super) fn watch_partners(&self, state: &mut State) {
        for pe in state.unwatched.drain(..) {
            self.manager.watch(pe);
        }
    }

    /// For after `State::close`. The `PeerDown` travels over TCP, and a goodbye must not overtake the batches.
    pub(super) fn leave(self: &Arc<Self>, how: &Departure) {
        if self.drain(self.manager.linger_limit(how)) {
            return self.manager.leave(how);
        }
        // A peer that is busy now will still need its messages taken.
        let (this, how) = (self.clone(), how.clone());
        let _ = helper_thread::spawn("lamellar-mpi", move || {
            this.drain(Duration::MAX);
            this.manager.leave(&how);
        });
    }

    /// Returns whether all messages have been received within `limit`.
    fn drain(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.shared.state.lock().drain() {
            if start.elapsed() > limit {
                return false;
            }
            thread::sleep(pause_since(start));
        }
        true
    }
}

impl BeforeFinalize for Departures {
    fn before_finalize(&self) {
        let how = Departure::Failed("ended MPI without shutting down".into());
        let is_first = self.shared.with(|state| {
            state.lose_all("this PE has finalized MPI");
            state.close(&how)
        });
        self.drain(self.manager.linger_limit(&Departure::Goodbye));
        if is_first {
            self.manager.leave(&how);
        }
    }
}
