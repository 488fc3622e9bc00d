//! Waking a thread that sleeps on descriptors, with no system call while it is awake.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

const IDLE: u8 = 0;
const SLEEPING: u8 = 1;
const NOTIFIED: u8 = 2;

pub(crate) struct Notifier {
    state: AtomicU8,
    event: OwnedFd,
}

impl Notifier {
    pub(crate) fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { state: AtomicU8::new(IDLE), event })
    }

    /// Ends the sleep in progress, or else the next one.
    pub(crate) fn notify(&self) {
        if self.state.swap(NOTIFIED, AcqRel) == SLEEPING {
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }

    /// Sleeps until the notifier rings, one of `watched` is ready, or `limit` has passed. Returns
    /// which are ready. One thread at a time may sleep.
    pub(crate) fn sleep<'a>(
        &'a self,
        watched: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
        limit: Option<Duration>,
    ) -> impl Iterator<Item = bool> {
        let watched =
            watched.into_iter().map(|(source, flags)| PollFd::from_borrowed_fd(source, flags));
        let mut polled: Vec<_> = [self.interest()].into_iter().chain(watched).collect();
        self.poll(&mut polled, limit);
        polled.into_iter().skip(1).map(|descriptor| !descriptor.revents().is_empty())
    }

    /// As `sleep`, for at most one descriptor to read. It does not allocate.
    pub(crate) fn sleep_on(
        &self,
        watched: Option<BorrowedFd<'_>>,
        limit: Option<Duration>,
    ) -> bool {
        let other = PollFd::from_borrowed_fd(watched.unwrap_or(self.event.as_fd()), PollFlags::IN);
        let mut polled = [self.interest(), other];
        self.poll(&mut polled[..1 + usize::from(watched.is_some())], limit);
        !polled[1].revents().is_empty()
    }

    fn interest(&self) -> PollFd<'_> {
        PollFd::new(&self.event, PollFlags::IN)
    }

    /// The first of `polled` is the notifier's own.
    fn poll(&self, polled: &mut [PollFd<'_>], limit: Option<Duration>) {
        let is_notified = self.state.swap(SLEEPING, AcqRel) == NOTIFIED;
        let limit = if is_notified { Some(Duration::ZERO) } else { limit };
        // An interrupted poll is a sleep that ends early.
        let _ = poll(polled, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
        self.state.swap(IDLE, AcqRel);
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(&self.event, &mut [0; 8]);
        }
    }
}
