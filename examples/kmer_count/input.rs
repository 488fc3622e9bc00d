//! Opening a file or a pipe, plain or gzipped.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::lines::{Bytes, Lines};

/// The file name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// All the lines of an input, and whether they are gzipped.
pub fn open(path: &Path) -> io::Result<(Lines, bool)> {
    let mut bytes: Bytes = if path == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut start = Vec::new();
    bytes.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = Cursor::new(start).chain(bytes);
    let text: Bytes =
        if is_gzip { Box::new(Gunzip(MultiGzDecoder::new(whole))) } else { Box::new(whole) };
    Ok((Lines::new(text, 0), is_gzip))
}

/// The lines in some `bytes` of a plain file.
pub fn open_range(path: &Path, bytes: Range<u64>) -> io::Result<Lines> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    Ok(Lines::new(Box::new(file.take(bytes.end - bytes.start)), bytes.start))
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
