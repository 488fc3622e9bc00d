//! Whether a writer copies into shared memory through its cache, or past it.
//!
//! An ordinary store first takes its line from the last reader. Between cores that share no cache, as on two
//! chiplets or sockets, that takes three times as long as a streaming store to main memory. Between those that
//! share one it is quicker, for the reader too. Threads move, so a writer times both ways now and then.

use std::cell::RefCell;
use std::time::Instant;

use super::copy::{HAS_STREAMING, NEVER_SLOW, copy_nonoverlapping, copy_shared, copy_streaming};

/// A shorter copy is over before a streaming one would have reached memory.
pub(crate) const SHORTEST_STREAMED: usize = 8 << 10;

/// The copies from one trial to the next. It is prime, so that trials fall on every part of a message.
const PERIOD: u8 = 127;
/// The first trial comes once the pages have been touched.
const FIRST_PERIOD: u8 = 67;
/// The period after a trial that favoured the other way.
const SHORT_PERIOD: u8 = 5;
/// So many of those in a row change the way, since any one may meet an interrupt or a page fault.
const TRIALS_TO_CHANGE: u8 = 3;

/// How much slower cached stores must be, since streaming costs the reader too.
const MARGIN: f32 = 1.75;

/// A trial times two copies: one in the present way, and then one in the other.
pub(crate) struct Copier {
    streams: bool,
    /// The copies until the next trial has ended.
    copies_left: u8,
    contrary_trials: u8,
    /// The nanoseconds for each byte of a trial's first copy.
    present_time: f32,
}

impl Default for Copier {
    fn default() -> Self {
        Self { streams: false, copies_left: FIRST_PERIOD, contrary_trials: 0, present_time: 0.0 }
    }
}

impl Copier {
    /// Copies `parts`, which have `len` bytes in all, one after another.
    ///
    /// # Safety
    /// `to` must be writable for `len` bytes, and nothing else may use those meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn copy_parts(&mut self, parts: &[&[u8]], len: usize, mut to: *mut u8) {
        if len > NEVER_SLOW {
            // SAFETY: the caller vouches for the target.
            return unsafe { self.copy_long_parts(parts, to) };
        }
        for part in parts {
            // SAFETY: as above.
            unsafe {
                to.copy_from_nonoverlapping(part.as_ptr(), part.len());
                to = to.add(part.len());
            }
        }
    }

    /// Inlined, this would delay a short message by a tenth.
    ///
    /// # Safety
    /// As for `copy_parts`.
    #[cold]
    #[inline(never)]
    unsafe fn copy_long_parts(&mut self, parts: &[&[u8]], mut to: *mut u8) {
        for part in parts {
            // SAFETY: the caller vouches for the target.
            unsafe {
                if HAS_STREAMING && part.len() >= SHORTEST_STREAMED {
                    self.copy_long(part.as_ptr(), to, part.len());
                } else {
                    copy_nonoverlapping(part.as_ptr(), to, part.len());
                }
                to = to.add(part.len());
            }
        }
    }

    /// # Safety
    /// As for [`copy_streaming`].
    unsafe fn copy_long(&mut self, from: *const u8, to: *mut u8, len: usize) {
        let copy = if self.streams_next() { copy_streaming } else { copy_shared };
        let start = self.times_next().then(Instant::now);
        // SAFETY: the caller vouches for both ranges.
        unsafe { copy(from, to, len) };
        self.record(start.map(|start| start.elapsed().as_nanos() as f32 / len as f32));
    }

    fn streams_next(&self) -> bool {
        self.streams != (self.copies_left == 1)
    }

    fn times_next(&self) -> bool {
        self.copies_left <= 2
    }

    /// Counts a copy, with its nanoseconds for each byte if it was timed.
    fn record(&mut self, time: Option<f32>) {
        self.copies_left -= 1;
        match time {
            Some(time) if self.copies_left == 0 => self.end_trial(time),
            Some(time) => self.present_time = time,
            None => {}
        }
    }

    fn end_trial(&mut self, other_time: f32) {
        let times = (self.present_time, other_time);
        let (streamed, cached) = if self.streams { times } else { (times.1, times.0) };
        let is_contrary = (cached > MARGIN * streamed) != self.streams;
        self.contrary_trials = if is_contrary { self.contrary_trials + 1 } else { 0 };
        if self.contrary_trials == TRIALS_TO_CHANGE {
            (self.streams, self.contrary_trials) = (!self.streams, 0);
        }
        self.copies_left = if self.contrary_trials > 0 { SHORT_PERIOD } else { PERIOD };
    }
}

