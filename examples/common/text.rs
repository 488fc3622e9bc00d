//! The lines of a text file, whatever its encoding and its line ends.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Bytes, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::fields;
use crate::program::Failure;

type Input = Box<dyn Read + Send>;

const CR: u16 = b'\r' as u16;
const LF: u16 = b'\n' as u16;

/// A line that is not blank.
pub struct Line {
    number: u64,
    /// Without its line end.
    pub text: String,
}

impl Line {
    /// Whether the whole line is a comment.
    pub fn is_comment(&self) -> bool {
        fields::is_comment(self.text.trim_start())
    }

    /// An error that names the line and shows how it starts.
    pub fn error(&self, cause: impl Display) -> Failure {
        let start: String = self.text.chars().take(60).collect();
        format!("line {} ({start:?}): {cause}", self.number).into()
    }
}

/// Reads lines, and counts them.
pub struct Lines {
    bytes: Bytes<BufReader<Input>>,
    utf16: Option<fn([u8; 2]) -> u16>,
    follows_cr: bool,
    count: u64,
    unread: Option<Line>,
}

impl Lines {
    /// Opens a plain or gzipped file, or standard input for `-`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut input: Input =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        if peek(&mut input)? == [0x1f, 0x8b] {
            input = Box::new(MultiGzDecoder::new(input));
        }
        let utf16: Option<fn([u8; 2]) -> u16> = match peek(&mut input)?[..] {
            [0xff, 0xfe] => Some(u16::from_le_bytes),
            [0xfe, 0xff] => Some(u16::from_be_bytes),
            _ => None,
        };
        let bytes = BufReader::new(input).bytes();
        Ok(Self { bytes, utf16, follows_cr: false, count: 0, unread: None })
    }

    /// How many lines have been read, blank ones included.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Makes `line` the next line again.
    pub fn unread(&mut self, line: Line) {
        self.unread = Some(line);
    }

    /// The next line that is not a comment.
    pub fn next_data(&mut self) -> Result<Option<Line>, Failure> {
        loop {
            match self.next_line()? {
                Some(line) if line.is_comment() => {}
                other => return Ok(other),
            }
        }
    }

    /// The next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Line>, Failure> {
        while self.unread.is_none() {
            let number = self.count + 1;
            let text = self.next_text().map_err(|cause| format!("line {number}: {cause}"))?;
            let Some(mut text) = text else { break };
            self.count = number;
            // Files that were joined have a byte-order mark in the middle. DOS ends one with ^Z.
            text.retain(|letter| !matches!(letter, '\u{feff}' | '\u{1a}'));
            self.unread = (!text.trim().is_empty()).then_some(Line { number, text });
        }
        Ok(self.unread.take())
    }

    fn next_text(&mut self) -> io::Result<Option<String>> {
        let mut units = Vec::new();
        loop {
            let unit = self.next_unit()?;
            match (unit, std::mem::replace(&mut self.follows_cr, unit == Some(CR))) {
                (Some(LF), true) => {}
                (None, _) if units.is_empty() => return Ok(None),
                (None | Some(CR | LF), _) => break,
                (Some(0), _) => return Err(io::Error::other("binary data, where text should be")),
                (Some(unit), _) => units.push(unit),
            }
        }
        let bytes = || units.iter().map(|&unit| unit as u8).collect();
        let utf8 = self.utf16.is_none().then(|| String::from_utf8(bytes()).ok()).flatten();
        // Bytes that are not UTF-8 come out as Latin-1, which keeps different names different.
        Ok(Some(utf8.unwrap_or_else(|| String::from_utf16_lossy(&units))))
    }

    fn next_unit(&mut self) -> io::Result<Option<u16>> {
        let Some(first) = self.bytes.next().transpose()? else { return Ok(None) };
        let Some(join) = self.utf16 else { return Ok(Some(first.into())) };
        let second = self.bytes.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(Some(join([first, second])))
    }
}

/// The first two bytes, which stay in `input`.
fn peek(input: &mut Input) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(2).read_to_end(&mut start)?;
    let rest = std::mem::replace(input, Box::new(io::empty()));
    *input = Box::new(Cursor::new(start.clone()).chain(rest));
    Ok(start)
}
