//! A lock-free queue of batches from one PE to another.
//!
//! Each batch takes a slot of one cache line: a stamp, then the batch itself if it fits, so that a
//! small one costs its reader a single miss. Longer ones lie in the data area, in order, each
//! unbroken; both sides work out where from the lengths alone. A slot may instead hold a head, and name
//! the [staging block](super::staging) that has its body.
//!
//! The writer fills a batch and then stores its stamp (release), so a writer that dies halfway
//! leaves nothing to see. The reader loads the stamp (acquire), uses the batch, and then publishes
//! its position (release), which the writer loads (acquire) before it reuses the space.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::layout::LINE_PAIR;
use super::sync::{self, IS_MODEL, Shared, shared};
use crate::contract::MAX_HEAD;
use crate::contract::memory::Pages;
use crate::sys::copier::Copier;
use crate::sys::prefetch::{prefetch, prefetch_for_write};

const LINE: usize = 64;
pub(super) const SLOTS: u32 = if IS_MODEL { 16 } else { 128 };
const INLINE: usize = LINE - size_of::<u64>();
const DATA_START: usize = LINE_PAIR + SLOTS as usize * LINE;

/// Set in the reader's published position by a writer that found no room.
const STARVED: u64 = 1;

/// Set in the low half of a stamp if the slot has a head. From the lowest bit, that half then has the
/// body's length (16 bits), its block (8) and the head's length. Otherwise it is the batch's length.
const STAGED: u32 = 1 << 31;
const _: () = assert!(MAX_HEAD <= INLINE);

/// The used part of a staging block.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub(super) block: u32,
    pub(super) len: u32,
}

/// How much has passed through a ring. Both counts wrap.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    slots: u32,
    /// A multiple of `LINE`, which leaves the lowest bit for `STARVED`.
    bytes: u32,
}

impl Position {
    fn pack(self) -> u64 {
        u64::from(self.slots) << 32 | u64::from(self.bytes)
    }

    fn unpack(word: u64) -> Self {
        Self { slots: (word >> 32) as u32, bytes: (word & !STARVED) as u32 }
    }
}

/// The writer's private state.
#[derive(Default)]
pub(super) struct Writer {
    written: Position,
    /// The reader's position when last loaded. Loading it costs a cache miss.
    read: Position,
    copier: Copier,
}

#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    start: NonNull<u8>,
    data_bytes: u32,
    _mapped: PhantomData<&'a Pages>,
}

impl<'a> Ring<'a> {
    pub(super) const fn bytes(data_bytes: usize) -> usize {
        DATA_START + data_bytes
    }

    /// The longest batch. With a quarter, one always fits in an empty ring, and copying in and
    /// copying out overlap.
    pub(super) const fn max_batch(data_bytes: usize) -> usize {
        data_bytes / 4
    }

    /// `data_bytes` is a power of two.
    ///
    /// # Safety
    /// `at` must be a multiple of a cache line, and `pages` must have the ring's [bytes](Self::bytes) there.
    #[inline]
    pub(super) unsafe fn at(pages: &'a Pages, at: usize, data_bytes: usize) -> Self {
        debug_assert!(pages.address(at, Self::bytes(data_bytes)).is_some());
        // SAFETY: the address is within a mapping.
        let start = unsafe { NonNull::new_unchecked(pages.as_ptr().add(at)) };
        Self { start, data_bytes: data_bytes as u32, _mapped: PhantomData }
    }

    /// Appends a batch. If there is no room it returns `false`, and a `pop` that makes room says so.
    ///
    /// # Safety
    /// `writer` must be the only one ever used with this ring.
    #[inline(always)]
    pub(super) unsafe fn push(self, writer: &mut Writer, parts: &[&[u8]]) -> bool {
        let len = parts.iter().map(|part| part.len()).sum();
        let (to, next) = self.place(writer.written, len);
        if !self.fits(next, writer.read) && !self.look_for_room(writer, next) {
            return false;
        }
        sync::note_write(to, len);
        // SAFETY: `place` gave `len` bytes of the ring, and the reader is done with them.
        unsafe { writer.copier.copy_parts(parts, len, to) };
        self.publish(writer, next, len as u32);
        true
    }

