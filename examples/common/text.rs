//! The lines of a text file, with their numbers for error messages.

use std::fmt::Display;
use std::path::Path;

use lamellar::io::Lines;

use crate::fields;
use crate::program::Failure;

/// A line that is not blank.
pub struct Line {
    /// From 1.
    pub number: u64,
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
pub struct Text {
    source: Lines,
    count: u64,
    unread: Option<Line>,
}

impl Text {
    /// Opens a plain or compressed file, or standard input for `-`.
    pub fn open(path: &Path) -> lamellar::Result<Self> {
        Ok(Self { source: Lines::open(path)?, count: 0, unread: None })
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
            let Some(mut text) = self.source.next_bytes().transpose()?.map(decode) else { break };
            if text.contains('\0') {
                return Err(format!("line {number}: binary data, where text should be").into());
            }
            self.count = number;
            // Files that were joined have a byte-order mark in the middle. DOS ends one with ^Z.
            text.retain(|letter| !matches!(letter, '\u{feff}' | '\u{1a}'));
            self.unread = (!text.trim().is_empty()).then_some(Line { number, text });
        }
        Ok(self.unread.take())
    }
}

/// Bytes that are not UTF-8 come out as Latin-1, which keeps different names different.
fn decode(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned)
}

/// The text of a `failure` to read `path`. The runtime's own errors name their file already.
pub fn in_file(path: &Path, failure: Failure) -> String {
    if failure.is::<lamellar::Error>() {
        failure.to_string()
    } else {
        format!("{}: {failure}", path.display())
    }
}
