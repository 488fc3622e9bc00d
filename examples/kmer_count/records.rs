//! The records of FASTA and FASTQ, wrapped or not.

use std::io;
use std::ops::Range;
use std::path::Path;

use lamellar::io::Input;
use serde::{Deserialize, Serialize};

use crate::scanner::Scanner;

const FASTA_COMMENTS: [u8; 2] = *b";#";
/// A position past the end of any file.
pub const END: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Fasta,
    Fastq,
}

impl Format {
    /// Looks at the start of an input.
    pub fn detect(lines: &mut Scanner) -> io::Result<Self> {
        if lines.peek()? == Some(b'@') {
            return Ok(Self::Fastq);
        }
        while lines.peek()?.is_some_and(|first| FASTA_COMMENTS.contains(&first)) {
            lines.skip()?;
        }
        match lines.peek()? {
            None | Some(b'>') => Ok(Self::Fasta),
            Some(other) => Err(io::Error::other(format!(
                "not FASTA or FASTQ, plain or compressed: \
                 it starts with '{}' rather than '>' or '@'",
                other.escape_ascii()
            ))),
        }
    }
}

/// Reads the records that start before `end`.
pub struct Records {
    lines: Scanner,
    format: Format,
    end: u64,
    number: u64,
    header: Vec<u8>,
    sequence: Vec<u8>,
    qualities: Vec<u8>,
}

impl Records {
    pub fn open(input: Input) -> io::Result<Self> {
        let mut lines = Scanner::new(input, 0);
        let format = Format::detect(&mut lines)?;
        Ok(Self::new(lines, format, END))
    }

    /// `bytes` must start at a line of FASTA or at a record of FASTQ.
    pub fn open_range(path: &Path, format: Format, bytes: Range<u64>) -> io::Result<Self> {
        let lines = Scanner::new(Input::open_part(path, bytes.start..END)?, bytes.start);
        Ok(Self::new(lines, format, bytes.end))
    }

    pub fn new(lines: Scanner, format: Format, end: u64) -> Self {
        let [header, sequence, qualities] = Default::default();
        Self { lines, format, end, number: 0, header, sequence, qualities }
    }

    /// Where the next record starts, once there are no more in the range.
    pub fn position(&self) -> u64 {
        self.lines.position()
    }

    /// The first word of the last header.
    pub fn name(&self) -> &[u8] {
        let title = self.header.get(1..).unwrap_or_default().trim_ascii_start();
        title.split(u8::is_ascii_whitespace).next().unwrap_or_default()
    }

    /// The letters of the next record that starts in the range, wherever it ends.
    pub fn next_whole(&mut self) -> io::Result<Option<&[u8]>> {
        while self.format == Format::Fasta && self.peek_in_range()?.is_some_and(|b| b != b'>') {
            self.lines.skip()?;
        }
        self.next_part(usize::MAX)
    }

    /// The letters of the next record. If the range cuts a FASTA record, they are those in the
    /// range and up to `overlap` more.
    pub fn next_part(&mut self, overlap: usize) -> io::Result<Option<&[u8]>> {
        let Some(first) = self.peek_in_range()? else { return Ok(None) };
        self.number += 1;
        self.header.clear();
        self.sequence.clear();
        match self.format {
            Format::Fasta => self.read_fasta(first, overlap)?,
            Format::Fastq => self.read_fastq(first)?,
        }
        Ok(Some(&self.sequence))
    }

    fn read_fasta(&mut self, first: u8, overlap: usize) -> io::Result<()> {
        if first == b'>' {
            self.lines.append_to(&mut self.header)?;
        }
        let mut most = usize::MAX;
        while let Some(first) = self.lines.peek()?.filter(|&first| first != b'>') {
            if self.lines.position() >= self.end {
                most = most.min(self.sequence.len().saturating_add(overlap));
            }
            match first {
                _ if self.sequence.len() >= most => break,
                _ if FASTA_COMMENTS.contains(&first) => self.lines.skip()?,
                _ => _ = self.append_letters()?,
            }
        }
        self.sequence.truncate(most);
        Ok(())
    }

    fn read_fastq(&mut self, first: u8) -> io::Result<()> {
        if first != b'@' {
            let first = first.escape_ascii();
            return Err(self.fault(&format!("it starts with '{first}' rather than '@'")));
        }
        self.lines.append_to(&mut self.header)?;
        let mut bases = 0;
        loop {
            match self.peek_in_record()? {
                b'+' => break self.lines.skip()?,
                b'@' => return Err(self.fault("no '+' line follows the sequence")),
                _ => bases += self.append_letters()?,
            }
        }
        // Qualities may start with `@` or `+`, so only their number tells where they end.
        self.qualities.clear();
        while self.qualities.len() < bases {
            self.peek_in_record()?;
            self.lines.append_to(&mut self.qualities)?;
        }
        match self.qualities.len() {
            qualities if qualities == bases => Ok(()),
            qualities => Err(self.fault(&format!("{bases} bases but {qualities} qualities"))),
        }
    }

    /// Adds a line to the sequence, less any white space within it, and gives the line's length.
    fn append_letters(&mut self) -> io::Result<usize> {
        let start = self.sequence.len();
        self.lines.append_to(&mut self.sequence)?;
        let length = self.sequence.len() - start;
        // White space is among the lowest bytes, and their minimum is vectorised.
        if self.sequence[start..].iter().fold(u8::MAX, |least, &byte| least.min(byte)) <= b' ' {
            self.sequence.extract_if(start.., |byte| byte.is_ascii_whitespace()).for_each(drop);
        }
        Ok(length)
    }

    fn peek_in_range(&mut self) -> io::Result<Option<u8>> {
        Ok(self.lines.peek()?.filter(|_| self.lines.position() < self.end))
    }

    fn peek_in_record(&mut self) -> io::Result<u8> {
        self.lines.peek()?.ok_or_else(|| self.fault("truncated FASTQ: the record is cut short"))
    }

    fn fault(&self, cause: &str) -> io::Error {
        io::Error::other(match String::from_utf8_lossy(self.name()).as_ref() {
            "" => format!("record {}: {cause}", self.number),
            name => format!("record {} ({name}): {cause}", self.number),
        })
    }
}
