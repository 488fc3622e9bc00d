//! Opening a file or a pipe, plain, gzipped or in UTF-16.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::mem;
use std::ops::Range;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::lines::{Bytes, Lines};

/// The file name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// All the lines of an input, and whether it is plain, so that their positions are those in the
/// file.
pub fn open(path: &Path) -> io::Result<(Lines, bool)> {
    let mut bytes: Bytes = if path == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let is_gzip = first_two(&mut bytes)? == GZIP_MAGIC;
    if is_gzip {
        bytes = Box::new(Gunzip(MultiGzDecoder::new(bytes)));
    }
    let (text, is_plain) = match first_two(&mut bytes)?[..] {
        [0xff, 0xfe] => (from_utf16(bytes, u16::from_le_bytes)?, false),
        [0xfe, 0xff] => (from_utf16(bytes, u16::from_be_bytes)?, false),
        _ => (bytes, !is_gzip),
    };
    Ok((Lines::new(text, 0), is_plain))
}

/// The lines in some `bytes` of a plain file.
pub fn open_range(path: &Path, bytes: Range<u64>) -> io::Result<Lines> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    Ok(Lines::new(Box::new(file.take(bytes.end - bytes.start)), bytes.start))
}

/// The first two bytes, which stay in `bytes`.
fn first_two(bytes: &mut Bytes) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    bytes.take(2).read_to_end(&mut start)?;
    let rest = mem::replace(bytes, Box::new(io::empty()));
    *bytes = Box::new(Cursor::new(start.clone()).chain(rest));
    Ok(start)
}

/// The same text in UTF-8. It is held in memory, since UTF-16 comes from editors and spreadsheets.
fn from_utf16(mut bytes: Bytes, join: fn([u8; 2]) -> u16) -> io::Result<Bytes> {
    let mut all = Vec::new();
    bytes.read_to_end(&mut all)?;
    let (pairs, []) = all.as_chunks() else {
        return Err(io::Error::other("truncated UTF-16: it ends in half a character"));
    };
    let units: Vec<_> = pairs.iter().copied().map(join).collect();
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

/// Says that an error comes from gzip, which the decoder leaves out.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("truncated or damaged gzip data: {error}"))
        })
    }
}
