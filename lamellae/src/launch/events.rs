//! The events that the launcher's loops wait for.

use std::io;
use std::sync::Arc;

use super::local_procs::HostStatus;
use crate::net::poller::{self, EventFd};
use crate::sys::{Receiver, Sender, channel};

pub(super) type Poller = poller::Poller<Token>;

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

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        let (kind, index) = match token {
            Token::EventQueue => (0, 0),
            Token::Signals => (1, 0),
            Token::Listener => (2, 0),
            Token::Connection(id) => (3, id),
            Token::Exit(id) => (4, id),
            Token::Output(source) => (5, source),
        };
        (kind << 32) | u64::from(index)
    }
}

impl From<u64> for Token {
    fn from(data: u64) -> Self {
        let index = data as u32;
        match data >> 32 {
            0 => Self::EventQueue,
            1 => Self::Signals,
            2 => Self::Listener,
            3 => Self::Connection(index),
            4 => Self::Exit(index),
            _ => Self::Output(index),
        }
    }
}

/// A message from one of the launcher's threads to the supervisor or host daemon.
pub(super) enum LaunchEvent {
    Exited { id: usize },
    Frame { link: usize, frame: Result<Vec<u8>, LinkError> },
    OutputFailed(io::Error),
    OutputFinished,
}

/// Why a link delivers no more frames.
pub(super) enum LinkError {
    Closed,
    Silent,
    /// What came in place of a frame.
    Noise(String),
}

/// What another host's frame means for the supervisor.
pub(super) enum RemoteEvent {
    Status(HostStatus),
    /// A host has failed, and no more status will come for its PEs.
    Failure(HostFailure),
}

pub(super) struct HostFailure {
    pub(super) line: String,
    pub(super) was_reached: bool,
    /// The PEs that had not exited.
    pub(super) lost: Vec<usize>,
}

/// A channel that a [`Poller`] can wait on.
pub(super) struct EventQueue<T> {
    receiver: Receiver<T>,
    sender: Sender<T>,
    event_fd: Arc<EventFd>,
}

/// The sending end of an [`EventQueue`].
pub(super) struct EventSender<T> {
    sender: Sender<T>,
    event_fd: Arc<EventFd>,
}

impl<T: Send + 'static> EventQueue<T> {
    /// `poller` reports [`Token::EventQueue`] while the queue holds a message.
    pub(super) fn new(poller: &Poller) -> io::Result<Self> {
        let event_fd = Arc::new(EventFd::new()?);
        poller.add(&event_fd, Token::EventQueue)?;
        let (sender, receiver) = channel();
        Ok(Self { receiver, sender, event_fd })
    }

    pub(super) fn sender(&self) -> EventSender<T> {
        EventSender { sender: self.sender.clone(), event_fd: self.event_fd.clone() }
    }

    pub(super) fn take_all(&self) -> Vec<T> {
        self.event_fd.clear();
        self.receiver.try_iter().collect()
    }
}

impl<T: Send + 'static> EventSender<T> {
    /// Does nothing if the queue has gone.
    pub(super) fn post(&self, message: T) {
        let _ = self.sender.send(message);
        self.event_fd.set();
    }
}