    /// Appends `head`, with the body that `fill` gives, unless that fails or there is no room.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    #[inline]
    pub(super) unsafe fn push_staged(
        self,
        writer: &mut Writer,
        head: &[u8],
        fill: impl FnOnce() -> Option<Body>,
    ) -> Option<Body> {
        assert!(head.len() <= INLINE, "a head of {} bytes is too long", head.len());
        let (to, next) = self.place(writer.written, head.len());
        if !self.fits(next, writer.read) && !self.look_for_room(writer, next) {
            return None;
        }
        let body = fill()?;
        sync::note_write(to, head.len());
        // SAFETY: `place` gave so many bytes of the ring, and the reader is done with them.
        unsafe { ptr::copy_nonoverlapping(head.as_ptr(), to, head.len()) };
        self.publish(
            writer,
            next,
            STAGED | (head.len() as u32) << 24 | body.block << 16 | body.len,
        );
        Some(body)
    }

    #[inline]
    fn publish(self, writer: &mut Writer, next: Position, contents: u32) {
        let stamp = u64::from(next.slots) << 32 | u64::from(contents);
        self.stamp(writer.written).store(stamp, Release);
        writer.written = next;
    }

    /// Lends the next batch, or head and body, to `consume`. Returns `None` if there is none, or else
    /// whether the writer is waiting for room.
    ///
    /// # Safety
    /// `read` must be the only position ever used to read this ring.
    #[inline(always)]
    pub(super) unsafe fn pop(
        self,
        read: &mut Position,
        consume: impl FnOnce(&[u8], Option<Body>),
    ) -> Option<bool> {
        let contents = self.peek(*read)?;
        let (len, body) = match contents & STAGED {
            0 => (contents as usize, None),
            _ => {
                let body = Body { block: contents >> 16 & 0xff, len: contents & 0xffff };
                (((contents & !STAGED) >> 24) as usize, Some(body))
            }
        };
        let (from, next) = self.place(*read, len);
        *read = next;
        // SAFETY: `place` gave `len` bytes of the ring. The stamp shows that they are written, and
        // the writer leaves them alone until the swap below.
        consume(unsafe { slice::from_raw_parts(from, len) }, body);
        sync::note_read(from, len);
        // Short batches publish the position only now and then, which cannot starve the writer.
        let is_due = len > INLINE || next.slots % (SLOTS / 8) == 0;
        Some(is_due && self.published().swap(next.pack(), AcqRel) & STARVED != 0)
    }

    #[inline]
    pub(super) fn has_batch_at(self, read: Position) -> bool {
        self.peek(read).is_some()
    }

    /// The low half of the stamp at `read`, if it has been written.
    #[inline]
    fn peek(self, read: Position) -> Option<u32> {
        let stamp = self.stamp(read).load(Acquire);
        ((stamp >> 32) as u32 == read.slots.wrapping_add(1)).then_some(stamp as u32)
    }

    /// Whether more than `batches` have been written. The reader may be taking them meanwhile, and the
    /// writer reusing their slots.
    pub(super) fn has_had_more_than(self, batches: u32) -> bool {
        let stamp = self.stamp(Position { slots: batches, bytes: 0 }).load(Acquire);
        ((stamp >> 32) as u32).wrapping_sub(batches).cast_signed() > 0
    }

    /// Starts to load the slot after the first `batches`.
    #[inline]
    pub(super) fn prefetch_slot(self, batches: u32) {
        prefetch(self.address(Self::slot(Position { slots: batches, bytes: 0 })));
    }

    /// As `prefetch_slot`, for the writer.
    #[inline]
    pub(super) fn prepare_slot(self, batches: u32) {
        prefetch_for_write(self.address(Self::slot(Position { slots: batches, bytes: 0 })));
    }

