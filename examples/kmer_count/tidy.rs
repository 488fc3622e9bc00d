//! Rewrites FASTA and FASTQ as people save them into the strict form that the parser takes.
//!
//! Byte-order marks, blank lines, comment lines and white space around a line go, any line ending
//! becomes `\n`, and wrapped FASTQ is unwrapped. Checking records is left to the parser.

use std::io::{self, BufRead, Cursor, Read};

use needletail::parser::Format;

const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];
const FASTA_COMMENT: u8 = b';';

/// A reader of the tidied text.
pub struct Tidy<R> {
    source: R,
    format: Format,
    ready: Cursor<Vec<u8>>,
}

impl<R: BufRead> Tidy<R> {
    pub fn new(source: R) -> io::Result<Self> {
        let mut tidy = Self { source, format: Format::Fasta, ready: Cursor::default() };
        match tidy.peek()? {
            None | Some(b'>' | FASTA_COMMENT) => {}
            Some(b'@') => tidy.format = Format::Fastq,
            Some(other) => {
                return Err(io::Error::other(format!(
                    "not FASTA or FASTQ in UTF-8, plain or gzipped: \
                     it starts with '{}' rather than '>' or '@'",
                    other.escape_ascii()
                )));
            }
        }
        Ok(tidy)
    }

    pub fn format(&self) -> Format {
        self.format
    }

    fn copy_fasta_line(&mut self, first: u8) -> io::Result<()> {
        self.copy_line()?;
        match first {
            FASTA_COMMENT => self.ready.get_mut().clear(),
            // The parser wants a line after each header, even if the sequence is empty.
            b'>' => self.ready.get_mut().extend(b"\n\n"),
            _ => self.end_line(),
        }
        Ok(())
    }

    fn copy_fastq_record(&mut self) -> io::Result<()> {
        self.copy_line()?;
        self.end_line();
        let mut bases = 0;
        while !matches!(self.peek_within_record()?, b'+' | b'@') {
            bases += self.copy_line()?;
        }
        self.end_line();
        self.copy_line()?;
        self.end_line();
        // Qualities may start with `@` or `+`, so only their number tells where they end.
        let mut qualities = 0;
        while qualities < bases {
            self.peek_within_record()?;
            qualities += self.copy_line()?;
        }
        self.end_line();
        Ok(())
    }

    /// Skips to the next line that is not blank, and gives its first byte.
    fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.source.fill_buf()?.first() {
                Some(byte) if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte) => {
                    self.source.consume(1);
                }
                first => return Ok(first.copied()),
            }
        }
    }

    fn peek_within_record(&mut self) -> io::Result<u8> {
        self.peek()?
            .ok_or_else(|| io::Error::other("truncated FASTQ: the last record is cut short"))
    }

    /// Copies the rest of the line without trailing white space, and gives the length copied.
    fn copy_line(&mut self) -> io::Result<usize> {
        let text = self.ready.get_mut();
        let start = text.len();
        loop {
            let available = self.source.fill_buf()?;
            let end = available.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(available.len());
            text.extend_from_slice(&available[..length]);
            self.source.consume(length);
            if end.is_some() || length == 0 {
                break;
            }
        }
        let length = text[start..].trim_ascii_end().len();
        text.truncate(start + length);
        Ok(length)
    }

    fn end_line(&mut self) {
        self.ready.get_mut().push(b'\n');
    }
}

impl<R: BufRead> Read for Tidy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            self.ready.get_mut().clear();
            self.ready.set_position(0);
            match (self.peek()?, self.format) {
                (None, _) => break,
                (Some(first), Format::Fasta) => self.copy_fasta_line(first)?,
                (Some(_), Format::Fastq) => self.copy_fastq_record()?,
            }
        }
        self.ready.read(buffer)
    }
}
