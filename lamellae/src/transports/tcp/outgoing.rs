//! The writing half of a connection. Bytes are copied only if the socket has no room for them.

use std::collections::VecDeque;
use std::net::TcpStream;

use super::frame::{BATCH, Header, STAGED};
use super::vectored::{self, Span};
use crate::contract::memory::{Done, Pages};
use crate::net::socket;
use crate::sys::newer_std::pop_front_if;

/// A frame up to this length is joined first, which is quicker than a vectored write.
const JOINED: usize = 512;

#[derive(Default)]
pub(super) struct Outgoing {
    queue: VecDeque<Chunk>,
    /// How much of the first chunk has gone.
    sent: usize,
    /// Whether the queue holds a batch. It never holds two.
    pub(super) holds_batch: bool,
    /// Puts and gets that await their responses, oldest first.
    pub(super) pending: VecDeque<PendingAccess>,
    pub(super) is_closed: bool,
}

pub(super) struct PendingAccess {
    /// Where a get's bytes go.
    pub(super) into: Option<Pages>,
    pub(super) done: Done,
}

enum Chunk {
    Batch(Vec<u8>),
    Bytes(Vec<u8>),
    Pages(Pages),
}

/// What follows a header.
pub(super) enum Body<'a> {
    Borrowed(&'a [&'a [u8]]),
    Pages(Pages),
}

impl Chunk {
    fn len(&self) -> usize {
        match self {
            Self::Batch(bytes) | Self::Bytes(bytes) => bytes.len(),
            Self::Pages(pages) => pages.len(),
        }
    }

    fn span(&self, from: usize) -> Span<'_> {
        match self {
            Self::Batch(bytes) | Self::Bytes(bytes) => Span::of(&bytes[from..]),
            Self::Pages(pages) => Span::in_pages(pages, from),
        }
    }
}

impl Outgoing {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Sends a frame after the others. With no `stream` yet, it waits in the queue.
    pub(super) fn send(&mut self, stream: Option<&TcpStream>, header: Header, body: Body<'_>) {
        let stream = stream.filter(|_| self.is_empty());
        let parts = match body {
            Body::Borrowed(parts) => parts,
            Body::Pages(pages) => {
                self.queue.extend([Chunk::Bytes(header.as_bytes().into()), Chunk::Pages(pages)]);
                if let Some(stream) = stream {
                    self.flush(stream);
                }
                return;
            }
        };
        let frame = || [header.as_bytes()].into_iter().chain(parts.iter().copied());
        let write = |stream| match frame().map(<[u8]>::len).sum() {
            len @ ..=JOINED => socket::write(stream, &join(frame())[..len]),
            _ => vectored::write(stream, frame().map(Span::of)),
        };
        let mut written = match stream.map(write) {
            Some(Ok(written)) => written,
            // The reading half reports the broken connection.
            Some(Err(_)) => return,
            None => 0,
        };
        let mut rest = Vec::new();
        for part in frame() {
            rest.extend_from_slice(part.get(written..).unwrap_or_default());
            written = written.saturating_sub(part.len());
        }
        if !rest.is_empty() {
            let is_batch = matches!(header.kind, BATCH | STAGED);
            self.holds_batch |= is_batch;
            self.queue.push_back(if is_batch { Chunk::Batch(rest) } else { Chunk::Bytes(rest) });
        }
    }

    /// Writes what fits of the queue, with one system call.
    pub(super) fn flush(&mut self, stream: &TcpStream) {
        if self.is_empty() {
            return;
        }
        let starts = [self.sent].into_iter().chain(std::iter::repeat(0));
        let spans = self.queue.iter().zip(starts).map(|(chunk, at)| chunk.span(at));
        match vectored::write(stream, spans) {
            Ok(written) => self.sent += written,
            Err(_) => return self.discard(),
        }
        while let Some(chunk) = pop_front_if(&mut self.queue, |chunk| chunk.len() <= self.sent) {
            self.sent -= chunk.len();
            self.holds_batch &= !matches!(chunk, Chunk::Batch(_));
        }
    }

    pub(super) fn discard(&mut self) {
        (self.queue, self.sent, self.holds_batch) = Default::default();
    }
}

fn join<'a>(parts: impl Iterator<Item = &'a [u8]>) -> [u8; JOINED] {
    let (mut joined, mut at) = ([0; JOINED], 0);
    for part in parts {
        joined[at..][..part.len()].copy_from_slice(part);
        at += part.len();
    }
    joined
}
