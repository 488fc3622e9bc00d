//! Lines of bytes, which end in LF, CR or CRLF.

use std::io::{self, BufRead, BufReader, Read};

const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

pub(crate) type Bytes = Box<dyn Read + Send>;

/// Reads lines, and keeps track of its position.
pub struct Lines {
    source: BufReader<Bytes>,
    position: u64,
}

impl Lines {
    /// The first byte of `source` is at `position` in its file.
    pub(crate) fn new(source: Bytes, position: u64) -> Self {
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
        self.visit(|part| {
            text.extend_from_slice(part);
            Ok(())
        })?;
        text.truncate(start + text[start..].trim_ascii_end().len());
        Ok(())
    }

    /// Skips the rest of the line.
    pub fn skip(&mut self) -> io::Result<()> {
        self.visit(|_| Ok(()))
    }

    /// The next line as it is, even a blank one, without its end. A zero byte is an error.
    pub(crate) fn next_raw(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut line = Vec::new();
        self.visit(|part| {
            if part.contains(&0) {
                return Err(io::Error::other("binary data, where text should be"));
            }
            line.extend_from_slice(part);
            Ok(())
        })?;
        for end in [b'\r', b'\n'] {
            if self.source.fill_buf()?.first() == Some(&end) {
                self.consume(1);
            }
        }
        Ok(Some(line))
    }

    /// Passes the rest of the line to `visitor`, in pieces, and stops before the line's end.
    fn visit(&mut self, mut visitor: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        loop {
            let available = self.source.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            visitor(&available[..length])?;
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
