//! The reading half of a connection.
//!
//! A read fills the rest of the frame in progress, in its final place, and then a scratch buffer
//! from a pool that all connections share. So a connection holds memory only while it is within a frame.

use std::io;
use std::net::TcpStream;

use super::MAX_BATCH;
use super::frame::{HEADER, Header};
use super::vectored::{self, SpanMut};
use crate::contract::memory::Pages;
use crate::contract::{LeasableBuffer, Lease};
use crate::net::socket;
use crate::sys::copy::copy_bytes;
use crate::transports::buffers::Buffers;

/// How far into its buffer the longest frame may start.
const SLACK: usize = 4 << 10;
pub(super) const BUFFER_LEN: usize = SLACK + super::MAX_BATCH;

/// What is read after the rest of a frame. The next is likely to be long too, and to start here.
const AFTER_FRAME: usize = SLACK / 2;

/// Where a frame's bytes go.
pub(super) enum Destination {
    /// To [`FrameSink::finish`], as a slice.
    Slice,
    Pages(Pages),
    Discard,
}

/// Leases a part of the bytes that it comes with, if it can.
pub(super) type Leaser<'a> = &'a dyn Fn(&[u8]) -> Option<Lease>;

/// The receiver of one connection's frames.
pub(super) trait FrameSink {
    /// Returns the length and destination of the bytes after `header`, or `None` if it is malformed.
    fn begin(&mut self, header: Header) -> Option<(usize, Destination)>;

    /// Handles a complete frame. `bytes` is empty unless its destination is `Slice`.
    fn finish(
        &mut self,
        header: Header,
        destination: &Destination,
        bytes: &[u8],
        lease: Leaser<'_>,
    );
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
    /// If the destination is `Slice`: a buffer, and where in it all `len` bytes go.
    buffer: Option<(LeasableBuffer, usize)>,
    filled: usize,
}

impl Incoming {
    /// Reads once, and returns how many bytes came and whether there may be more.
    pub(super) fn read(
        &mut self,
        stream: &TcpStream,
        buffers: &mut Buffers,
        sink: &mut impl FrameSink,
    ) -> io::Result<(usize, bool)> {
        let (room, wanted) = match &mut self.frame {
            Some(Partial { buffer: Some((buffer, start)), filled, len, .. }) => {
                (SpanMut::of(&mut buffer.bytes_mut()[*start..][*filled..*len]), *len - *filled)
            }
            Some(Partial { destination: Destination::Pages(pages), filled, len, .. }) => {
                (SpanMut::in_pages(pages, *filled), *len - *filled)
            }
            _ => (SpanMut::of(&mut []), 0),
        };
        let (mut scratch, more) =
            (buffers.take(BUFFER_LEN)?, if wanted > 0 { AFTER_FRAME } else { MAX_BATCH });
        let received = match &mut scratch.bytes_mut()[..more] {
            only if wanted == 0 => socket::read(stream, only)?,
            after => vectored::read(stream, [room, SpanMut::of(after)])?,
        };
        self.advance(received.min(wanted), buffers, sink);
        self.take(scratch, received.saturating_sub(wanted), buffers, sink)?;
        Ok((received, received == wanted + more))
    }

    /// Takes the next bytes of the stream, which `scratch` has up to `end`, wherever they begin and end.
    pub(super) fn take(
        &mut self,
        scratch: LeasableBuffer,
        end: usize,
        buffers: &mut Buffers,
        sink: &mut impl FrameSink,
    ) -> io::Result<()> {
        let mut bytes = &scratch.bytes()[..end];
        loop {
            if let Some(frame) = &mut self.frame {
                let (part, rest) = bytes.split_at(bytes.len().min(frame.len - frame.filled));
                if let Some((buffer, start)) = &mut frame.buffer {
                    copy_bytes(
                        &mut buffer.bytes_mut()[*start + frame.filled..][..part.len()],
                        part,
                    );
                } else if let Destination::Pages(pages) = &frame.destination {
                    pages.write(frame.filled, part).map_err(io::Error::other)?;
                }
                self.advance(part.len(), buffers, sink);
                bytes = rest;
            }
            let Some(header) = self.take_header(&mut bytes) else {
                buffers.give(scratch);
                return Ok(());
            };
            let (len, destination) = sink.begin(header).ok_or(io::ErrorKind::InvalidData)?;
            let is_slice = matches!(destination, Destination::Slice);
            if is_slice && let Some(whole) = bytes.split_off(..len) {
                sink.finish(header, &destination, whole, &|part| buffers.lease(&scratch, part));
            } else if is_slice && end - bytes.len() <= SLACK && scratch.is_free() {
                // The frame stays where it has begun.
                let (filled, start) = (bytes.len(), end - bytes.len());
                self.frame = Some(Partial {
                    header,
                    len,
                    destination,
                    buffer: Some((scratch, start)),
                    filled,
                });
                return Ok(());
            } else {
                let buffer = if is_slice { Some((buffers.take(BUFFER_LEN)?, 0)) } else { None };
                self.frame = Some(Partial { header, len, destination, buffer, filled: 0 });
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
    fn advance(&mut self, len: usize, buffers: &mut Buffers, sink: &mut impl FrameSink) {
        if let Some(frame) = &mut self.frame {
            frame.filled += len;
        }
        let Some(frame) = self.frame.take_if(|frame| frame.filled == frame.len) else { return };
        let Some((buffer, start)) = frame.buffer else {
            return sink.finish(frame.header, &frame.destination, &[], &|_| None);
        };
        let bytes = &buffer.bytes()[start..][..frame.len];
        sink.finish(frame.header, &frame.destination, bytes, &|part| buffers.lease(&buffer, part));
        buffers.give(buffer);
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

        fn finish(&mut self, _: Header, destination: &Destination, bytes: &[u8], _: Leaser<'_>) {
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
            let (mut incoming, mut buffers) = (Incoming::default(), Buffers::default());
            for part in stream.chunks(step) {
                let mut scratch = buffers.take(BUFFER_LEN).unwrap();
                scratch.bytes_mut()[..part.len()].copy_from_slice(part);
                incoming.take(scratch, part.len(), &mut buffers, &mut recorder).unwrap();
            }
            assert_eq!(recorder.1, frames.map(|(kind, body)| if kind == 2 { b"" } else { body }));
        }
    }
}
