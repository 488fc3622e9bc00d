//! What every target checks beside its own claims: that no input makes a parser take much memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The inputs have a few KiB. The most that one may claim is a batch, of 128 KiB.
const MOST_BYTES: usize = 1 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(start, layout) }
    }
}

pub fn run(check: fn(&[u8]), input: &[u8]) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    check(input);
    let taken = PEAK.load(Relaxed) - before;
    assert!(taken <= MOST_BYTES, "{} bytes of input took {taken} of memory", input.len());
}
