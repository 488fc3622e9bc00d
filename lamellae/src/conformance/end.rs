//! One PE under test, with blocking calls built from the trait's.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::thread;

use crate::contract::{Departure, Event, Lamellae, Lease};

/// Returns once all PEs have called it.
pub(super) type Barrier = Arc<dyn Fn() + Send + Sync>;

/// Records which PE has panicked first. The others then fail too, as they see it depart.
struct PanicGuard {
    pe: usize,
    first: Arc<OnceLock<usize>>,
}

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = self.first.set(self.pe);
        }
    }
}

/// It is generic so that the checks are compiled only in programs that run them.
pub(super) struct End<L> {
    /// Dropped before the transport.
    _panic_guard: PanicGuard,
    pub(super) transport: L,
    pub(super) pe: usize,
    pub(super) num_pes: usize,
    threads: Barrier,
    batches: Vec<VecDeque<Vec<u8>>>,
    departures: Vec<Option<Departure>>,
    /// The staged bodies, which also count as batches, joined to their heads.
    pub(super) leases: Vec<Lease>,
}

/// `len` bytes that differ from place to place and from `seed` to `seed`.
pub(super) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    // Repeating one period is quick even in an unoptimised build.
    const PERIOD: usize = 251;
    let period = Vec::from_iter((0..PERIOD.min(len)).map(|i| ((i + seed * 101) % PERIOD) as u8));
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

impl<L: Lamellae> End<L> {
    pub(super) fn new(
        transport: L,
        pe: usize,
        num_pes: usize,
        threads: Barrier,
        first_panic: Arc<OnceLock<usize>>,
    ) -> Self {
        let (batches, departures) = (vec![VecDeque::new(); num_pes], vec![None; num_pes]);
        Self {
            _panic_guard: PanicGuard { pe, first: first_panic },
            transport,
            pe,
            num_pes,
            threads,
            batches,
            departures,
            leases: Vec::new(),
        }
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = usize> + use<L> {
        let me = self.pe;
        (0..self.num_pes).filter(move |&pe| pe != me)
    }

    /// Waits for the other PEs' threads without using the transport.
    pub(super) fn sync_threads(&self) {
        (self.threads)();
    }

    /// Waits for the other PEs, and keeps the transport going meanwhile.
    pub(super) fn barrier(&mut self) {
        for pe in self.peers() {
            self.send(pe, &[b"barrier"]);
        }
        for pe in self.peers() {
            assert_eq!(self.receive(pe), b"barrier");
        }
    }

    /// Leaves in order, which delivers whatever the transport still holds.
    pub(super) fn leave(self) {
        self.transport.close(&Departure::Goodbye);
    }

    /// Polls and sleeps until `ready` gives a value. It sleeps without a limit, so a lost wake-up
    /// is a hang.
    pub(super) fn until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            let had_events = self.poll();
            if let Some(value) = ready(self) {
                return value;
            }
            if !had_events {
                self.transport.wait(None);
            }
        }
    }

    pub(super) fn send(&mut self, pe: usize, parts: &[&[u8]]) {
        self.until(|end| end.transport.try_send(pe, parts).then_some(()));
    }

    pub(super) fn receive(&mut self, source: usize) -> Vec<u8> {
        self.until(|end| {
            let batch = end.batches[source].pop_front();
            assert!(
                batch.is_some() || end.departures[source].is_none(),
                "a batch from PE {source} is lost"
            );
            batch
        })
    }

    pub(super) fn departure_of(&mut self, pe: usize) -> Departure {
        self.until(|end| end.departures[pe].clone())
    }

    fn poll(&mut self) -> bool {
        let mut had_events = false;
        self.transport.poll(&mut |event| {
            had_events = true;
            let mut arrive = |source: usize, bytes| {
                assert_eq!(
                    self.departures[source], None,
                    "a batch followed PE {source}'s departure"
                );
                self.batches[source].push_back(bytes);
            };
            match event {
                Event::Staged { source, head, body } => {
                    arrive(source, [head, &body].concat());
                    self.leases.push(body);
                }
                Event::Batch { source, bytes } => arrive(source, bytes.to_vec()),
                Event::Departed { pe, how } => {
                    assert_ne!(pe, self.pe, "a PE was told of its own departure");
                    assert_eq!(self.departures[pe].replace(how), None, "PE {pe} departed twice");
                }
            }
        });
        had_events
    }
}
