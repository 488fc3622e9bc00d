//! Batches, and the acks for them.

use bytemuck::Zeroable;

use super::{EndpointState, PendingEvent};
use crate::contract::Result;
use crate::transports::ofi::buffers::Buffer;
use crate::transports::ofi::frame::{ACK, ACK_REQUEST, BATCH, FRAME, HEADER, Header};
use crate::transports::ofi::operation::{Operation, Posting, Work};

/// A numbered frame. An ack request has nothing after its header.
pub(super) struct Received {
    buffer: Buffer,
    len: usize,
}

impl EndpointState {
    /// As [`Lamellae::try_send`](crate::Lamellae::try_send).
    pub(in crate::transports::ofi) fn try_send(&mut self, pe: usize, parts: &[&[u8]]) -> bool {
        let peer = &mut self.peers[pe];
        if peer.departure.is_some() {
            return true;
        }
        let has_room = peer.window.has_room();
        peer.was_refused |= !has_room;
        if has_room {
            self.send(pe, BATCH, parts);
        }
        has_room
    }

    /// Asks `pe` for an ack, which settles its line.
    pub(in crate::transports::ofi) fn request_ack(&mut self, pe: usize) {
        self.send(pe, ACK_REQUEST, &[]);
    }

    pub(in crate::transports::ofi) fn request_missing_acks(&mut self) {
        for pe in 0..self.peers.len() {
            if self.departure_of(pe).is_none() && !self.peers[pe].window.is_drained() {
                self.request_ack(pe);
            }
        }
    }

    fn send(&mut self, pe: usize, kind: u32, parts: &[&[u8]]) {
        let window = &mut self.peers[pe].window;
        let number = if kind == ACK { 0 } else { window.next_number() };
        let (token, source) = (self.token, self.my_pe as u32);
        let header = Header { token, source, kind, number, received: window.take_ack() };
        let filled = self.buffers.take(&mut self.endpoint, FRAME).and_then(|buffer| {
            let mut len = 0;
            for part in [bytemuck::bytes_of(&header)].iter().chain(parts) {
                buffer.pages.write(len, part)?;
                len += part.len();
            }
            Ok(Operation { pe, work: Work::Send, buffer, len, done: None })
        });
        match filled {
            Ok(operation) => self.submit(operation),
            Err(error) => self.fault(pe, error),
        }
    }

    #[allow(unsafe_code)]
    pub(in crate::transports::ofi) fn post_receives(&mut self) -> Result<()> {
        while self.receives < self.wanted_receives {
            let buffer = self.buffers.take(&mut self.endpoint, FRAME)?;
            let mut receive =
                Operation { pe: self.my_pe, work: Work::Receive, buffer, len: FRAME, done: None };
            // SAFETY: `posted` keeps it until the completion, or until the endpoint has stopped.
            match unsafe { receive.post(&mut self.endpoint) } {
                Posting::Started(context) => self.posted.insert(context, receive),
                Posting::Failed(code) => return Err(self.endpoint.library.error(code, "receive")),
                Posting::NoRoom | Posting::Injected => {
                    self.buffers.recycle(receive.buffer);
                    break;
                }
            };
            self.receives += 1;
        }
        Ok(())
    }

    /// Acts on a message of `len` bytes, unless it is not from a living PE of this job.
    pub(super) fn receive(&mut self, buffer: Buffer, len: usize) {
        self.receives -= 1;
        let mut header = Header::zeroed();
        let is_good = buffer.pages.read(0, bytemuck::bytes_of_mut(&mut header)).is_ok()
            && header.is_good(len, self.token, self.peers.len());
        let pe = header.source as usize;
        if !is_good || pe == self.my_pe || self.departure_of(pe).is_some() {
            return self.buffers.recycle(buffer);
        }
        let peer = &mut self.peers[pe];
        peer.window.confirm(header.received);
        self.needs_wake |= peer.window.has_room() && std::mem::take(&mut peer.was_refused);
        if header.kind == ACK {
            return self.buffers.recycle(buffer);
        }
        let (mut next, mut is_asked) =
            (peer.window.arrive(header.number, Received { buffer, len }), false);
        while let Some(Received { buffer, len }) = next {
            match buffer.pages.slice(HEADER, len - HEADER) {
                Ok(batch) if !batch.is_empty() => {
                    self.pending.push(PendingEvent::Batch(pe, batch));
                    self.pending_buffers.push(buffer);
                }
                _ => {
                    is_asked = true;
                    self.buffers.recycle(buffer);
                }
            }
            next = peer.window.next_early();
        }
        if is_asked || peer.window.owes_ack() {
            self.send(pe, ACK, &[]);
        }
    }
}
