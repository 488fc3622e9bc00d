//! Sleeping until something happens.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;

use super::remote::Break;
use crate::channel::{Receiver, Sender, channel};

/// What a descriptor in a [`Poller`] stands for.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Mailbox,
    Signals,
    Listener,
    Connection(u32),
    Exit(u32),
    Output(u32),
}

impl Token {
    fn to_data(self) -> EventData {
        let (kind, index) = match self {
            Self::Mailbox => (0, 0),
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
            0 => Self::Mailbox,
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
pub(super) enum Notice {
    Exited { id: usize },
    Heard { link: usize, frame: Result<Vec<u8>, Break> },
    OutputFailed(io::Error),
    OutputFinished,
}

/// A channel that a [`Poller`] can wait on.
pub(super) struct Mailbox<T> {
    receiver: Receiver<T>,
    address: Address<T>,
}

/// The sending end of a [`Mailbox`].
pub(super) struct Address<T> {
    sender: Sender<T>,
    bell: Arc<OwnedFd>,
}

impl<T: Send + 'static> Mailbox<T> {
    pub(super) fn new() -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, receiver) = channel();
        Ok(Self { receiver, address: Address { sender, bell } })
    }

    pub(super) fn address(&self) -> Address<T> {
        Address { sender: self.address.sender.clone(), bell: Arc::clone(&self.address.bell) }
    }

    pub(super) fn take_all(&self) -> Vec<T> {
        let _ = rustix::io::read(self, &mut [0; 8]);
        self.receiver.try_iter().collect()
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.address.bell.as_fd()
    }
}

impl<T: Send + 'static> Address<T> {
    /// Does nothing if the mailbox has gone.
    pub(super) fn post(&self, message: T) {
        let _ = self.sender.send(message);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}
