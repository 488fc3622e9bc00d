//! The reading half of a connection.
//!
//! A read fills the rest of the frame in progress, in its final place, and then a scratch buffer
//! that all connections share. So a connection holds memory only while it is within a frame.

use std::io;
use std::net::TcpStream;

use super::frame::{HEADER, Header};
use super::vectored::{self, SpanMut};
use crate::contract::memory::Pages;

/// Where a frame's bytes go.
pub(super) enum Destination {
    /// To [`FrameSink::finish`], as a slice.
    Slice,
    Pages(Pages),
    Discard,
}

/// The receiver of one connection's frames.
pub(super) trait FrameSink {
    /// Returns the length and destination of the bytes after `header`, or `None` if it is malformed.
    fn begin(&mut self, header: Header) -> Option<(usize, Destination)>;

    /// Handles a complete frame. `bytes` is empty unless its destination is `Slice`.
    fn finish(&mut self, header: Header, destination: &Destination, bytes: &[u8]);
}

#[derive(Default)]
pub(super) struct Incoming {
    /// The start of a header.
    header: Vec<u8>,
    frame: Option<Partial>,
}

struct Partial {
    header: Header,
    len: usize,
    destination: Destination,
    /// Room for all `len` bytes, if the destination is `Slice`.
    bytes: Vec<u8>,
    filled: usize,
}

impl Incoming {
    /// Reads once, and returns whether there may be more.
    pub(super) fn read(
        &mut self,
        stream: &TcpStream,
        scratch: &mut [u8],
        sink: &mut impl FrameSink,
    ) -> io::Result<bool> {
        let (room, wanted) = match &mut self.frame {
            Some(Partial { destination: Destination::Slice, bytes, filled, len, .. }) => {
                (SpanMut::of(&mut bytes[*filled..]), *len - *filled)
            }
            Some(Partial { destination: Destination::Pages(pages), filled, len, .. }) => {
                (SpanMut::in_pages(pages, *filled), *len - *filled)
            }
            _ => (SpanMut::of(&mut []), 0),
        };
        let received = vectored::read(stream, [room, SpanMut::of(scratch)])?;
        self.advance(received.min(wanted), sink);
        self.take(&scratch[..received.saturating_sub(wanted)], sink)?;
        Ok(received == wanted + scratch.len())
    }

    /// Takes the next bytes of the stream, wherever they begin and end.
    pub(super) fn take(&mut self, mut bytes: &[u8], sink: &mut impl FrameSink) -> io::Result<()> {
        loop {
            if let Some(frame) = &mut self.frame {
                let (part, rest) = bytes.split_at(bytes.len().min(frame.len - frame.filled));
                match &frame.destination {
                    Destination::Slice => {
                        frame.bytes[frame.filled..][..part.len()].copy_from_slice(part)
                    }
                    Destination::Pages(pages) => {
                        pages.write(frame.filled, part).map_err(io::Error::other)?
                    }
                    Destination::Discard => {}
                }
                self.advance(part.len(), sink);
                bytes = rest;
            }
            let Some(header) = self.take_header(&mut bytes) else { return Ok(()) };
            let (len, destination) = sink.begin(header).ok_or(io::ErrorKind::InvalidData)?;
            if !matches!(destination, Destination::Slice) {
                self.frame =
                    Some(Partial { header, len, destination, bytes: Vec::new(), filled: 0 });
            } else if let Some(whole) = bytes.split_off(..len) {
                sink.finish(header, &destination, whole);
            } else {
                self.frame =
                    Some(Partial { header, len, destination, bytes: vec![0; len], filled: 0 });
            }
        }
    }

    fn take_header(&mut self, bytes: &mut &[u8]) -> Option<Header> {
        self.header
            .extend_from_slice(bytes.split_off(..bytes.len().min(HEADER - self.header.len()))?);
        let header = bytemuck::try_pod_read_unaligned(&self.header).ok()?;
        self.header.clear();
        Some(header)
    }

    /// Notes that `len` more bytes of the frame in progress are in place.
    fn advance(&mut self, len: usize, sink: &mut impl FrameSink) {
        if let Some(frame) = &mut self.frame {
            frame.filled += len;
        }
        if let Some(frame) = self.frame.take_if(|frame| frame.filled == frame.len) {
            sink.finish(frame.header, &frame.destination, &frame.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames of kind 0 are slices, those of kind 1 go to the pages, and the rest go nowhere.
    struct Recorder(Pages, Vec<Vec<u8>>);

    impl FrameSink for Recorder {
        fn begin(&mut self, header: Header) -> Option<(usize, Destination)> {
            let destination = match header.kind {
                0 => Destination::Slice,
                1 => Destination::Pages(self.0.slice(0, header.len).ok()?),
                _ => Destination::Discard,
            };
            Some((header.len, destination))
        }

        fn finish(&mut self, _: Header, destination: &Destination, bytes: &[u8]) {
            let mut bytes = bytes.to_vec();
            if let Destination::Pages(pages) = destination {
                bytes.resize(pages.len(), 0);
                pages.read(0, &mut bytes).unwrap();
            }
            self.1.push(bytes);
        }
    }

    #[test]
    fn frames_survive_being_cut_anywhere() {
        let frames: [(u32, &[u8]); 6] =
            [(0, b"one"), (1, &[7; 90]), (2, b"skipped"), (0, &[9; 70]), (1, b""), (0, b"")];
        let encode =
            |(kind, body): (u32, &[u8])| [Header::new(kind, body.len()).as_bytes(), body].concat();
        let stream = frames.map(encode).concat();
        for step in 1..=stream.len() {
            let mut recorder = Recorder(Pages::zeroed(100).unwrap(), Vec::new());
            let mut incoming = Incoming::default();
            for part in stream.chunks(step) {
                incoming.take(part, &mut recorder).unwrap();
            }
            assert_eq!(recorder.1, frames.map(|(kind, body)| if kind == 2 { b"" } else { body }));
        }
    }
}
