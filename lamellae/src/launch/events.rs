//! Sleeping until something happens.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;

use super::remote::LinkError;
use crate::sys::{Receiver, Sender, channel};

/// What a descriptor in a [`Poller`] stands for.
#[derive(Clone, Copy)]
pub(super) enum Token {
    EventQueue,
    Signals,
    Listener,
    Connection(u32),
    Exit(u32),
    Output(u32),
}

impl Token {
    fn to_data(self) -> EventData {
        let (kind, index) = match self {
            Self::EventQueue => (0, 0),
            Self::Signals => (1, 0),
            Self::Listener => (2, 0),
            Self::Connection(id) => (3, id),
            Self::Exit(id) => (4, id),
            Self::Output(source) => (5, source),
        };
        EventData::new_u64((kind << 32) | u64::from(index))
    }

    fn from_data(data: EventData) -> Self {
        let index = data.u64() as u32;
        match data.u64() >> 32 {
            0 => Self::EventQueue,
            1 => Self::Signals,
            2 => Self::Listener,
            3 => Self::Connection(index),
            4 => Self::Exit(index),
            _ => Self::Output(index),
        }
    }
}

/// An epoll set. Unlike `poll`, it reports descriptors in the order in which they became ready.
pub(super) struct Poller(OwnedFd);

impl Poller {
    const BATCH: usize = 1024;
    /// Older kernels take the timeout as 31 bits of milliseconds.
    const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Reports `token` whenever `fd` can be read.
    pub(super) fn add(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, token.to_data(), EventFlags::IN)?)
    }

    /// Says whether to report `fd` when it can be written, too.
    pub(super) fn want_write(&self, fd: impl AsFd, token: Token, on: bool) -> io::Result<()> {
        let flags = if on { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.0, fd, token.to_data(), flags)?)
    }

    /// Closing is not enough: a child between fork and exec may hold a copy of `fd`.
    pub(super) fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// What is ready. May return early, with nothing.
    pub(super) fn wait(&self, deadline: Option<Instant>) -> io::Result<Vec<Token>> {
        let timeout = deadline.map(|deadline| {
            let left = deadline.saturating_duration_since(Instant::now()).min(Self::LONGEST_SLEEP);
            Timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ }
        });
        let mut events = Vec::with_capacity(Self::BATCH);
        match epoll::wait(&self.0, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(events.iter().map(|event| Token::from_data(event.data)).collect())
    }
}

/// What the launcher's other threads tell the supervisor.
pub(super) enum LaunchEvent {
    Exited { id: usize },
    Frame { link: usize, frame: Result<Vec<u8>, LinkError> },
    OutputFailed(io::Error),
    OutputFinished,
}

/// A channel that a [`Poller`] can wait on.
pub(super) struct EventQueue<T> {
    receiver: Receiver<T>,
    handle: EventSender<T>,
}

/// The sending end of a [`EventQueue`].
pub(super) struct EventSender<T> {
    sender: Sender<T>,
    event_fd: Arc<OwnedFd>,
}

impl<T: Send + 'static> EventQueue<T> {
    pub(super) fn new() -> io::Result<Self> {
        let event_fd = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, receiver) = channel();
        Ok(Self { receiver, handle: EventSender { sender, event_fd } })
    }

    pub(super) fn sender(&self) -> EventSender<T> {
        EventSender {
            sender: self.handle.sender.clone(),
            event_fd: Arc::clone(&self.handle.event_fd),
        }
    }

    pub(super) fn take_all(&self) -> Vec<T> {
        let _ = rustix::io::read(self, &mut [0; 8]);
        self.receiver.try_iter().collect()
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.event_fd.as_fd()
    }
}

impl<T: Send + 'static> EventSender<T> {
    /// Does nothing if the queue has gone.
    pub(super) fn post(&self, message: T) {
        let _ = self.sender.send(message);
        let _ = rustix::io::write(&self.event_fd, &1u64.to_ne_bytes());
    }
}
