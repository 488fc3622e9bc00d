//! Linux's own calls.

mod binaries;

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr};

pub use binaries::hash_binaries;
use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
use rustix::thread::{CpuSet, futex, membarrier, sched_getaffinity, sched_setaffinity};

/// Runs a fence on every thread of this process. Returns `false` if the kernel refuses.
pub fn fence_all_threads() -> bool {
    let register =
        |_| membarrier(RegisterPrivateExpedited).and_then(|()| membarrier(PrivateExpedited));
    membarrier(PrivateExpedited).or_else(register).is_ok()
}

/// A private futex would not reach other processes.
const BETWEEN_PROCESSES: futex::Flags = futex::Flags::empty();

/// Sleeps if `word` is `expected`, until a wake or the `limit`. It may return early.
#[inline(always)]
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
    let _ = futex::wait(word, BETWEEN_PROCESSES, expected, limit.as_ref());
}

#[inline(always)]
pub(crate) fn futex_wake(word: &AtomicU32) {
    let _ = futex::wake(word, BETWEEN_PROCESSES, 1);
}

#[inline(always)]
pub(crate) fn yield_now() {
    rustix::thread::sched_yield();
}

pub(crate) fn this_core() -> Option<usize> {
    // SAFETY: the call has no arguments. rustix's own reads the vDSO, which crashes under valgrind.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

/// Those on which this thread may run, in increasing order.
pub fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).ok();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_none_or(|allowed| allowed.is_set(core)))
        .collect()
}

/// Moves this thread, whose affinity ends as it was.
pub(crate) fn move_to_core(core: usize) -> Option<()> {
    let (allowed, mut only) = (sched_getaffinity(None).ok()?, CpuSet::new());
    only.set(core);
    sched_setaffinity(None, &only).ok()?;
    sched_setaffinity(None, &allowed).ok()
}

/// Copies `len` bytes from `address` in `process`, and returns whether it could copy them all.
///
/// # Safety
/// `to` must be writable for `len` bytes.
pub(super) unsafe fn copy_from_process(
    process: u32,
    address: usize,
    to: *mut u8,
    len: usize,
) -> bool {
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < len {
        let local = libc::iovec { iov_base: to.wrapping_add(done).cast(), iov_len: len - done };
        let remote = libc::iovec {
            iov_base: ptr::with_exposed_provenance_mut(address + done),
            iov_len: len - done,
        };
        // SAFETY: the kernel writes only within the caller's range, and checks the remote address itself.
        let read =
            unsafe { libc::process_vm_readv(process.cast_signed(), &local, 1, &remote, 1, 0) };
        let Ok(read @ 1..) = usize::try_from(read) else { return false };
        done += read;
    }
    true
}

/// Takes the memory behind whole pages. Returns `false` if they have to be written instead, as before Linux 5.14.
pub(crate) fn populate(start: *mut u8, len: usize) -> io::Result<bool> {
    // SAFETY: populating pages changes none of their contents.
    if unsafe { libc::madvise(start.cast(), len, libc::MADV_POPULATE_WRITE) } == 0 {
        return Ok(true);
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::EINVAL) => Ok(false),
        _ => Err(io::Error::from_raw_os_error(libc::ENOMEM)),
    }
}

fn page_of(address: *mut u8) -> *mut u8 {
    address.map_addr(|it| it - it % rustix::param::page_size())
}

pub(crate) fn is_resident(address: *mut u8) -> bool {
    let mut status = 0;
    // SAFETY: the call reads no memory, and writes one byte for the one page.
    unsafe { libc::mincore(page_of(address).cast(), 1, &mut status) == 0 && status & 1 == 1 }
}

/// Asks for huge pages. The range is rounded outwards: advice on only a part of a mapping would split it,
/// and growing it would then copy it.
pub fn advise_huge_pages(address: usize, len: usize) {
    let page = page_of(ptr::without_provenance_mut(address));
    // SAFETY: this advice changes neither the contents of any memory nor the access to it.
    unsafe { libc::madvise(page.cast(), address - page.addr() + len, libc::MADV_HUGEPAGE) };
}

/// Has the kernel start to write a range of `file` to the disk, and drop what it has written from its cache.
pub fn start_writeback(file: &File, range: Range<u64>) {
    let (offset, len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the call takes only numbers, and this advice changes no contents.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), offset, len, libc::POSIX_FADV_DONTNEED) };
}
