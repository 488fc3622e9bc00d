//! Rings between every two PEs of a host: the transport behind both `local` and `shmem`.

#[cfg_attr(any(not(target_os = "linux"), lamellar_portable), path = "arena_private.rs")]
mod arena;
#[allow(unsafe_code)]
mod layout;
#[cfg(all(test, loom))]
#[allow(unsafe_code)]
mod model;
mod multicast;
#[allow(unsafe_code)]
mod peer_header;
#[allow(unsafe_code)]
mod ring;
mod scheduling;
#[allow(unsafe_code)]
mod staging;
#[cfg_attr(all(test, loom), path = "model/sync.rs")]
mod sync;
#[cfg(all(test, not(loom)))]
mod tests;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

pub(crate) use arena::Arena;
pub use multicast::MulticastRing;
use peer_header::Exit;
use ring::{Position, Ring, Writer};
use staging::{BLOCK, BlockReader, Blocks};

use crate::contract::memory::{Exposed, Memory, Pages, Window};
use crate::contract::{Departure, Event, Lamellae, Result};
use crate::sys::lock::Lock;
use crate::sys::platform::read_process;

/// Batches taken from one ring in one poll, so that no writer starves the rest.
const BURST: usize = 8;
/// More batches than a ring holds.
const MAX_IN_RING: usize = 1024;

/// One PE's end of the rings.
pub(crate) struct Mesh {
    name: &'static str,
    my_pe: usize,
    arena: Arena,
    /// Locked before a writer.
    blocks: Lock<Blocks>,
    /// Held across callbacks, so it is only locked with `try_lock`. Polls never overlap.
    reader: Lock<Box<[Position]>>,
    peers: Box<[Peer]>,
    departures_seen: AtomicU32,
    closed: AtomicBool,
    /// Is told of each departure that a poll reports.
    pub(crate) on_departure: fn(&Departure),
    balancer: scheduling::Balancer,
    /// For each PE, its process if `pull` can read its memory. Set on first use.
    readable: Box<[OnceLock<Option<u32>>]>,
    /// For each PE that this one has given up, the reason. That PE may still be running.
    given_up: Box<[OnceLock<Departure>]>,
    /// Resources that must live exactly as long as this end.
    _keep_alive: Box<dyn Send + Sync>,
}

/// The state for the two rings between this PE and one other.
#[derive(Default)]
struct Peer {
    writer: Lock<Writer>,
    /// Only the holder of `reader` stores it, and `wait` loads it with no lock. A stale value only ends a
    /// wait early.
    batches_taken: AtomicU32,
    /// Only a hint, since senders update it with no lock.
    batches_sent: AtomicU32,

    /// Whether the last poll found a batch from it. Only the holder of `reader` uses it.
    is_streaming: AtomicBool,
    /// Whether its departure has been reported.
    is_gone: AtomicBool,
    blocks: OnceLock<BlockReader>,
}

impl Mesh {
    /// Makes a new arena, and the end of every PE on it.
    #[allow(unsafe_code)]
    pub(crate) fn all_ends(name: &'static str, num_pes: usize) -> Result<Vec<Self>> {
        let arena = Arena::create(num_pes)?;
        // SAFETY: the arena is new, and each rank is used once.
        Ok((0..num_pes)
            .map(|pe| unsafe { Self::new(name, arena.clone(), pe, Box::new(())) })
            .collect())
    }

