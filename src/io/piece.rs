//! The part of one file that one member reads.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::input::{self, Bytes, Input};
use super::progress::Progress;
use super::{BLOCK, error_at, file_error, invalid};
use crate::Error;

pub(super) struct Piece {
    pub(super) path: PathBuf,
    /// That of the whole file, when it was listed.
    pub(super) len: u64,
    /// The bytes of a plain file, which need not be whole records. `None` for all of any other input.
    pub(super) part: Option<Range<u64>>,
    pub(super) is_pipe: bool,
    progress: Option<Arc<Progress>>,
    line_counter: Mutex<Option<LineCounter>>,
}

impl Piece {
    pub(super) fn pipe(path: PathBuf) -> Self {
        Self { is_pipe: true, ..Self::file(path, 0, None) }
    }

    pub(super) fn file(path: PathBuf, len: u64, part: Option<Range<u64>>) -> Self {
        Self { path, len, part, is_pipe: false, progress: None, line_counter: Mutex::new(None) }
    }

    pub(super) fn open_whole(&self, is_text: bool) -> io::Result<Bytes> {
        Ok(Box::new(Input::new(self.counted(input::open_raw(&self.path)?), is_text)?))
    }

    /// Some `bytes` of a plain file.
    pub(super) fn open_part(&self, bytes: Range<u64>) -> io::Result<Bytes> {
        let len = bytes.end.saturating_sub(bytes.start);
        Ok(Box::new(Exactly(Input::open_part(&self.path, bytes)?.take(len))))
    }

    /// Makes what is read from `bytes` count as progress.
    pub(super) fn counted(&self, bytes: Bytes) -> Bytes {
        match &self.progress {
            Some(progress) => progress.count(bytes),
            None => bytes,
        }
    }

    /// Counts so many bytes as progress.
    #[cfg(feature = "parquet")]
    pub(super) fn advance(&self, bytes: usize) {
        if let Some(progress) = &self.progress {
            progress.advance(bytes);
        }
    }

    pub(super) fn error(&self, error: io::Error) -> Error {
        file_error(&self.path)(error)
    }

    /// An error at `offset` in the text, or in a pipe at the record with this `number`.
    #[cold]
    pub(super) fn error_at(&self, offset: u64, number: u64, error: io::Error) -> Error {
        let path = self.path.display();
        match (!self.is_pipe).then(|| self.line_at(offset)) {
            Some(Ok(line)) => error_at(format!("{path}, line {line}"), error),
            Some(Err(_)) => self.error(error),
            None => error_at(format!("{path}, record {number}"), error),
        }
    }

    /// A member does not know how many lines lie before its piece, so they are counted for an error.
    fn line_at(&self, offset: u64) -> io::Result<u64> {
        let mut kept = self.line_counter.lock();
        let counter = match kept.take().filter(|counter| counter.offset <= offset) {
            Some(counter) => kept.insert(counter),
            None => {
                let text = BufReader::with_capacity(BLOCK, Input::open(&self.path)?);
                kept.insert(LineCounter { text, offset: 0, line: 1, previous: 0 })
            }
        };
        for byte in counter.text.by_ref().take(offset - counter.offset).bytes() {
            let byte = byte?;
            counter.line +=
                u64::from(byte == b'\r' || (byte == b'\n' && counter.previous != b'\r'));
            counter.previous = byte;
            counter.offset += 1;
        }
        Ok(counter.line)
    }
}

/// It is kept, since a program that skips bad records may meet many.
struct LineCounter {
    text: BufReader<Input>,
    offset: u64,
    line: u64,
    previous: u8,
}

struct Exactly(io::Take<Input>);

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(invalid("the file has become shorter while it was read"))
            }
            count => Ok(count),
        }
    }
}

/// The pieces that a member has yet to read.
pub(super) struct Share(pub(super) VecDeque<Piece>);

impl Share {
    pub(super) fn new(mut pieces: Vec<Piece>, shows_progress: bool) -> Self {
        let len = |piece: &Piece| piece.part.as_ref().map_or(piece.len, |it| it.end - it.start);
        let total = pieces.iter().map(|piece| (!piece.is_pipe).then(|| len(piece))).sum();
        let progress = if shows_progress { Progress::on_terminal(total) } else { None };
        for piece in &mut pieces {
            piece.progress = progress.clone();
        }
        Self(pieces.into())
    }
}
