//! A connection that carries only notices.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::PollFlags;

use crate::membership::PeerDown;
use crate::net::{Stream, socket};

pub(super) struct Link {
    pub(super) pe: usize,
    /// If not, it is a watch, and carries only the notices about its own ends.
    pub(super) is_in_ring: bool,
    /// Whether this PE made the call.
    pub(super) is_outgoing: bool,
    stream: Stream,
    unsent: Vec<u8>,
    unread: Vec<u8>,
}

impl Link {
    pub(super) fn new(pe: usize, is_in_ring: bool, is_outgoing: bool, stream: Stream) -> Self {
        Self { pe, is_in_ring, is_outgoing, stream, unsent: Vec::new(), unread: Vec::new() }
    }

    pub(super) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let writing = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        (self.stream.as_fd(), PollFlags::IN | writing)
    }

    pub(super) fn queue(&mut self, peer_down: &PeerDown) {
        self.unsent.extend(peer_down.encode());
    }

    /// Queues a notice about another PE than this one, if the link carries it.
    pub(super) fn forward(&mut self, peer_down: &PeerDown) {
        if self.is_in_ring || peer_down.pe == self.pe {
            self.queue(peer_down);
        }
    }

    /// A broken link drops what it holds, and the next read reports it.
    pub(super) fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let written = socket::write(&self.stream, &self.unsent).unwrap_or(self.unsent.len());
            self.unsent.drain(..written);
        }
    }

    pub(super) fn is_delivered(&self) -> bool {
        self.unsent.is_empty() && socket::is_delivered(&self.stream)
    }

    /// Adds what has arrived to `peer_downs`, even if the link has then ended.
    pub(super) fn read(
        &mut self,
        num_pes: usize,
        peer_downs: &mut Vec<PeerDown>,
    ) -> io::Result<()> {
        let mut room = [0; 4096];
        loop {
            let len = socket::read(&self.stream, &mut room)?;
            if len == 0 {
                return Ok(());
            }
            self.unread.extend_from_slice(&room[..len]);
            let mut rest = &self.unread[..];
            peer_downs.extend(std::iter::from_fn(|| PeerDown::take(&mut rest, num_pes)));
            if rest.len() >= PeerDown::LONGEST {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.unread = rest.to_vec();
        }
    }
}
