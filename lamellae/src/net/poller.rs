//! Waiting on descriptors: [`Poller`] for a long-lived set, [`wait`] for a set that changes with
//! each call, and [`EventFd`] to wake either from another thread.
//!
//! A limit of `None` waits for ever. A signal may end any wait early, with nothing ready.

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub(crate) use rustix::event::PollFd;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

/// Older kernels take an epoll timeout as 31 bits of milliseconds.
const LONGEST_EPOLL: Duration = Duration::from_secs(24 * 60 * 60);

/// An epoll set, in which each descriptor has a token of type `T`. Unlike [`wait`], it reports
/// descriptors in the order in which they became ready.
pub(crate) struct Poller<T>(OwnedFd, PhantomData<fn(T) -> T>);

impl<T: From<u64> + Into<u64>> Poller<T> {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?, PhantomData))
    }

    /// Reports `token` whenever `fd` is readable.
    pub(crate) fn add(&self, fd: impl AsFd, token: T) -> io::Result<()> {
        self.add_with(fd, token, false)
    }

    /// As [`add`](Self::add) and then [`want_write`](Self::want_write), with no gap between them.
    pub(crate) fn add_with(&self, fd: impl AsFd, token: T, write: bool) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(token.into()), interest(write))?)
    }

    /// Reports `token` once for each time that something arrives on `fd`, however long that stays readable.
    pub(crate) fn add_edge_triggered(&self, fd: impl AsFd, token: T) -> io::Result<()> {
        Ok(epoll::add(
            &self.0,
            fd,
            EventData::new_u64(token.into()),
            EventFlags::IN | EventFlags::ET,
        )?)
    }

    /// Sets whether `fd` is also reported when it is writable. This fails only if it is not in the set.
    pub(crate) fn want_write(&self, fd: impl AsFd, token: T, on: bool) -> io::Result<()> {
        Ok(epoll::modify(&self.0, fd, EventData::new_u64(token.into()), interest(on))?)
    }

    /// Closing `fd` would not remove it while a child holds a copy between fork and exec.
    pub(crate) fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// Waits for the tokens of the descriptors that are ready.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> io::Result<Vec<T>> {
        let limit = deadline.and_then(until).map(|limit| limit.min(LONGEST_EPOLL));
        let mut events = [MaybeUninit::uninit(); 1024];
        match epoll::wait(&self.0, &mut events, timespec(limit).as_ref()) {
            Ok((ready, _)) => Ok(ready.iter().map(|event| event.data.u64().into()).collect()),
            Err(Errno::INTR) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }

    /// Visits up to `N` descriptors that are ready now, with one system call and no allocation.
    #[inline(always)]
    pub(crate) fn poll<const N: usize>(&self, mut visit: impl FnMut(T, Readiness)) {
        let mut events = [MaybeUninit::uninit(); N];
        if let Ok((ready, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
            for &mut epoll::Event { flags, data, .. } in ready {
                let (can_read, can_write) =
                    (flags != EventFlags::OUT, flags.contains(EventFlags::OUT));
                visit(data.u64().into(), Readiness { can_read, can_write });
            }
        }
    }
}

/// The set is readable whenever one of its descriptors is ready.
impl<T> AsFd for Poller<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) struct Readiness {
    /// Also set by a hang-up or an error, which a read then reports.
    pub(crate) can_read: bool,
    pub(crate) can_write: bool,
}

pub(crate) fn readable(fd: &impl AsFd) -> PollFd<'_> {
    PollFd::new(fd, PollFlags::IN)
}

pub(crate) fn writable(fd: &impl AsFd) -> PollFd<'_> {
    PollFd::new(fd, PollFlags::OUT)
}

/// Whether the last [`wait`] found `fd` ready, closed or failed.
pub(crate) fn is_ready(fd: &PollFd<'_>) -> bool {
    !fd.revents().is_empty()
}

/// Waits for one of `fds` to be ready, and returns whether any is.
pub(crate) fn wait(fds: &mut [PollFd<'_>], limit: Option<Duration>) -> io::Result<bool> {
    match poll(fds, timespec(limit).as_ref()) {
        Err(Errno::INTR) => Ok(false),
        count => Ok(count? > 0),
    }
}

/// The limit for a wait that ends at `deadline`.
pub(crate) fn until(deadline: Instant) -> Option<Duration> {
    Some(deadline.saturating_duration_since(Instant::now()))
}

fn interest(write: bool) -> EventFlags {
    if write { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN }
}

fn timespec(limit: Option<Duration>) -> Option<Timespec> {
    limit?.try_into().ok()
}

/// A descriptor that is readable from a [`set`](Self::set) until the next [`clear`](Self::clear).
pub(crate) struct EventFd(OwnedFd);

impl EventFd {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub(crate) fn set(&self) {
        // This fails only if the counter is full, and the descriptor is then readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
