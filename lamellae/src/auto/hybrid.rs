//! A transport that uses shared memory within a host, and a network between hosts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::wake_bridge::WakeBridge;
use crate::contract::memory::{Exposed, Memory, Pages, Window};
use crate::contract::{Context, Departure, Error, Event, Lamellae, Result};
use crate::control::{Fields, wire};
use crate::rings::Mesh;
use crate::sys::lock::Lock;
use crate::transports::Network;

/// Polling the network may cost a system call, which takes as long as a local round trip.
const NETWORK_INTERVAL: Duration = Duration::from_micros(2);

/// The most neighbours that share one staged copy.
const STAGED_AT_ONCE: usize = 16;

pub(crate) struct Hybrid {
    name: String,
    /// Its ranks are indices into `neighbours`.
    local: Arc<Mesh>,
    neighbours: Vec<usize>,
    /// Each PE's rank in `local`, if it is on this host.
    local_ranks: Box<[Option<usize>]>,
    /// It spans the whole job, but carries nothing between neighbours.
    network: Arc<dyn Network>,
    network_is_due: Lock<Instant>,
    bridge: WakeBridge,
}

impl Hybrid {
    pub(crate) fn new(
        local: Mesh,
        neighbours: Vec<usize>,
        network: Box<dyn Network>,
    ) -> Result<Self> {
        let (local, network): (_, Arc<dyn Network>) = (Arc::new(local), network.into());
        let local_ranks = (0..network.num_pes()).map(|pe| neighbours.binary_search(&pe).ok());
        let name = format!("{}+{}", local.name(), network.name());
        let bridge = WakeBridge::start(network.clone(), local.clone()).cannot("start a thread")?;
        let (local_ranks, network_is_due) = (local_ranks.collect(), Lock::new(Instant::now()));
        Ok(Self { name, local, neighbours, local_ranks, network, network_is_due, bridge })
    }

    /// Translates the ranks in an event of `local` to ranks in the job.
    fn with_global_rank<'a>(&self, event: Event<'a>) -> Event<'a> {
        match event {
            Event::Batch { source, bytes } => {
                Event::Batch { source: self.neighbours[source], bytes }
            }
            Event::Staged { source, head, body } => {
                Event::Staged { source: self.neighbours[source], head, body }
            }
            Event::Departed { pe, how } => Event::Departed { pe: self.neighbours[pe], how },
        }
    }

    fn memories(&self) -> (&dyn Memory, &dyn Memory) {
        self.local.memory().zip(self.network.memory()).expect("both transports expose memory")
    }
}

impl Lamellae for Hybrid {
    fn name(&self) -> &str {
        &self.name
    }

    fn my_pe(&self) -> usize {
        self.network.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.local_ranks.len()
    }

    fn max_batch(&self) -> usize {
        self.local.max_batch().min(self.network.max_batch())
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        match self.local_ranks[pe] {
            Some(local_rank) => {
                self.local.has_given_up(local_rank) || self.local.try_send(local_rank, parts)
            }
            None => self.network.try_send(pe, parts),
        }
    }

    fn prepare_send(&self, pe: usize) {
        if let Some(local_rank) = self.local_ranks[pe] {
            self.local.prepare_send(local_rank);
        }
    }

    fn staged_len(&self, pe: usize) -> Option<usize> {
        match self.local_ranks[pe] {
            Some(local_rank) => self.local.staged_len(local_rank),
            None => self.network.staged_len(pe),
        }
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        let remote = pes.iter().take_while(|&&pe| self.local_ranks[pe].is_none()).count();
        if remote > 0 {
            return self.network.try_stage(&pes[..remote], head, body);
        }
        let mut local_ranks = [0; STAGED_AT_ONCE];
        let reachable = pes.iter().map_while(|&pe| {
            self.local_ranks[pe].filter(|&local_rank| !self.local.has_given_up(local_rank))
        });
        let count = local_ranks.iter_mut().zip(reachable).map(|(slot, rank)| *slot = rank).count();
        self.local.try_stage(&local_ranks[..count], head, body)
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let mut due = self.network_is_due.lock();
        self.local.poll(&mut |event| on_event(self.with_global_rank(event)));
        if self.bridge.has_fired() || *due <= Instant::now() {
            self.network.poll(&mut |event| match event {
                // A neighbour that other hosts have given up counts as departed here too.
                Event::Departed { pe, how } => match self.local_ranks[pe] {
                    Some(local_rank) => self.local.give_up(local_rank, how, &mut |event| {
                        on_event(self.with_global_rank(event))
                    }),
                    None => on_event(Event::Departed { pe, how }),
                },
                event => on_event(event),
            });
            *due = Instant::now() + NETWORK_INTERVAL;
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        self.bridge.arm();
        self.local.wait(limit);
    }

    fn yield_now(&self) {
        self.local.yield_now();
    }

    fn shares_core(&self, pe: usize) -> Option<bool> {
        self.local.shares_core(self.local_ranks[pe]?)
    }

    fn is_running(&self, pe: usize) -> bool {
        self.local_ranks[pe].is_some_and(|rank| self.local.is_running(rank))
    }

    fn wake(&self) {
        self.local.wake();
    }

    fn close(&self, how: &Departure) {
        self.local.close(how);
        self.network.close(how);
    }

    fn pull(&self, pe: usize, address: usize, into: &mut [u8]) -> bool {
        self.local_ranks[pe].is_some_and(|local_rank| self.local.pull(local_rank, address, into))
    }

    fn readable_process(&self, pe: usize) -> Option<u32> {
        self.local.readable_process(self.local_ranks[pe]?)
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

/// Shared memory that is registered with the network too.
struct DualMapping {
    // Declared first, so that the memory is deregistered before it is freed.
    network: Box<dyn Exposed>,
    local: Box<dyn Exposed>,
}

impl Memory for Hybrid {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        let local = self.memories().0.expose(len)?;
        Ok(Box::new(DualMapping { network: self.network.register(local.pages().clone())?, local }))
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let ((local, network), mut fields) = (self.memories(), Fields(key));
        match (self.local_ranks[pe], fields.bytes(), fields.bytes()) {
            // The mesh's own error would name the PE by its local rank.
            (Some(local_rank), Some(key), _) => local.attach(local_rank, key).map_err(|error| {
                self.local.departure_of(local_rank).map_or(error, |how| how.as_error(pe))
            }),
            (None, _, Some(key)) => network.attach(pe, key),
            _ => Err(Error::config("this is not a key to exposed memory")),
        }
    }
}

impl Exposed for DualMapping {
    fn pages(&self) -> &Pages {
        self.local.pages()
    }

    fn key(&self) -> Vec<u8> {
        wire::encode(&[], &[&self.local.key(), &self.network.key()])
    }
}
