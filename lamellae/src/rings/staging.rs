//! Blocks in which a writer leaves long bodies, which its readers then use in place.
//!
//! A reader may keep a block for any time, so blocks are not part of a ring, which is freed in order.
//! Each ring has two words with a bit for each of its writer's blocks. The writer flips its own,
//! private bit as it sends the block. The reader flips the shared one (release) when it is done. The
//! writer reuses a block once it has loaded (acquire) equal bits on every ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::layout::{LINE_PAIR, Layout};
use super::ring::Body;
use super::sync::{self, IS_MODEL};
use crate::contract::{BufferOwner, Lease};
use crate::sys::copier::{Copier, SHORTEST_STREAMED};
use crate::sys::fork;
use crate::sys::prefetch::{prefetch, prefetch_for_write, prefetch_lines};

pub(super) const BLOCKS: u32 = if IS_MODEL { 2 } else { u64::BITS };
/// The longest body. It is short enough that copying in and copying out overlap for most of a transfer.
pub(super) const BLOCK: usize = if IS_MODEL { 64 } else { 32 << 10 };
/// Blocks start in different cache sets, since short bodies use only their first lines.
pub(super) const STRIDE: usize = BLOCK + LINE_PAIR;

/// The most bytes that are prefetched for a reader. More would delay its handling of the head.
const READ_AHEAD: usize = 512;

/// A writer's private record of its blocks.
pub(super) struct Blocks {
    /// Those known to be free. Readers' words are loaded only when there are none, since each load
    /// is a cache miss.
    free: u64,
    /// By reader, once it has been sent a block.
    sent: Box<[Option<u64>]>,
    copier: Copier,
}

impl Blocks {
    pub(super) fn new(num_pes: usize) -> Self {
        Self { free: 0, sent: vec![None; num_pes].into(), copier: Copier::default() }
    }

    /// Copies `bytes`, which fit a block, to a free one.
    ///
    /// # Safety
    /// `self` must be the only record of `writer`'s blocks, and know of each that was sent.
    #[inline]
    pub(super) unsafe fn fill(
        &mut self,
        layout: &Layout,
        writer: usize,
        bytes: &[u8],
    ) -> Option<Body> {
        if self.free == 0 {
            self.collect(layout, writer);
        }
        let block = Some(self.free.trailing_zeros()).filter(|&block| block < BLOCKS)?;
        self.free &= self.free - 1;
        let to = layout.block(writer, block, bytes.len());
        sync::note_write(to.as_ptr(), bytes.len());
        // SAFETY: the block is mapped and long enough, and every reader has released it.
        unsafe { self.copier.copy_parts(&[bytes], bytes.len(), to.as_ptr()) };
        Some(Body { block, len: bytes.len() as u32 })
    }

    #[inline]
    pub(super) fn note_sent(&mut self, reader: usize, body: Body) {
        *self.sent[reader].get_or_insert(0) ^= 1 << body.block;
    }

    /// Takes the start of the next block back from its last readers' caches, which is most of the time of
    /// a short copy. The next body is often as long as the last, which had `len` bytes. A long one is copied by
    /// streaming stores or `rep movsb`, which on a Zen 5 take up to a quarter longer after a prefetch.
    #[inline]
    pub(super) fn prepare_next(&mut self, layout: &Layout, writer: usize, len: usize) {
        if self.free == 0 {
            self.collect(layout, writer);
        }
        if let block @ ..BLOCKS = self.free.trailing_zeros()
            && len < SHORTEST_STREAMED
        {
            prefetch_lines(layout.block(writer, block, len).as_ptr(), len, prefetch_for_write);
        }
    }

    #[cold]
    fn collect(&mut self, layout: &Layout, writer: usize) {
        self.free = u64::MAX >> (u64::BITS - BLOCKS);
        for (reader, &sent) in self.sent.iter().enumerate() {
            if let Some(sent) = sent
                && !layout.header(reader).has_ended()
            {
                self.free &= !(sent ^ layout.ring(writer, reader).released().load(Acquire));
            }
        }
    }
}

/// A reader's access to one writer's blocks.
pub(super) struct BlockReader(Arc<BufferOwner>);

impl BlockReader {
    pub(super) fn new(layout: &Layout, writer: usize, reader: usize) -> Self {
        let (layout, generation) = (layout.clone(), fork::generation());
        Self(BufferOwner::new(move |block| {
            // A forked child's copy of a lease must not free what its parent still reads.
            if generation == fork::generation() {
                let ring = layout.ring(writer, reader);
                sync::note_read(layout.block(writer, block, BLOCK).as_ptr(), BLOCK);
                ring.released().fetch_xor(1 << block, Release);
            }
        }))
    }

    /// # Safety
    /// `body` must have come out of the ring that `self` was made for, and be leased only once.
    #[inline]
    pub(super) unsafe fn lease(&self, layout: &Layout, writer: usize, body: Body) -> Lease {
        let start = layout.block(writer, body.block, body.len as usize);
        prefetch_lines(start.as_ptr(), READ_AHEAD.min(body.len as usize), prefetch);
        // SAFETY: the writer filled the block before it stamped the slot, and leaves it alone until
        // it is released. The owner keeps it mapped.
        unsafe { Lease::new(start, body.len, body.block, self.0.clone()) }
    }
}
