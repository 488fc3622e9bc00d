//! Handing batches to the transport, and keeping those that it has no room for.

use std::collections::VecDeque;

use super::Engine;
use super::frame::{HEADER, Header, Kind};
use crate::codec::{self, Value};

/// Batches that wait for one peer, oldest first.
#[derive(Default)]
pub(super) struct Backlog {
    batches: VecDeque<Vec<u8>>,
    /// How much of the oldest has gone, in pieces.
    sent: usize,
}

impl Engine {
    /// Sends `parts` as one batch of any length, after those sent before. It never waits.
    #[inline]
    pub(crate) fn transmit(&self, pe: usize, parts: &[&[u8]]) {
        if self.is_forked() {
            return;
        }
        if pe == self.my_pe {
            if let [batch] = parts {
                return self.accept(pe, batch, |batch| self.enqueue_batch(batch));
            }
        } else if self.try_transmit(pe, parts) {
            return;
        }
        self.transmit_owned(pe, self.pool.join(parts));
    }

    /// As `transmit`, for two headers and a body of at most two parts.
    #[inline]
    pub(crate) fn transmit_after(&self, pe: usize, [outer, inner]: [&[u8]; 2], body: &[&[u8]]) {
        let mut parts = [outer, inner, &[], &[]];
        parts[2..2 + body.len()].copy_from_slice(body);
        self.transmit(pe, &parts[..2 + body.len()]);
    }

    /// Sends a step of one of the runtime's rare protocols.
    #[cold]
    pub(crate) fn transmit_value(&self, pe: usize, header: Header, step: &impl Value) {
        let bytes = codec::to_bytes(step).expect("the runtime's own values can be encoded");
        self.transmit(pe, &[header.as_bytes(), &bytes]);
    }

    /// Sends `parts` as one batch to another PE, if that takes no copy of ours.
    #[inline]
    fn try_transmit(&self, pe: usize, parts: &[&[u8]]) -> bool {
        parts.iter().map(|part| part.len()).sum::<usize>() <= self.limits.max_batch
            && !self.backlogged.contains(pe)
            && self.transport.try_send(pe, parts)
    }

    pub(super) fn transmit_owned(&self, pe: usize, batch: Vec<u8>) {
        if self.is_forked() {
            return;
        }
        if pe == self.my_pe {
            return self.accept_owned(pe, batch);
        }
        let backlog = &mut *self.peers[pe].backlog.lock();
        backlog.batches.push_back(batch);
        self.backlogged.insert(pe);
        self.drain(pe, backlog);
    }

    /// Offers the waiting batches again. Returns whether anything was taken.
    #[inline]
    pub(super) fn retry_backlogs(&self) -> bool {
        let mut moved = false;
        self.backlogged.for_each(|pe| moved |= self.drain(pe, &mut self.peers[pe].backlog.lock()));
        moved
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    fn drain(&self, pe: usize, backlog: &mut Backlog) -> bool {
        let mut moved = false;
        while let Some(batch) = backlog.batches.front() {
            let Some(sent) = self.offer(pe, batch, backlog.sent) else { return moved };
            moved = true;
            backlog.sent += sent;
            if backlog.sent == batch.len() {
                backlog.sent = 0;
                backlog.batches.pop_front().into_iter().for_each(|batch| self.pool.give(batch));
            }
        }
        self.backlogged.remove(pe);
        moved
    }

    /// Offers `batch`, or its piece at `from`. Returns how many of its bytes were taken.
    fn offer(&self, pe: usize, batch: &[u8], from: usize) -> Option<usize> {
        if batch.len() <= self.limits.max_batch {
            return self.transport.try_send(pe, &[batch]).then_some(batch.len());
        }
        let piece = &batch[from..batch.len().min(from + self.limits.max_batch - HEADER)];
        let header = Header::alone(Kind::Piece, batch.len() as u64, 0);
        self.transport.try_send(pe, &[header.as_bytes(), piece]).then_some(piece.len())
    }
}
