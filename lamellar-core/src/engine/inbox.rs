//! Taking in what the transport delivers. No user code runs here.

use lamellae::Event;

use super::Engine;
use super::frame::{self, Kind};
use super::work::{Batch, Work};

/// For each peer, the long batch whose pieces are arriving.
pub(super) type Assemblies = Box<[Vec<u8>]>;

impl Engine {
    /// Polls the transport, unless another thread is doing so. Returns whether it had anything.
    #[inline]
    pub(super) fn receive(&self) -> bool {
        let Some(mut assemblies) = self.receiving.try_lock() else { return false };
        let mut received = false;
        self.transport.poll(&mut |event| {
            received = true;
            match event {
                Event::Batch { source, bytes } => match frame::runs(bytes).next() {
                    Some((header, piece)) if header.tag.kind() == Kind::Piece => {
                        self.assemble(
                            source,
                            &mut assemblies[source],
                            header.object as usize,
                            &bytes[piece],
                        );
                    }
                    _ => self.accept(source, bytes),
                },
                Event::Departed { pe, how } => {
                    assemblies[pe] = Vec::new();
                    self.accept_departure(pe, &how);
                }
                _ => {}
            }
        });
        received
    }

    fn assemble(&self, source: usize, whole: &mut Vec<u8>, len: usize, piece: &[u8]) {
        if whole.is_empty() {
            *whole = self.pool.take(len);
        }
        whole.extend_from_slice(piece);
        if whole.len() == len {
            self.accept_owned(source, std::mem::take(whole));
        }
    }

    /// Handlers run from a copy, so that one that blocks holds up nothing in the transport.
    pub(super) fn accept(&self, source: usize, batch: &[u8]) {
        if let messages @ 1.. = self.sort(source, batch) {
            self.enqueue(Work::Batch(Batch::new(source, self.pool.join(&[batch]), messages)));
        }
    }

    pub(super) fn accept_owned(&self, source: usize, batch: Vec<u8>) {
        match self.sort(source, &batch) {
            0 => self.pool.give(batch),
            messages => self.enqueue(Work::Batch(Batch::new(source, batch, messages))),
        }
    }

    /// Acts on every run that needs no handler, and returns the number of messages that do.
    fn sort(&self, source: usize, batch: &[u8]) -> u32 {
        let mut messages = 0;
        for (header, body) in frame::runs(batch) {
            let (team, body) = (&self.world, &batch[body]);
            match header.tag.kind() {
                Kind::Send | Kind::Forward | Kind::Request => {
                    team.ledger.count_arrived(source, header.count);
                    messages += header.count;
                }
                Kind::Reply | Kind::Failure => self.accept_replies(source, team, header, body),
                Kind::Receipt => self.accept_receipt(source, body),
                Kind::Parcel => team.accept_parcel(self, source, header.count, body),
                Kind::Broken => team.accept_breakage(header.count, body),
                Kind::Piece => unreachable!("a piece has its batch to itself"),
            }
        }
        messages
    }
}
