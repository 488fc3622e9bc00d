//! A PE's shared state: the rings that it watches, the futex that it sleeps on, and its exit status.
//!
//! # Why no wake-up is lost
//!
//! A PE polls only the rings whose bit is set in its header. A writer pushes a batch, fences, and
//! loads its bit; if that is clear, it sets it and notifies the PE. Before sleeping, the PE clears
//! every bit, fences, and checks those rings once more. One of the two fences comes first, so either
//! the PE sees the batch or the writer sees a clear bit. `NOTIFIED` stays set until a sleeper
//! consumes it. In steady traffic the bit stays set, and a writer only reads it from its cache.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::layout::LINE_PAIR;
use super::sync::{self, Shared, fence, futex_wait, futex_wake, shared};
use crate::contract::Departure;
use crate::contract::memory::Pages;
use crate::sys::newer_std::truncated;
use crate::sys::platform::read_process;

const MAPPED: &str = "the peer header is mapped";

const WAKE_STATE: usize = 0;
const STATUS: usize = 8;
const REASON_LEN: usize = 16;
const PROCESS_ID: usize = 24;
const TOKEN: usize = 32;
const TOKEN_ADDRESS: usize = 40;
const ENDED: usize = 48;
/// In a cache line of its own, since it changes often.
const RUN_STATE: usize = LINE_PAIR / 2;
const REASON: usize = LINE_PAIR;
const MAX_REASON: usize = 1024;
/// Apart from all that changes often, since every wait in a barrier may read it.
const CORE: usize = REASON + MAX_REASON;
/// A bit for each PE. A second such set follows, of the PEs that this one has given up.
const WATCHED: usize = CORE + LINE_PAIR;

// The values of the futex word at `WAKE_STATE`.
const IDLE: u32 = 0;
const SLEEPING: u32 = 1;
const NOTIFIED: u32 = 2;

/// How a PE left. It is the low half of the status word, below the departure's sequence number.
#[derive(Clone, Copy)]
pub(super) enum Exit {
    Goodbye = 1,
    GaveUp = 2,
    Died = 3,
}

#[derive(Clone, Copy)]
pub(super) struct PeerHeader<'a> {
    pages: &'a Pages,
    start: usize,
    num_pes: usize,
}

impl<'a> PeerHeader<'a> {
    pub(super) fn bytes(num_pes: usize) -> usize {
        WATCHED + 2 * bit_set_bytes(num_pes)
    }

    /// # Safety
    /// `start` must be a multiple of a cache line, and `pages` must have the header's [bytes](Self::bytes) there.
    #[inline]
    pub(super) unsafe fn at(pages: &'a Pages, start: usize, num_pes: usize) -> Self {
        Self { pages, start, num_pes }
    }

    /// Tells this PE that `writer` has just pushed a batch.
    #[inline(always)]
    pub(super) fn announce(self, writer: usize) {
        fence(SeqCst);
        if self.watched(writer / 64).load(Relaxed) & 1 << (writer % 64) == 0 {
            self.watch(writer);
            self.notify();
        }
    }

    pub(super) fn watch(self, writer: usize) {
        self.watched(writer / 64).fetch_or(1 << (writer % 64), AcqRel);
    }

    /// Visits the writers whose rings may hold something.
    #[inline]
    pub(super) fn for_each_watched(self, mut visit: impl FnMut(usize)) {
        for word in 0..self.num_pes.div_ceil(64) {
            for_each_bit(word, self.watched(word).load(Acquire), &mut visit);
        }
    }

    /// Stops watching every ring, and visits those that must be checked once more.
    pub(super) fn unwatch_all(self, mut look_again: impl FnMut(usize)) {
        for word in 0..self.num_pes.div_ceil(64) {
            let bits = self.watched(word).swap(0, AcqRel);
            fence(SeqCst);
            for_each_bit(word, bits, &mut look_again);
        }
    }

    pub(super) fn notify(self) {
        if self.wake_state().swap(NOTIFIED, AcqRel) == SLEEPING {
            futex_wake(self.wake_state());
        }
    }

    /// Always wakes the futex, since a PE may have died between its store and its own wake.
    pub(super) fn notify_unconditionally(self) {
        self.wake_state().swap(NOTIFIED, AcqRel);
        futex_wake(self.wake_state());
    }

    /// Sleeps unless notified since the last call. Only one thread at a time may sleep.
    pub(super) fn sleep(self, limit: Option<Duration>) {
        if self.wake_state().swap(SLEEPING, AcqRel) != NOTIFIED {
            futex_wait(self.wake_state(), SLEEPING, limit);
        }
        self.wake_state().swap(IDLE, AcqRel);
    }

