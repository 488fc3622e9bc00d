//! A connection that carries only `PeerDown` messages.

use std::io;

use super::PeerDown;
use crate::control::Framed;
use crate::net::poller::{PollFd, readable, writable};
use crate::net::{Stream, socket};

pub(super) struct Link {
    pub(super) pe: usize,
    /// If `false`, this is a watch, which carries nothing until one of its ends departs.
    pub(super) is_in_ring: bool,
    /// Whether this PE dialled.
    pub(super) is_outgoing: bool,
    pub(super) framed: Framed<Stream>,
}

impl Link {
    pub(super) fn new(pe: usize, is_in_ring: bool, is_outgoing: bool, stream: Stream) -> Self {
        Self { pe, is_in_ring, is_outgoing, framed: Framed::new(stream) }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = PollFd<'_>> {
        let socket = &self.framed.socket;
        [readable(socket)].into_iter().chain(self.framed.has_unsent().then(|| writable(socket)))
    }

    pub(super) fn queue(&mut self, down: &PeerDown) {
        self.framed.queue(down.to_frame().into());
    }

    /// Queues a message about another PE, if this link carries it.
    pub(super) fn forward(&mut self, down: &PeerDown) {
        if self.is_in_ring || down.pe == self.pe {
            self.queue(down);
        }
    }

    pub(super) fn is_delivered(&self) -> bool {
        !self.framed.has_unsent() && socket::is_delivered(&self.framed.socket)
    }

    /// Adds what has arrived to `into`, even if the link has then ended.
    pub(super) fn read(&mut self, num_pes: usize, into: &mut Vec<PeerDown>) -> io::Result<()> {
        while let Some(body) = self.framed.receive(PeerDown::MAX_BODY)? {
            into.push(PeerDown::parse(&body, num_pes).ok_or(io::ErrorKind::InvalidData)?);
        }
        Ok(())
    }
}
