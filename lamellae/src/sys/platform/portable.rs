//! The calls of `linux/mod.rs`, for one process on any Unix. Those that only save time decline.

use std::hash::{DefaultHasher, Hash};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, fs, io, ptr};

use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, park, unpark_one};

/// There is no such fence, so every thread runs its own.
pub fn fence_all_threads() -> bool {
    false
}

pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let is_unchanged = || word.load(SeqCst) == expected;
    // SAFETY: nothing else parks on the word's address, and the callbacks neither panic nor park.
    unsafe {
        park(
            ptr::from_ref(word).addr(),
            is_unchanged,
            || {},
            |_, _| {},
            DEFAULT_PARK_TOKEN,
            deadline,
        )
    };
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    // SAFETY: as in `futex_wait`.
    unsafe { unpark_one(ptr::from_ref(word).addr(), |_| DEFAULT_UNPARK_TOKEN) };
}

pub(crate) fn yield_now() {
    std::thread::yield_now();
}

pub(crate) fn this_core() -> Option<usize> {
    None
}

/// All of them.
pub fn allowed_cores() -> Vec<usize> {
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

pub(crate) fn move_to_core(_: usize) -> Option<()> {
    None
}

/// # Safety
/// It asks for nothing, since it copies nothing.
pub(super) unsafe fn copy_from_process(_: u32, _: usize, _: *mut u8, _: usize) -> bool {
    false
}

pub(crate) fn populate(_: *mut u8, _: usize) -> io::Result<bool> {
    Ok(false)
}

pub(crate) fn is_resident(_: *mut u8) -> bool {
    false
}

/// The system chooses its own pages.
pub fn advise_huge_pages(_: usize, _: usize) {}

/// Leaves the writing to the next sync.
pub fn start_writeback(_: &fs::File, _: std::ops::Range<u64>) {}

/// Hashes the program's length, which matters only to a transport of the program's own.
pub fn hash_binaries(hasher: &mut DefaultHasher, is_embedded: bool) -> Result<(), String> {
    let len = env::current_exe().and_then(fs::metadata).map(|file| file.len());
    len.ok().filter(|_| !is_embedded).hash(hasher);
    Ok(())
}
