//! Descriptors that a forked child does not keep open.
//!
//! Peers and launchers learn of a death when the process's connections close, and a child's copies
//! would keep them open. Linux has no close-on-fork flag, so a fork handler closes the copies.

use std::cell::Cell;

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::IdSet;

type Table = MutexGuard<'static, IdSet<RawFd>>;

/// Locked across each open, close and fork, so that a child sees the exact set. It is the standard
/// lock, since releasing `parking_lot`'s in a child could wait for a thread that the child lacks.
static TO_CLOSE: Mutex<IdSet<RawFd>> =
    Mutex::new(IdSet::with_hasher(foldhash::fast::FixedState::with_seed(0)));

thread_local! {
    /// This has no destructor, so that a thread can fork while it exits.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<Table>>> = const { Cell::new(None) };
}

fn lock() -> Table {
    TO_CLOSE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A socket or pipe that a forked child replaces with an unconnected socket.
pub(crate) struct CloseOnFork<T: AsFd>(ManuallyDrop<T>);

impl<T: AsFd> CloseOnFork<T> {
    /// Forks wait while `open` runs.
    pub(crate) fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        super::watch();
        let mut table = lock();
        let opened = open()?;
        table.insert(opened.as_fd().as_raw_fd());
        Ok(Self(ManuallyDrop::new(opened)))
    }
}

/// As [`CloseOnFork`], for a descriptor that stays open as long as this process.
pub(crate) fn close_on_fork(descriptor: BorrowedFd<'static>) {
    super::watch();
    lock().insert(descriptor.as_raw_fd());
}

impl<T: AsFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for CloseOnFork<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        let mut table = lock();
        table.remove(&self.as_fd().as_raw_fd());
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Like the other two handlers, this may run several times for one fork.
pub(super) fn before_fork() {
    let held = HELD_FOR_FORK.take().unwrap_or_else(|| ManuallyDrop::new(lock()));
    HELD_FOR_FORK.set(Some(held));
}

pub(super) fn in_parent() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

/// Neither allocates nor frees. The numbers stay in use, since the child has copies of their owners.
pub(super) fn in_child() {
    let Some(mut table) = HELD_FOR_FORK.take().map(ManuallyDrop::into_inner) else { return };
    let numbers = ManuallyDrop::new(std::mem::take(&mut *table));
    let Some(&first) = numbers.iter().next() else { return };
    // SAFETY: the calls are async-signal-safe, and the child has no other thread. Each number is open
    // again before its owner can use it, or else the child ends.
    unsafe {
        // Free a descriptor first, in case the process is at its limit.
        libc::close(first);
        let dead_end = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0);
        for &number in numbers.iter().filter(|&&number| number != dead_end) {
            if libc::dup3(dead_end, number, libc::O_CLOEXEC) < 0 {
                libc::abort();
            }
        }
        if dead_end != first {
            libc::close(dead_end);
        }
    }
}
