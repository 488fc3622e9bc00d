//! Lines of text as people save them.
//!
//! Any line ending will do. Byte-order marks, blank lines and white space around a line are skipped.

use std::io::{self, BufRead, BufReader, Read};

const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

pub type Bytes = Box<dyn Read + Send>;

pub struct Lines {
    source: BufReader<Bytes>,
    position: u64,
}

impl Lines {
    /// The first byte of `source` is at `position` in its file.
    pub fn new(source: Bytes, position: u64) -> Self {
        Self { source: BufReader::new(source), position }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Skips to the next line that is not blank, and gives its first byte.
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

    fn consume(&mut self, length: usize) {
        self.source.consume(length);
        self.position += length as u64;
    }
}
