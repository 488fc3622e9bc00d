//! The layout of the memory that the PEs of a host share.
//!
//! The file starts with a header, then has a peer header, a part of the multicast ring and staging blocks for each PE, and
//! a ring for each ordered pair. It is sparse: a ring or block takes memory only once it is used. Exposed memory
//! follows.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::multicast::MulticastRing;
use super::peer_header::{Exit, PeerHeader};
use super::ring::Ring;
use super::staging::{BLOCK, BLOCKS, STRIDE};
use super::sync::{IS_MODEL, Shared, shared};
use crate::contract::memory::Pages;

/// Two cache lines, which processors fetch as a pair.
pub(super) const LINE_PAIR: usize = 128;

/// The total size of the rings into one PE, within the limits for a single ring.
const INBOUND_BYTES: usize = 4 << 20;
const MIN_RING: usize = MAX_RING / 8;
pub(super) const MAX_RING: usize = if IS_MODEL { 512 } else { 512 << 10 };

/// A multiple of every page size.
pub(super) const PAGE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    num_pes: usize,
    header: usize,
    pub(super) ring_data: usize,
    ring: usize,
    multicast: usize,
    first_block: usize,
    first_ring: usize,
}

impl Sizes {
    pub(super) fn new(num_pes: usize) -> Self {
        let header = PeerHeader::bytes(num_pes);
        let ring_data = (INBOUND_BYTES / num_pes.next_power_of_two()).clamp(MIN_RING, MAX_RING);
        let multicast = 2 * LINE_PAIR + num_pes * header;
        let first_block = multicast + num_pes * MulticastRing::BYTES_PER_PE;
        let first_ring = first_block + num_pes * BLOCKS as usize * STRIDE;
        Self {
            num_pes,
            header,
            ring_data,
            ring: Ring::bytes(ring_data),
            multicast,
            first_block,
            first_ring,
        }
    }

    pub(super) fn total(&self) -> usize {
        let rings = self.num_pes.saturating_mul(self.num_pes).saturating_mul(self.ring);
        self.first_ring.saturating_add(rings).min(isize::MAX as usize).next_multiple_of(PAGE)
    }
}

/// The mapped header, peer headers and rings.
#[derive(Clone)]
pub(super) struct Layout {
    /// At least `sizes.total()` bytes, so that no access on a message's path needs a check of its own.
    pages: Pages,
    sizes: Sizes,
}

impl Layout {
    pub(super) fn new(pages: Pages, sizes: Sizes) -> Self {
        // `total` saturates only at a length that no mapping has.
        assert!(sizes.total() <= pages.len(), "the layout is mapped");
        Self { pages, sizes }
    }

    #[inline]
    pub(super) fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub(super) fn record_exit(&self, pe: usize, exit: Exit) {
        let sequence = self.departure_sequence().fetch_add(1, AcqRel);
        self.header(pe).set_exit(exit, sequence);
        self.departures().fetch_add(1, AcqRel);
    }

    pub(super) fn num_pes(&self) -> usize {
        self.sizes.num_pes
    }

    /// Changes after each departure, so that a poll need not look at every peer header.
    #[inline]
    pub(super) fn departures(&self) -> &Shared<AtomicU32> {
        // SAFETY: the first word is mapped and aligned, and only ever used atomically.
        shared(unsafe { AtomicU32::from_ptr(self.pages.as_ptr().cast()) })
    }

    /// Numbers the departures, so that a cause is reported before its victims.
    pub(super) fn departure_sequence(&self) -> &Shared<AtomicU32> {
        shared(self.pages.word::<AtomicU32>(LINE_PAIR).expect("the header is mapped"))
    }

    /// The bytes of the file given out as exposed memory.
    pub(super) fn exposed_bytes(&self) -> &AtomicU64 {
        self.pages.word(LINE_PAIR + 8).expect("the header is mapped")
    }

    #[inline]
    pub(super) fn header(&self, pe: usize) -> PeerHeader<'_> {
        assert!(pe < self.num_pes());
        // SAFETY: each PE's header lies within `total`, at a multiple of a cache line.
        unsafe {
            PeerHeader::at(&self.pages, 2 * LINE_PAIR + pe * self.sizes.header, self.num_pes())
        }
    }

    pub(super) fn multicast_pages(&self) -> Pages {
        let pages =
            self.pages.slice(self.sizes.multicast, self.num_pes() * MulticastRing::BYTES_PER_PE);
        pages.expect("the multicast ring is mapped")
    }

    /// The start of one of `writer`'s staging blocks, of which `len` bytes will be used.
    #[inline]
    pub(super) fn block(&self, writer: usize, block: u32, len: usize) -> NonNull<u8> {
        assert!(writer < self.num_pes() && block < BLOCKS && len <= BLOCK);
        let at = self.sizes.first_block + (writer * BLOCKS as usize + block as usize) * STRIDE;
        self.pages.address(at, len).expect("the block is mapped")
    }

    #[inline]
    pub(super) fn ring(&self, from: usize, to: usize) -> Ring<'_> {
        assert!(from < self.num_pes() && to < self.num_pes());
        let at = self.sizes.first_ring + (to * self.num_pes() + from) * self.sizes.ring;
        // SAFETY: each pair's ring lies within `total`, at a multiple of a cache line.
        unsafe { Ring::at(&self.pages, at, self.sizes.ring_data) }
    }
}
