//! Wakes a thread that sleeps on descriptors. Notifying a thread that is awake makes no system call.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

use super::poller::{self, EventFd, PollFd, is_ready, readable};

const IDLE: u8 = 0;
const SLEEPING: u8 = 1;
const NOTIFIED: u8 = 2;

pub(crate) struct Notifier {
    state: AtomicU8,
    event: EventFd,
}

impl Notifier {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { state: AtomicU8::new(IDLE), event: EventFd::new()? })
    }

    /// Ends the sleep in progress, or else the next one.
    pub(crate) fn notify(&self) {
        if self.state.swap(NOTIFIED, AcqRel) == SLEEPING {
            self.event.set();
        }
    }

    /// Sleeps until it is notified, one of `watched` is ready, or `limit` has passed. Returns whether
    /// each of `watched` is ready. Only one thread at a time may sleep.
    pub(crate) fn sleep<'a>(
        &'a self,
        mut fds: Vec<PollFd<'a>>,
        limit: Option<Duration>,
    ) -> Vec<bool> {
        fds.insert(0, readable(&self.event));
        self.wait(&mut fds, limit);
        fds[1..].iter().map(is_ready).collect()
    }

    /// As `sleep`, for at most one descriptor to read. It does not allocate.
    pub(crate) fn sleep_on(&self, watched: Option<&impl AsFd>, limit: Option<Duration>) -> bool {
        let mut fds = [readable(&self.event), watched.map_or(readable(&self.event), readable)];
        self.wait(&mut fds[..1 + usize::from(watched.is_some())], limit);
        is_ready(&fds[1])
    }

    /// `fds[0]` is the notifier's own descriptor.
    fn wait(&self, fds: &mut [PollFd<'_>], limit: Option<Duration>) {
        let is_notified = self.state.swap(SLEEPING, AcqRel) == NOTIFIED;
        // A failed wait counts as a sleep that ends early.
        let _ = poller::wait(fds, if is_notified { Some(Duration::ZERO) } else { limit });
        self.state.swap(IDLE, AcqRel);
        if is_ready(&fds[0]) {
            self.event.clear();
        }
    }
}