/// As [`copy_shared`], into memory that another core is likely to read next.
///
/// # Safety
/// As for that.
#[inline]
pub(crate) unsafe fn copy_for_peer(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        if len <= NEVER_SLOW {
            copy_shared(from, to, len);
        } else {
            copy_long_for_peer(from, to, len);
        }
    }
}

/// Cuts a copy evenly, so that a trial takes only a small part of a long one.
///
/// # Safety
/// As for [`copy_shared`].
#[inline(never)]
unsafe fn copy_long_for_peer(from: *const u8, to: *mut u8, len: usize) {
    /// The C library streams a longer copy by itself.
    const LONGEST: usize = 16 << 20;
    thread_local! {
        static COPIER: RefCell<Copier> = RefCell::default();
    }
    let overlaps = from.addr().abs_diff(to.addr()) < len;
    if !HAS_STREAMING || overlaps || !(SHORTEST_STREAMED..=LONGEST).contains(&len) {
        // SAFETY: the caller vouches for both ranges.
        return unsafe { copy_shared(from, to, len) };
    }
    let piece = len.div_ceil(len.div_ceil(32 << 10)).next_multiple_of(64);
    COPIER.with_borrow_mut(|copier| {
        for at in (0..len).step_by(piece) {
            // SAFETY: the piece lies within both ranges.
            unsafe { copier.copy_long(from.add(at), to.add(at), piece.min(len - at)) };
        }
    });
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// Makes `count` trials, in which the two ways take these times. Gives how many copies streamed, and how many did not.
    fn run(copier: &mut Copier, count: usize, [cached, streamed]: [f32; 2]) -> [usize; 2] {
        let (mut ways, mut timed) = ([0, 0], 0);
        while timed < 2 * count {
            let streams = copier.streams_next();
            ways[usize::from(!streams)] += 1;
            timed += usize::from(copier.times_next());
            copier.record(copier.times_next().then_some(if streams { streamed } else { cached }));
        }
        ways
    }

    #[test]
    fn a_long_copy_is_whole_either_way() {
        let from = Vec::from_iter((1..=251).cycle().take(3 << 20));
        for len in [SHORTEST_STREAMED, SHORTEST_STREAMED + 1, 100_001, from.len()] {
            let mut to = vec![0_u8; from.len() + 4];
            // SAFETY: both ranges lie within their vectors.
            unsafe { copy_for_peer(from.as_ptr(), to[3..].as_mut_ptr(), len) };
            assert!(to[3..][..len] == from[..len] && to[2] == 0 && to[3 + len] == 0);
        }
    }

    #[test]
    fn the_choice_follows_the_cores_and_outlasts_interrupts() {
        let (mut copier, near, far) = (Copier::default(), [0.05, 0.04], [0.15, 0.04]);
        run(&mut copier, 2, [100.0, 0.04]);
        run(&mut copier, 1, near);
        assert_eq!(run(&mut copier, 2, near), [2, 252]);
        assert_eq!(run(&mut copier, 3, far), [3, 134]);
        assert_eq!(run(&mut copier, 2, far), [252, 2]);
        assert_eq!(run(&mut copier, 3, near), [134, 3]);
        assert_eq!(run(&mut copier, 2, near), [2, 252]);
    }
}
