//! PEs on any hosts, joined by libfabric, which is loaded at run time.
//!
//! Batches are messages on a reliable-datagram endpoint, and exposed memory is registered with the
//! provider. Since no provider reports a dead peer, the PEs also watch each other over TCP.

#[allow(unsafe_code)]
mod abi;
mod buffers;
mod choice;

#[allow(unsafe_code)]
mod endpoint;
mod fallback;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
#[allow(unsafe_code)]
mod library;
mod memlock;
mod memory;
#[allow(unsafe_code)]
mod object;
#[allow(unsafe_code)]
mod operation;
#[allow(unsafe_code)]
mod provider_info;
#[allow(unsafe_code)]
mod registration;
mod seq_window;
mod shared;
#[allow(unsafe_code)]
mod signals;
mod stalls;
mod startup;
mod state;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::time::{Duration, Instant};
use std::{slice, thread};

use parking_lot::Mutex;

use crate::bootstrap::HostExchange;
use crate::contract::memory::Memory;
use crate::contract::{Bootstrap, Config, Departure, Event, ForkGuard, Lamellae, Lease, Result};
use crate::membership::{ConnectionManager, MembershipEvent};
use crate::transports::SHORTEST_STAGED;
pub(crate) use choice::describe;
use frame::MAX_BATCH;
use shared::Shared;
use startup::Fabric;
use state::{EndpointState, PendingEvent};

const NAME: &str = "ofi";
/// With its headers, such a body fits one segment of a TCP provider.
const STAGED_LEN: usize = 63 << 10;

/// Joins the other PEs of `job`. Collective.
///
/// # Errors
/// libfabric is missing or has no fitting provider, or a PE fails to join or cannot be reached.
pub fn connect(job: &dyn Bootstrap, config: &Config) -> Result<impl Lamellae + use<>> {
    let exchange = HostExchange::run(job, config, NAME)?;
    let best = fallback::open_best(&exchange, "libfabric's provider tcp")?;
    let fabric = best.map_or_else(|| Fabric::open(&exchange, choice::SOFTWARE), Ok)?;
    Ofi::start(&exchange, fabric).map(ForkGuard::new)
}

pub(crate) struct Ofi {
    my_pe: usize,
    num_pes: usize,
    is_hardware: bool,
    has_atomics: bool,
    shared: Arc<Shared>,
    manager: ConnectionManager,
    /// Held throughout a poll, and empty between polls.
    pending: Mutex<Vec<PendingEvent>>,
    is_closed: AtomicBool,
}

impl Ofi {
    /// On the provider that is named, or else on hardware that works. With `None` the caller uses its
    /// `fallback`. Collective.
    pub(crate) fn connect_best(
        exchange: &HostExchange<'_>,
        fallback: &str,
    ) -> Result<Option<Self>> {
        fallback::open_best(exchange, fallback)?
            .map(|fabric| Self::start(exchange, fabric))
            .transpose()
    }

    fn start(exchange: &HostExchange<'_>, fabric: Fabric) -> Result<Self> {
        let (my_pe, num_pes) = (exchange.job.my_pe(), exchange.job.num_pes());
        let Fabric { is_hardware, has_atomics, address, shared, .. } = fabric;
        let listener = shared.clone();
        let manager = ConnectionManager::start(
            exchange,
            address,
            Box::new(move |event| {
                if let MembershipEvent::Departed(down) = event {
                    listener.with(|state| state.depart(down.pe, down.exit.departure()));
                }
            }),
            Some(shared.clone()),
        )?;
        Ok(Self {
            my_pe,
            num_pes,
            is_hardware,
            has_atomics,
            shared,
            manager,
            pending: Mutex::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    fn report_to_manager(&self, state: &mut EndpointState) {
        for pe in state.unwatched.drain(..) {
            self.manager.watch(pe);
        }
        while let Some(down) = state.overdue_fault() {
            self.manager.report(down);
        }
    }
}

impl Lamellae for Ofi {
    fn name(&self) -> &str {
        NAME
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
        self.shared.with(|state| state.try_send(pe, 0, parts)).unwrap_or(true)
    }

    fn staged_len(&self, _: usize) -> Option<usize> {
        Some(STAGED_LEN)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        if body.len() < SHORTEST_STAGED || head.len() + body.len() > MAX_BATCH {
            return 0;
        }
        let send = |state: &mut EndpointState| {
            pes.iter()
                .take_while(|&&pe| state.try_send(pe, head.len() as u16, &[head, body]))
                .count()
        };
        self.shared.with(send).unwrap_or(0)
    }

    #[allow(unsafe_code)]
    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let mut pending = self.pending.lock();
        self.shared.with(|state| {
            state.progress();
            self.report_to_manager(state);
            state.take_pending(&mut pending);
        });
        for event in pending.drain(..) {
            match event {
                PendingEvent::Batch(source, batch) => {
                    // SAFETY: the pages are mapped while `batch` lives. The provider has finished
                    // with them, and they are not reused before the next poll, which the lock on
                    // `pending` holds off.
                    let bytes = unsafe { slice::from_raw_parts(batch.as_ptr(), batch.len()) };
                    on_event(Event::Batch { source, bytes });
                }
                PendingEvent::Staged(source, batch, head_len, owner) => {
                    let len = batch.len() - head_len;
                    let start =
                        batch.address(head_len, len).expect("the head is shorter than its batch");
                    // SAFETY: the provider has finished with the pages. The owner keeps them mapped, and
                    // they are not reused while it is shared, nor before the next poll.
                    let (head, body) = unsafe {
                        (
                            slice::from_raw_parts(batch.as_ptr(), head_len),
                            Lease::new(start, len as u32, 0, owner),
                        )
                    };
                    on_event(Event::Staged { source, head, body });
                }
                PendingEvent::Departed(pe, how) => on_event(Event::Departed { pe, how }),
                PendingEvent::Finished(done, outcome) => {
                    done(outcome);
                    self.wake();
                }
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        self.shared.wait(limit, |state| self.report_to_manager(state));
    }

    fn wake(&self) {
        self.shared.wake();
    }

    fn close(&self, how: &Departure) {
        if self.is_closed.swap(true, AcqRel) {
            return;
        }
        // The `PeerDown` travels over TCP, and must not overtake the batches.
        let (start, limit) = (Instant::now(), self.manager.linger_limit(how));
        self.shared.with(EndpointState::request_missing_acks);
        let is_drained = |state: &mut EndpointState| {
            while state.progress() && start.elapsed() < limit {
                state.discard_batches();
            }
            state.is_drained()
        };
        while self.shared.with(is_drained) == Some(false) && start.elapsed() < limit {
            thread::sleep(Duration::from_micros(50).max(start.elapsed() / 100));
        }
        self.manager.leave(how);
        self.shared.close(how);
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.close(&Departure::dropped());
    }
}
