//! Lines. One belongs to the piece that has its first byte.

use std::ops::Range;
use std::path::Path;
use std::{fmt, io};

use super::input::Bytes;
use super::piece::{Piece, Share};
use super::{BLOCK, MAX_RECORD, invalid, listing, record_too_long};
use crate::{Error, Result, Team, at_caller};

/// This member's share of the lines of text in `paths`. Collective.
///
/// A line ends in LF, CRLF or CR, and comes without that and without a byte-order mark.
///
/// # Errors
/// Fails on every member if a path is missing, or the members see different files. The iterator gives
/// an error for a line that is not UTF-8 and goes on, or for a failure to read and ends.
#[track_caller]
pub fn lines(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> impl Future<Output = Result<Lines>> + Send {
    let share = listing::share(team, listing::owned(paths), listing::TEXT);
    at_caller(async move { Ok(Lines(Reader { share: share.await?, is_text: true, open: None })) })
}

/// As [`lines`], for any bytes. Only LF ends a line, and nothing else is left out.
///
/// # Errors
/// As for [`lines`].
#[track_caller]
pub fn byte_lines(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> impl Future<Output = Result<ByteLines>> + Send {
    let lines = lines(team, paths);
    async move { Ok(ByteLines(Reader { is_text: false, ..lines.await?.0 })) }
}

/// The iterator of [`lines`].
pub struct Lines(Reader);

impl Lines {
    /// All the lines of `path`, for this PE alone. Not collective.
    ///
    /// # Errors
    /// The path is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(Reader {
            share: listing::whole(&listing::owned([path]))?,
            is_text: true,
            open: None,
        }))
    }

    /// As [`next_str`](Self::next_str), but the line need not be UTF-8.
    #[inline]
    pub fn next_bytes(&mut self) -> Option<Result<&[u8]>> {
        Some(self.0.advance()?.map(|()| {
            let line = self.0.line();
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
        }))
    }

    /// As `next`, but lends the line, and so allocates nothing.
    #[inline]
    pub fn next_str(&mut self) -> Option<Result<&str>> {
        Some(self.0.advance()?.and_then(|()| match str::from_utf8(self.0.line()) {
            Ok(line) => Ok(line.strip_prefix('\u{feff}').unwrap_or(line)),
            Err(_) => Err(self.error("the text is not UTF-8: save it in that encoding")),
        }))
    }

    /// An error of the kind `InvalidData` that names the last line's file and number. To find that
    /// number, it reads the file up to there.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        match &self.0.open {
            Some((piece, splitter)) => splitter.error(piece, invalid(cause)),
            None => invalid(cause).into(),
        }
    }

    /// The last line's file, and then those that are still to be read.
    #[cfg(feature = "json")]
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        let open = self.0.open.iter().map(|(piece, _)| piece);
        open.chain(&self.0.share.0).map(|piece| &*piece.path)
    }
}

impl Iterator for Lines {
    type Item = Result<String>;

    #[inline]
    fn next(&mut self) -> Option<Result<String>> {
        Some(self.next_str()?.map(str::to_owned))
    }
}

impl fmt::Debug for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").finish_non_exhaustive()
    }
}

/// The iterator of [`byte_lines`].
pub struct ByteLines(Reader);

impl Iterator for ByteLines {
    type Item = Result<Vec<u8>>;

    #[inline]
    fn next(&mut self) -> Option<Result<Vec<u8>>> {
        Some(self.0.advance()?.map(|()| self.0.line().to_vec()))
    }
}

impl fmt::Debug for ByteLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteLines").finish_non_exhaustive()
    }
}

struct Reader {
    share: Share,
    is_text: bool,
    open: Option<(Piece, Splitter)>,
}

impl Reader {
    fn advance(&mut self) -> Option<Result<()>> {
        let error = loop {
            if let Some((piece, splitter)) = &mut self.open {
                match splitter.advance() {
                    Ok(true) => return Some(Ok(())),
                    Ok(false) => self.open = None,
                    Err(error) => break splitter.error(piece, error),
                }
            }
            let piece = self.share.0.pop_front()?;
            match Splitter::open(&piece, self.is_text) {
                Ok(splitter) => self.open = Some((piece, splitter)),
                Err(error) => break piece.error(error),
            }
        };
        self.open = None;
        self.share.0.clear();
        Some(Err(error))
    }

    #[inline]
    fn line(&self) -> &[u8] {
        self.open.as_ref().map_or(&[], |(_, splitter)| &splitter.buffer[splitter.line.clone()])
    }
}

/// Finds the lines of one piece.
struct Splitter {
    bytes: Bytes,
    is_text: bool,
    buffer: Vec<u8>,
    /// Where the buffer starts in the text.
    offset: u64,
    /// No line that starts here or later is this piece's.
    end: u64,
    line: Range<usize>,
    number: u64,
    unread: Range<usize>,
    has_all: bool,
}

impl Splitter {
    fn open(piece: &Piece, is_text: bool) -> io::Result<Self> {
        let part = piece.part.clone().unwrap_or(0..u64::MAX);
        let offset = part.start.saturating_sub(1);
        let bytes = match piece.part {
            Some(_) => piece.counted(piece.open_part(offset..piece.len)?),
            None => piece.open_whole(is_text)?,
        };
        let mut splitter = Self {
            bytes,
            is_text,
            buffer: vec![0; BLOCK],
            offset,
            end: part.end,
            line: 0..0,
            number: 0,
            unread: 0..0,
            has_all: false,
        };
        // The byte before the piece is the end or the middle of another piece's line.
        if part.start > 0 {
            splitter.advance()?;
        }
        Ok(splitter)
    }

    /// Finds the next line, and returns whether there is one.
    #[inline]
    fn advance(&mut self) -> io::Result<bool> {
        if self.offset + self.unread.start as u64 >= self.end {
            return Ok(false);
        }
        self.number += 1;
        let other_end = if self.is_text { b'\r' } else { b'\n' };
        let mut len = 0;
        let end_len = loop {
            let rest = &self.buffer[self.unread.start + len..self.unread.end];
            let at = memchr::memchr2(b'\n', other_end, rest).unwrap_or(rest.len());
            len += at;
            match rest[at..] {
                [b'\r', b'\n', ..] => break 2,
                [] | [b'\r'] if !self.has_all => self.read_more()?,
                [] => break 0,
                _ => break 1,
            }
        };
        self.line = self.unread.start..self.unread.start + len;
        self.unread.start += len + end_len;
        Ok(len + end_len > 0)
    }

    fn read_more(&mut self) -> io::Result<()> {
        let len = self.unread.len();
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.offset += self.unread.start as u64;
        }
        (self.line, self.unread) = (0..0, 0..len);
        if len >= MAX_RECORD {
            return Err(record_too_long());
        }
        if len == self.buffer.len() {
            self.buffer.resize(2 * len, 0);
        }
        match self.bytes.read(&mut self.buffer[len..]) {
            Ok(0) => self.has_all = true,
            Ok(count) => self.unread.end += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn error(&self, piece: &Piece, error: io::Error) -> Error {
        piece.error_at(self.offset + self.line.start as u64, self.number, error)
    }
}