    /// # Safety
    /// No other `Mesh` may ever be made for `my_pe` on this arena's file, in any process.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn new(
        name: &'static str,
        arena: Arena,
        my_pe: usize,
        keep_alive: Box<dyn Send + Sync>,
    ) -> Self {
        let pes = 0..arena.layout.num_pes();
        let positions = pes.clone().map(|_| Position::default()).collect();
        let peer = |pe| Peer { is_gone: AtomicBool::new(pe == my_pe), ..Peer::default() };
        arena.layout.header(my_pe).publish_process();
        Self {
            name,
            my_pe,
            readable: pes.clone().map(|_| OnceLock::new()).collect(),
            given_up: pes.clone().map(|_| OnceLock::new()).collect(),
            peers: pes.clone().map(peer).collect(),
            arena,
            blocks: Lock::new(Blocks::new(pes.len())),
            reader: Lock::new(positions),
            departures_seen: AtomicU32::new(0),
            closed: AtomicBool::new(false),
            on_departure: |_| {},
            balancer: Default::default(),
            _keep_alive: keep_alive,
        }
    }

    /// How `pe` has gone, if it has, whether or not that has been reported.
    pub(crate) fn departure_of(&self, pe: usize) -> Option<Departure> {
        let recorded = || Some(self.arena.layout.header(pe).departure(self.my_pe)?.1);
        self.given_up[pe].get().cloned().or_else(recorded)
    }

    pub(crate) fn has_given_up(&self, pe: usize) -> bool {
        self.given_up[pe].get().is_some()
    }

    /// Reports `pe` as departed because another transport says so, unless it has left here too. This
    /// must not overlap a poll.
    pub(crate) fn give_up(&self, pe: usize, how: Departure, on_event: &mut dyn FnMut(Event<'_>)) {
        if self.departure_of(pe).is_none() {
            let reader = &mut *self.reader.try_lock().expect("no poll is in progress");
            self.arena.layout.header(self.my_pe).give_up(pe);
            self.drain(reader, pe, MAX_IN_RING, on_event);
            self.peers[pe].is_gone.store(true, Relaxed);
            on_event(Event::Departed { pe, how: self.given_up[pe].get_or_init(|| how).clone() });
        }
    }

    /// Tells `pe` of a batch that has just been pushed.
    #[inline(always)]
    fn announce(&self, pe: usize) {
        let sent = &self.peers[pe].batches_sent;
        sent.store(sent.load(Relaxed).wrapping_add(1), Relaxed);
        self.arena.layout.header(pe).announce(self.my_pe);
        // In an exchange the other side has just sent too, and its slot can load while the caller returns.
        self.prefetch_from(pe);
    }

    /// Starts to load the next slot of every watched ring, so that a poll's cache misses overlap.
    fn prefetch_inbound(&self) {
        self.arena.layout.header(self.my_pe).for_each_watched(|source| self.prefetch_from(source));
    }

    #[inline(always)]
    fn prefetch_from(&self, source: usize) {
        let ring = self.arena.layout.ring(source, self.my_pe);
        ring.prefetch_slot(self.peers[source].batches_taken.load(Relaxed));
    }

    /// Takes up to `most` batches from `source`'s ring.
    #[inline(never)]
    #[allow(unsafe_code)]
    fn drain(
        &self,
        reader: &mut [Position],
        source: usize,
        most: usize,
        on_event: &mut dyn FnMut(Event<'_>),
    ) {
        let Peer { batches_taken, is_gone, blocks, .. } = &self.peers[source];
        if is_gone.load(Relaxed) {
            return;
        }
        let position = &mut reader[source];
        let ring = self.arena.layout.ring(source, self.my_pe);
        for _ in 0..most {
            let consume = |bytes: &[u8], body| {
                batches_taken.store(batches_taken.load(Relaxed).wrapping_add(1), Relaxed);

                let Some(body) = body else { return on_event(Event::Batch { source, bytes }) };
                let layout = &self.arena.layout;
                let blocks = blocks.get_or_init(|| BlockReader::new(layout, source, self.my_pe));
                // SAFETY: `body` has just come out of this ring.
                let body = unsafe { blocks.lease(layout, source, body) };
                on_event(Event::Staged { source, head: bytes, body });
            };
            // SAFETY: only this `Mesh` reads rings into its PE, and it has one position for each.
            match unsafe { ring.pop(position, consume) } {
                None => break,
                Some(true) => self.arena.layout.header(source).notify(),
                Some(false) => {}
            }
        }
    }

    #[cold]
    fn report_departures(&self, reader: &mut [Position], on_event: &mut dyn FnMut(Event<'_>)) {
        let mut departed = Vec::new();
        for pe in 0..self.num_pes() {
            if !self.peers[pe].is_gone.load(Relaxed)
                && let Some((sequence, how)) = self.arena.layout.header(pe).departure(self.my_pe)
            {
                departed.push((sequence, pe, how));
            }
        }
        crate::sort_by_number(&mut departed, |&(sequence, ..)| u64::from(sequence));
        for (_, pe, how) in departed {
            self.drain(reader, pe, usize::MAX, on_event);
            self.peers[pe].is_gone.store(true, Relaxed);
            (self.on_departure)(&how);
            on_event(Event::Departed { pe, how });
        }
    }
}

impl Lamellae for Mesh {
    fn name(&self) -> &str {
        self.name
    }

    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.arena.layout.num_pes()
    }

    fn max_batch(&self) -> usize {
        Ring::max_batch(self.arena.layout.sizes().ring_data)
    }

    #[allow(unsafe_code)]
    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        let ring = self.arena.layout.ring(self.my_pe, pe);
        self.prepare_send(pe);
        // SAFETY: only this `Mesh` writes rings out of its PE, and it has one writer for each.
        if unsafe { ring.push(&mut self.peers[pe].writer.lock(), parts) } {
            self.announce(pe);
            return true;
        }
        self.arena.layout.header(pe).has_left()
    }

    /// Starts to take the next slot from the reader's cache. If that is written within a cache miss's time,
    /// the reader's next look already finds the batch.
    #[inline(always)]
    fn prepare_send(&self, pe: usize) {
        let ring = self.arena.layout.ring(self.my_pe, pe);
        ring.prepare_slot(self.peers[pe].batches_sent.load(Relaxed));
    }

    fn staged_len(&self, _: usize) -> Option<usize> {
        Some(BLOCK)
    }

    #[allow(unsafe_code)]
    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        if body.len() > BLOCK {
            return 0;
        }
        let (layout, blocks, mut filled) = (&self.arena.layout, &mut *self.blocks.lock(), None);
        for (reached, &pe) in pes.iter().enumerate() {
            let (ring, header) = (layout.ring(self.my_pe, pe), layout.header(pe));

            // The first two would never release the block, and a repeat would count as its release.
            if header.has_left() || pe == self.my_pe || pes[..reached].contains(&pe) {
                return reached;
            }
            // SAFETY: this `Mesh` has the only record of its PE's blocks, which notes each below.
            let fill = || filled.or_else(|| unsafe { blocks.fill(layout, self.my_pe, body) });
            // SAFETY: as in `try_send`.
            filled = unsafe { ring.push_staged(&mut self.peers[pe].writer.lock(), head, fill) };
            let Some(filled) = filled else { return reached };
            blocks.note_sent(pe, filled);
            self.announce(pe);
        }
        blocks.prepare_next(layout, self.my_pe, body.len());
        pes.len()
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let Some(mut reader) = self.reader.try_lock() else { return };
        let reader = &mut *reader;
        let header = self.arena.layout.header(self.my_pe);
        header.for_each_watched(|source| {
            let has_batch = self.arena.layout.ring(source, self.my_pe).has_batch_at(reader[source]);
            let is_streaming = &self.peers[source].is_streaming;
            if has_batch {
                // A look past a lone batch would take the next slot from a writer that has just prepared it.
                let most = if is_streaming.load(Relaxed) { BURST } else { 1 };
                self.drain(reader, source, most, on_event);
            }
            is_streaming.store(has_batch, Relaxed);
        });
        let departures = self.arena.layout.departures().load(Acquire);
        if departures != self.departures_seen.load(Relaxed) {
            self.departures_seen.store(departures, Relaxed);
            self.report_departures(reader, on_event);
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let layout = &self.arena.layout;
        let header = layout.header(self.my_pe);
        let mut ready = layout.departures().load(Acquire) != self.departures_seen.load(Relaxed);
        header.unwatch_all(|source| {
            let ring = layout.ring(source, self.my_pe);
            let Peer { batches_taken, is_gone, .. } = &self.peers[source];
            if !is_gone.load(Relaxed) && ring.has_had_more_than(batches_taken.load(Relaxed)) {
                header.watch(source);
                ready = true;
            }
        });
        if !ready {
            scheduling::while_asleep(layout, self.my_pe, || header.sleep(limit));
        }
    }

    fn yield_now(&self) {
        self.balancer.yield_now(&self.arena.layout, self.my_pe);
        self.prefetch_inbound();
    }

    fn shares_core(&self, pe: usize) -> Option<bool> {
        scheduling::shares_core(&self.arena.layout, pe)
    }

    fn is_running(&self, pe: usize) -> bool {
        scheduling::is_running(&self.arena.layout, pe)
    }

    fn wake(&self) {
        self.arena.layout.header(self.my_pe).notify();
    }

    fn close(&self, how: &Departure) {
        if self.closed.swap(true, AcqRel) {
            return;
        }
        let exit = match how {
            Departure::Goodbye => Exit::Goodbye,
            Departure::Failed(reason) | Departure::Unreachable(reason) => {
                self.arena.layout.header(self.my_pe).set_reason(reason);
                Exit::GaveUp
            }
        };
        self.arena.layout.record_exit(self.my_pe, exit);
        for pe in 0..self.num_pes() {
            self.arena.layout.header(pe).notify();
        }
    }

    fn pull(&self, pe: usize, address: usize, into: &mut [u8]) -> bool {
        self.readable_process(pe).is_some_and(|process| read_process(process, address, into))
    }

    fn readable_process(&self, pe: usize) -> Option<u32> {
        let header = self.arena.layout.header(pe);
        // The process id of a departed PE may have been reused.
        if self.departure_of(pe).is_some() || header.has_given_up(self.my_pe) {
            return None;
        }
        *self.readable[pe].get_or_init(|| header.readable_process())
    }

    fn multicast_pages(&self) -> Option<Pages> {
        Some(self.arena.layout.multicast_pages())
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Memory for Mesh {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        self.arena.expose(len)
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        match self.departure_of(pe) {
            Some(how) => Err(how.as_error(pe)),
            None => self.arena.attach(pe, key),
        }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.close(&Departure::dropped());
    }
}
