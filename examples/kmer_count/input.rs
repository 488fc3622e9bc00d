//! The sequences of one file.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use needletail::FastxReader;
use needletail::errors::{ParseError, ParseErrorKind};
use needletail::parser::{FastaReader, FastqReader, Format};

use crate::tidy::Tidy;

/// The file name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

type Bytes = Box<dyn Read + Send>;

/// Reads FASTA or FASTQ, plain or gzipped, telling them apart by their content.
pub struct Sequences {
    parser: Box<dyn FastxReader>,
    records_read: u64,
    sequence: Vec<u8>,
}

impl Sequences {
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes: Bytes = if path == Path::new(STANDARD_INPUT) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let text = Tidy::new(BufReader::new(decompressed(bytes)?))?;
        let parser: Box<dyn FastxReader> = match text.format() {
            Format::Fasta => Box::new(FastaReader::new(text)),
            Format::Fastq => Box::new(FastqReader::new(text)),
        };
        Ok(Self { parser, records_read: 0, sequence: Vec::new() })
    }

    /// The letters of the next record, without white space.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let Some(record) = self.parser.next() else { return Ok(None) };
        self.records_read += 1;
        let record = record.map_err(|error| describe(error, self.records_read))?;
        self.sequence.clear();
        self.sequence.extend(record.raw_seq().iter().filter(|byte| !byte.is_ascii_whitespace()));
        Ok(Some(&self.sequence))
    }
}

fn decompressed(mut bytes: Bytes) -> io::Result<Bytes> {
    let mut start = Vec::new();
    bytes.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = Cursor::new(start).chain(bytes);
    Ok(if is_gzip { Box::new(Gunzip(MultiGzDecoder::new(whole))) } else { Box::new(whole) })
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

/// Names the record rather than the line, because the parser counts lines of the tidied text.
fn describe(error: ParseError, record: u64) -> io::Error {
    io::Error::other(match (error.kind, error.position.id) {
        // The parser reads ahead, so this need not be about the current record.
        (ParseErrorKind::Io, _) => error.msg,
        (_, Some(name)) => format!("record {record} ({name}): {}", error.msg),
        (_, None) => format!("record {record}: {}", error.msg),
    })
}
