//! The reading half of a connection.
//!
//! A read fills the rest of the frame in progress, in its final place, and then a scratch buffer
//! that all connections share. So a connection holds memory only while it is within a frame.

use std::io;
use std::net::TcpStream;

use super::frame::{HEADER, Header};
use super::vectored::{self, Room};
use crate::memory::Pages;

/// Where a frame's bytes go.
pub(super) enum Place {
    /// To [`Frames::finish`], as a slice.
    Slice,
    Pages(Pages),
    Nowhere,
}

/// What takes the frames of one connection.
pub(super) trait Frames {
    /// Checks a header, and says how many bytes follow it and where they go. `None` means that it
    /// is malformed.
    fn begin(&mut self, header: Header) -> Option<(usize, Place)>;

    /// Takes a frame that is whole. `bytes` is empty unless its place is `Slice`.
    fn finish(&mut self, header: Header, place: &Place, bytes: &[u8]);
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
    place: Place,
    /// All `len` bytes, if the place is `Slice`.
    bytes: Vec<u8>,
    filled: usize,
}

impl Incoming {
    /// Reads once, and returns whether there may be more.
    pub(super) fn read(
        &mut self,
        stream: &TcpStream,
        scratch: &mut [u8],
        frames: &mut impl Frames,
    ) -> io::Result<bool> {
        let (room, wanted) = match &mut self.frame {
            Some(Partial { place: Place::Slice, bytes, filled, len, .. }) => {
                (Room::of(&mut bytes[*filled..]), *len - *filled)
            }
            Some(Partial { place: Place::Pages(pages), filled, len, .. }) => {
                (Room::in_pages(pages, *filled), *len - *filled)
            }
            _ => (Room::of(&mut []), 0),
        };
        let received = vectored::read(stream, [room, Room::of(scratch)])?;
        self.advance(received.min(wanted), frames);
        self.take(&scratch[..received.saturating_sub(wanted)], frames)?;
        Ok(received == wanted + scratch.len())
    }

    /// Takes the next bytes of the stream, wherever they begin and end.
    pub(super) fn take(&mut self, mut bytes: &[u8], frames: &mut impl Frames) -> io::Result<()> {
        loop {
            if let Some(frame) = &mut self.frame {
                let (part, rest) = bytes.split_at(bytes.len().min(frame.len - frame.filled));
                match &frame.place {
                    Place::Slice => frame.bytes[frame.filled..][..part.len()].copy_from_slice(part),
                    Place::Pages(pages) => {
                        pages.write(frame.filled, part).map_err(io::Error::other)?
                    }
                    Place::Nowhere => {}
                }
                self.advance(part.len(), frames);
                bytes = rest;
            }
            let Some(header) = self.take_header(&mut bytes) else { return Ok(()) };
            let (len, place) = frames.begin(header).ok_or(io::ErrorKind::InvalidData)?;
            if !matches!(place, Place::Slice) {
                self.frame = Some(Partial { header, len, place, bytes: Vec::new(), filled: 0 });
            } else if let Some(whole) = bytes.split_off(..len) {
                frames.finish(header, &place, whole);
            } else {
                self.frame = Some(Partial { header, len, place, bytes: vec![0; len], filled: 0 });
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
    fn advance(&mut self, len: usize, frames: &mut impl Frames) {
        self.frame.iter_mut().for_each(|frame| frame.filled += len);
        if let Some(frame) = self.frame.take_if(|frame| frame.filled == frame.len) {
            frames.finish(frame.header, &frame.place, &frame.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames of kind 0 are slices, those of kind 1 go to the pages, and the rest go nowhere.
    struct Recorder(Pages, Vec<Vec<u8>>);

    impl Frames for Recorder {
        fn begin(&mut self, header: Header) -> Option<(usize, Place)> {
            let place = match header.kind {
                0 => Place::Slice,
                1 => Place::Pages(self.0.slice(0, header.len).ok()?),
                _ => Place::Nowhere,
            };
            Some((header.len, place))
        }

        fn finish(&mut self, _: Header, place: &Place, bytes: &[u8]) {
            let mut bytes = bytes.to_vec();
            if let Place::Pages(pages) = place {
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
            stream.chunks(step).for_each(|part| incoming.take(part, &mut recorder).unwrap());
            assert_eq!(recorder.1, frames.map(|(kind, body)| if kind == 2 { b"" } else { body }));
        }
    }
}