    #[cold]
    fn look_for_room(self, writer: &mut Writer, next: Position) -> bool {
        let mut published = self.published().load(Acquire);
        if published & STARVED == 0 && !self.fits(next, Position::unpack(published)) {
            // One word holds flag and position, so either this sees the reader's next move, or
            // that move sees the flag.
            published = self.published().fetch_or(STARVED, AcqRel);
        }
        writer.read = Position::unpack(published);
        self.fits(next, writer.read)
    }

    #[inline]
    fn fits(self, written: Position, read: Position) -> bool {
        written.slots.wrapping_sub(read.slots) <= SLOTS
            && written.bytes.wrapping_sub(read.bytes) <= self.data_bytes
    }

    /// Where a batch of `len` bytes at `position` lies, and the position after it.
    #[inline]
    fn place(self, position: Position, len: usize) -> (*mut u8, Position) {
        let slots = position.slots.wrapping_add(1);
        if len <= INLINE {
            let after_stamp = self.address(Self::slot(position) + size_of::<u64>());
            return (after_stamp, Position { slots, ..position });
        }
        assert!(
            len <= Self::max_batch(self.data_bytes as usize),
            "a batch of {len} bytes is too long"
        );
        let padded = len.next_multiple_of(LINE) as u32;
        let offset = position.bytes & (self.data_bytes - 1);
        let (skipped, offset) = match self.data_bytes - offset {
            until_end if until_end < padded => (until_end, 0),
            _ => (0, offset),
        };
        let bytes = position.bytes.wrapping_add(skipped + padded);
        (self.address(DATA_START + offset as usize), Position { slots, bytes })
    }

    #[inline]
    fn slot(position: Position) -> usize {
        LINE_PAIR + (position.slots % SLOTS) as usize * LINE
    }

    #[inline]
    fn stamp(self, position: Position) -> &'a Shared<AtomicU64> {
        // SAFETY: a slot is mapped and aligned, and its first word is only ever used atomically.
        shared(unsafe { AtomicU64::from_ptr(self.address(Self::slot(position)).cast()) })
    }

    #[inline]
    fn published(self) -> &'a Shared<AtomicU64> {
        // SAFETY: the ring's first word is mapped and aligned, and only ever used atomically.
        shared(unsafe { AtomicU64::from_ptr(self.address(0).cast()) })
    }

    /// The reader's bits for its writer's [staging blocks](super::staging).
    #[inline]
    pub(super) fn released(self) -> &'a Shared<AtomicU64> {
        // SAFETY: this word of the ring is mapped and aligned, and only ever used atomically.
        shared(unsafe { AtomicU64::from_ptr(self.address(LINE).cast()) })
    }

    #[inline]
    fn address(self, offset: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_wrap_at_two_to_the_32() {
        const DATA: usize = 4096;
        let pages = Pages::zeroed(Ring::bytes(DATA)).unwrap();
        // SAFETY: the pages have the ring's length.
        let ring = unsafe { Ring::at(&pages, 0, DATA) };
        let mut read =
            Position { slots: u32::MAX - 200, bytes: 0u32.wrapping_sub(9 * DATA as u32) };
        let mut writer = Writer { written: read, read, ..Writer::default() };
        ring.published().store(read.pack(), Release);
        let batch = |n: usize| vec![n as u8; 1 + n * 37 % Ring::max_batch(DATA)];

        let (mut sent, mut received) = (0, 0);
        while received < 1000 {
            // SAFETY: the ring has one writer.
            while unsafe { ring.push(&mut writer, &[&batch(sent)]) } {
                sent += 1;
            }
            // SAFETY: the ring has one reader.
            let starved =
                unsafe { ring.pop(&mut read, |bytes, _| assert_eq!(bytes, batch(received))) };
            assert!(starved == Some(true) || batch(received).len() <= INLINE);
            received += 1;
        }
        assert!(read.slots < 1000 && read.bytes < 1 << 30);
    }
}