    /// The word in which this PE says [where it runs](super::scheduling): its core's number plus 1, or 0.
    #[inline]
    pub(super) fn core(self) -> &'a AtomicU32 {
        self.half_word(CORE)
    }

    /// The word in which this PE says whether it runs.
    #[inline]
    pub(super) fn run_state(self) -> &'a AtomicU32 {
        self.half_word(RUN_STATE)
    }

    /// Publishes this PE's process id and token. The PE calls this before it sends anything.
    pub(super) fn publish_process(self) {
        self.word(PROCESS_ID).store(std::process::id().into(), Relaxed);
        self.word(TOKEN).store(RandomState::new().hash_one(()), Relaxed);
        self.word(TOKEN_ADDRESS).store(self.address(TOKEN).addr() as u64, Relaxed);
    }

    /// This PE's process, if the caller may read its memory. Finding the token there shows that the
    /// id means the same process to both, which it need not in a container.
    pub(super) fn readable_process(self) -> Option<u32> {
        let process = self.word(PROCESS_ID).load(Relaxed) as u32;
        let mut token = [0; size_of::<u64>()];
        let is_readable =
            read_process(process, self.word(TOKEN_ADDRESS).load(Relaxed) as usize, &mut token);
        (is_readable && u64::from_ne_bytes(token) == self.word(TOKEN).load(Relaxed))
            .then_some(process)
    }

    /// Stores why this PE gave up. Only the PE itself calls this, once, before `set_exit`.
    pub(super) fn set_reason(self, reason: &str) {
        let reason = truncated(reason, MAX_REASON);
        self.pages.write(self.start + REASON, reason.as_bytes()).expect(MAPPED);
        sync::note_write(self.address(REASON), reason.len());
        self.word(REASON_LEN).store(reason.len() as u64, Release);
    }

    /// Records that this PE has left, unless that is known already.
    pub(super) fn set_exit(self, exit: Exit, sequence: u32) {
        let status = u64::from(sequence) << 32 | exit as u64;
        let _ = self.word(STATUS).compare_exchange(0, status, AcqRel, Acquire);
    }

    #[inline]
    pub(super) fn has_left(self) -> bool {
        self.word(STATUS).load(Acquire) != 0
    }

    /// Records that this PE's process has ended, however it left.
    pub(super) fn set_ended(self) {
        self.word(ENDED).store(1, Release);
    }

    /// Whether this PE can read nothing any more. One that has only left may still hold leases.
    pub(super) fn has_ended(self) -> bool {
        self.word(ENDED).load(Acquire) != 0
    }

    /// Records that this PE goes on without `pe`, which may be running still.
    pub(super) fn give_up(self, pe: usize) {
        self.given_up(pe / 64).fetch_or(1 << (pe % 64), AcqRel);
    }

    pub(super) fn has_given_up(self, pe: usize) -> bool {
        self.given_up(pe / 64).load(Acquire) & 1 << (pe % 64) != 0
    }

    /// The sequence number and kind of this PE's departure, as `observer` should report it.
    pub(super) fn departure(self, observer: usize) -> Option<(u32, Departure)> {
        let status = self.word(STATUS).load(Acquire);
        let how = match status as u32 {
            0 => return None,
            _ if self.has_given_up(observer) => {
                Departure::Unreachable("is lost: it had given this PE up before it ended".into())
            }
            exit if exit == Exit::Goodbye as u32 => Departure::Goodbye,
            exit if exit == Exit::GaveUp as u32 => Departure::Failed(self.reason()),
            _ => Departure::died(),
        };
        Some(((status >> 32) as u32, how))
    }

    fn reason(self) -> String {
        let mut reason = vec![0; MAX_REASON.min(self.word(REASON_LEN).load(Acquire) as usize)];
        self.pages.read(self.start + REASON, &mut reason).expect(MAPPED);
        sync::note_read(self.address(REASON), reason.len());
        String::from_utf8_lossy(&reason).into_owned()
    }

    fn address(self, offset: usize) -> *const u8 {
        self.pages.as_ptr().wrapping_add(self.start + offset)
    }

    fn wake_state(self) -> &'a Shared<AtomicU32> {
        shared(self.half_word(WAKE_STATE))
    }

    #[inline]
    fn watched(self, word: usize) -> &'a Shared<AtomicU64> {
        self.word(WATCHED + word * size_of::<u64>())
    }

    fn given_up(self, word: usize) -> &'a Shared<AtomicU64> {
        self.word(WATCHED + bit_set_bytes(self.num_pes) + word * size_of::<u64>())
    }

    #[inline]
    fn word(self, offset: usize) -> &'a Shared<AtomicU64> {
        // SAFETY: the word is in the header and aligned, and only ever used atomically.
        shared(unsafe { AtomicU64::from_ptr(self.checked_address(offset).cast()) })
    }

    #[inline]
    fn half_word(self, offset: usize) -> &'a AtomicU32 {
        // SAFETY: as in `word`.
        unsafe { AtomicU32::from_ptr(self.checked_address(offset).cast()) }
    }

    /// The check of a constant `offset` is optimised away.
    #[inline]
    fn checked_address(self, offset: usize) -> *mut u8 {
        assert!(
            offset.is_multiple_of(8) && (offset < WATCHED || offset < Self::bytes(self.num_pes))
        );
        self.address(offset).cast_mut()
    }
}

fn bit_set_bytes(num_pes: usize) -> usize {
    num_pes.div_ceil(8).next_multiple_of(LINE_PAIR)
}

#[inline]
fn for_each_bit(word: usize, mut bits: u64, visit: &mut impl FnMut(usize)) {
    while bits != 0 {
        visit(word * 64 + bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}
