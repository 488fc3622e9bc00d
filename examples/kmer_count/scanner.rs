//! Steps through the bytes of FASTA or FASTQ, whose lines may be as long as a chromosome.

use std::io::{self, BufRead, BufReader};

use lamellar::io::Input;

const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

pub struct Scanner {
    source: BufReader<Input>,
    position: u64,
}

impl Scanner {
    /// The first byte of `source` is at `position` in its file.
    pub fn new(source: Input, position: u64) -> Self {
        Self { source: BufReader::new(source), position }
    }

    /// That of the next byte.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Skips blank lines, white space and byte-order marks, and gives the next byte.
    #[inline]
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.source.fill_buf()?.first() {
                Some(byte) if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte) => {
                    self.consume(1);
                }
                first => return Ok(first.copied()),
            }
        }
    }

    /// Appends the rest of the line to `text`, without trailing white space.
    #[inline]
    pub fn append_to(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        let start = text.len();
        self.visit(|part| text.extend_from_slice(part))?;
        text.truncate(start + text[start..].trim_ascii_end().len());
        Ok(())
    }

    /// Skips the rest of the line.
    pub fn skip(&mut self) -> io::Result<()> {
        self.visit(|_| ())
    }

    /// Passes the rest of the line to `visitor`, in pieces, and stops before the line's end.
    fn visit(&mut self, mut visitor: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let available = self.source.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            visitor(&available[..length]);
            self.consume(length);
            if end.is_some() || length == 0 {
                return Ok(());
            }
        }
    }

    #[inline]
    fn consume(&mut self, length: usize) {
        self.source.consume(length);
        self.position += length as u64;
    }
}
