//! Long vectors that travel beside their record, and are never encoded.
//!
//! The sender moves each out of its message or output, and queues it on the [link](super::link) ahead of
//! the record, whose trailer names it. The receiver builds the final vector, and moves that into the
//! decoded value. So the bytes are copied twice, in chunks, unless they are [pulled](super::offers).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use lamellae::{Lease, platform};

use super::frame::{ATTACHMENT_CHUNK, Header, Kind, ONE_WAY};
use super::{Engine, link, offers};
use crate::base::IdMap;
use crate::base::codec::vector::{self, Vector, Visitor};
use crate::base::lock::Lock;
use crate::base::time::now;

/// A shorter vector is quicker to copy with its batch.
const SHORTEST: usize = 32 << 10;

/// The vectors whose records have not been decoded yet, by source and key. One whose sender dies before
/// its record leaves stays until the engine ends.
#[derive(Default)]
pub(super) struct Table {
    arrived: Lock<IdMap<(usize, u64), Box<dyn Vector>>>,
    next_key: AtomicU64,
    has_prepared_allocator: AtomicBool,
}

/// Vectors in flight are freed several at a time. glibc would give their memory back to the system each
/// time, and the page faults of the next ones would take four times as long as copying them.
fn prepare_allocator(engine: &Engine) {
    if !engine.attachments.has_prepared_allocator.swap(true, Relaxed) {
        platform::reuse_freed_blocks(engine.limits.in_flight_budget());
    }
}

/// What a trailer says of its record's attachments.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Listing {
    first_key: u64,
    /// A bit for each of the value's vectors, in the order of visiting, that is attached.
    places: u64,
    /// Their total length.
    pub(crate) bytes: usize,
}

/// The vectors that have been taken out of one value.
pub(crate) struct Attachments {
    pub(crate) listing: Listing,
    vectors: Vec<Box<dyn Vector>>,
}

/// Whether any of the vectors that `visit` shows should be attached.
#[inline(always)]
pub(crate) fn has_long(visit: impl FnOnce(Visitor<'_>)) -> bool {
    let mut has_long = false;
    visit(&mut |vector| has_long |= vector.bytes().len() >= SHORTEST);
    has_long
}

impl Attachments {
    /// Takes the long vectors that `visit` shows, and leaves them empty.
    pub(super) fn take(engine: &Engine, visit: impl FnOnce(Visitor<'_>)) -> Self {
        prepare_allocator(engine);
        let (mut listing, mut vectors, mut place) = (Listing::zeroed(), Vec::new(), 1_u64);
        visit(&mut |vector| {
            if place != 0 && vector.bytes().len() >= SHORTEST {
                listing.places |= place;
                listing.bytes += vector.bytes().len();
                vectors.push(vector.take());
            }
            place <<= 1;
        });
        listing.first_key = engine.attachments.next_key.fetch_add(vectors.len() as u64, Relaxed);
        Self { listing, vectors }
    }

    /// Queues the vectors for `pe`. The record that lists them must follow.
    ///
    /// A pull frees the sender sooner, but chunks arrive sooner, since both cores copy at once. So only the
    /// vectors of a record that nobody awaits are offered.
    pub(super) fn send(self, engine: &Engine, pe: usize, record: Kind) {
        for (key, vector) in (self.listing.first_key..).zip(self.vectors) {
            let outgoing = Outgoing { key, vector, trial_time: None };
            if pe == engine.my_pe {
                store(engine, pe, key, outgoing.vector);
            } else if record.has(ONE_WAY) {
                offers::offer_or_send(engine, pe, outgoing);
            } else {
                link::transmit_vector(engine, pe, outgoing);
            }
        }
    }

    /// Takes over the vectors from `source` that `listing` names.
    pub(crate) fn adopt(engine: &Engine, source: usize, listing: Listing) -> Self {
        let keys = (listing.first_key..).take(listing.places.count_ones() as usize);
        let mut arrived = engine.attachments.arrived.lock();
        let take = |key| arrived.remove(&(source, key)).expect("a vector comes before its record");
        Self { listing, vectors: keys.map(take).collect() }
    }

    /// Puts the vectors back, in a decoded value whose vectors `visit` shows.
    pub(crate) fn put_back(self, visit: impl FnOnce(Visitor<'_>)) {
        let (mut places, mut vectors) = (self.listing.places, self.vectors.into_iter());
        visit(&mut |vector| {
            if places & 1 != 0 {
                vector.replace(vectors.next().expect("each place has a vector"));
            }
            places >>= 1;
        });
    }
}

/// A vector that has been offered, or is in a link's backlog.
pub(super) struct Outgoing {
    pub(super) key: u64,
    pub(super) vector: Box<dyn Vector>,
    /// In a trial of [costs](super::pull_costs), the time that its chunks have taken so far.
    pub(super) trial_time: Option<Duration>,
}

/// The start of a chunk's frame: a header with the vector's key as `object` and its kind as `count`, and
/// the vector's length.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Head(Header, usize);

impl Outgoing {
    pub(super) fn len(&self) -> usize {
        self.vector.bytes().len()
    }

    /// Sends the chunk at `from`, and returns its length if the transport took it.
    pub(super) fn try_send_chunk(
        &mut self,
        engine: &Engine,
        pe: usize,
        from: usize,
    ) -> Option<usize> {
        let header = Header::alone(ATTACHMENT_CHUNK, self.key, vector::kind_of(&*self.vector));
        let (head, rest) = (Head(header, self.len()), &self.vector.bytes()[from..]);
        let trial = self.trial_time.as_mut().map(|time| (time, now()));
        let sent = link::try_send_chunk(engine, pe, bytes_of(&head), rest)?;
        if let Some((time, start)) = trial {
            *time += now() - start;
            if sent == rest.len() {
                offers::record_chunks(engine, from + sent, *time);
            }
        }
        Some(sent)
    }
}

pub(super) fn accept_chunk(
    engine: &Engine,
    source: usize,
    header: Header,
    body: &[u8],
    staged: Option<Lease>,
) {
    let (len, chunk) = body.split_at(size_of::<usize>());
    let len = bytemuck::pod_read_unaligned(len);
    // Taken out of the table, so that the copy holds no lock.
    let earlier = engine.attachments.arrived.lock().remove(&(source, header.object));
    let mut vector = earlier.unwrap_or_else(|| allocate(engine, header.count, len));
    vector.append_bytes(staged.as_deref().unwrap_or(chunk));
    store(engine, source, header.object, vector);
}

/// An empty vector of this `kind`, in which to receive `len` bytes.
pub(super) fn allocate(engine: &Engine, kind: u32, len: usize) -> Box<dyn Vector> {
    prepare_allocator(engine);
    vector::with_room(kind, len)
}

/// Keeps `vector` for its next chunk, or for its record.
pub(super) fn store(engine: &Engine, source: usize, key: u64, vector: Box<dyn Vector>) {
    engine.attachments.arrived.lock().insert((source, key), vector);
}

/// How many bytes of a vector have arrived.
pub(super) fn received(engine: &Engine, source: usize, key: u64) -> usize {
    engine.attachments.arrived.lock().get(&(source, key)).map_or(0, |vector| vector.bytes().len())
}
