//! Which bytes of a CSV file lie inside quotes, and so where its rows start.
//!
//! Counting quotes is not enough: as in the parser, one opens a cell only at that cell's start.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use csv::ByteRecord;
use serde::{Deserialize, Serialize};

use super::header::Header;
use crate::io::input::Bytes;
use crate::io::piece::Piece;
use crate::io::{BLOCK, MAX_RECORD, invalid, record_too_long};

/// What the last quote has done.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum State {
    Outside,
    Inside,
    /// It has ended a cell, unless the very next byte is a quote too.
    Closed,
}

const STATES: [State; 3] = [State::Outside, State::Inside, State::Closed];

fn ends_cell(byte: u8, delimiter: u8) -> bool {
    byte == delimiter || byte == b'\n' || byte == b'\r'
}

struct Scanner {
    state: State,
    delimiter: u8,
    previous: u8,
    offset: u64,
    /// The offset of the last quote that has opened a cell.
    opening: u64,
    /// That of the first cell that has more than spaces after its closing quote, or spaces before its
    /// opening one.
    misquoted: Option<u64>,
    /// The last byte that is no space.
    last_visible: u8,
    /// Whether nothing but spaces has followed a closing quote so far.
    awaits_end_of_cell: bool,
}

impl Scanner {
    fn new(state: State, delimiter: u8, previous: u8, offset: u64) -> Self {
        Self {
            state,
            delimiter,
            previous,
            offset,
            opening: offset,
            misquoted: None,
            last_visible: previous,
            awaits_end_of_cell: false,
        }
    }

    fn scan(&mut self, bytes: &[u8]) {
        let last_visible = |bytes: &[u8]| bytes.iter().rfind(|&&byte| byte != b' ').copied();
        if self.awaits_end_of_cell {
            self.check_end_of_cell(bytes, self.previous);
        }
        for at in memchr::memchr_iter(b'"', bytes) {
            let previous = at.checked_sub(1).map_or(self.previous, |before| bytes[before]);
            self.state = match self.state {
                State::Inside => State::Closed,
                State::Closed if previous == b'"' => State::Inside,
                _ if ends_cell(previous, self.delimiter) => {
                    self.opening = self.offset + at as u64;
                    State::Inside
                }
                _ => {
                    let before = last_visible(&bytes[..at]).unwrap_or(self.last_visible);
                    if ends_cell(before, self.delimiter) {
                        self.misquoted.get_or_insert(self.offset + at as u64);
                    }
                    State::Outside
                }
            };
            if self.state == State::Closed {
                self.check_end_of_cell(&bytes[at + 1..], b'"');
            }
        }
        self.last_visible = last_visible(bytes).unwrap_or(self.last_visible);
        self.previous = *bytes.last().unwrap_or(&self.previous);
        self.offset += bytes.len() as u64;
    }

    fn check_end_of_cell(&mut self, rest: &[u8], previous: u8) {
        let next = rest.iter().find(|&&byte| byte != b' ');
        self.awaits_end_of_cell = next.is_none();
        let is_doubled = previous == b'"' && rest.first() == Some(&b'"');
        if !is_doubled && next.is_some_and(|&byte| !ends_cell(byte, self.delimiter)) {
            self.misquoted.get_or_insert(self.opening);
        }
    }
}

/// The byte before `bytes`, and a reader of them.
fn open_after(piece: &Piece, bytes: Range<u64>) -> io::Result<(u8, BufReader<Bytes>)> {
    let mut reader = BufReader::with_capacity(BLOCK, piece.open_part(bytes.start - 1..bytes.end)?);
    let mut previous = [0];
    reader.read_exact(&mut previous)?;
    Ok((previous[0], reader))
}

/// The state after some bytes, for each state before them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Transition([State; 3]);

impl Transition {
    pub(super) const IDENTITY: Self = Self(STATES);

    pub(super) fn over(piece: &Piece, header: &Header, part: Range<u64>) -> io::Result<Self> {
        let before = if part.start <= header.end { [State::Outside; 3] } else { STATES };
        let start = part.start.max(header.end);
        if start >= part.end {
            return Ok(Self(before));
        }
        let (previous, mut reader) = open_after(piece, start..part.end)?;
        let mut scanners = before.map(|it| Scanner::new(it, header.delimiter, previous, start));
        while let bytes @ [_, ..] = reader.fill_buf()? {
            scanners.iter_mut().for_each(|scanner| scanner.scan(bytes));
            let len = bytes.len();
            reader.consume(len);
        }
        Ok(Self(scanners.map(|scanner| scanner.state)))
    }

    pub(super) fn of(self, before: State) -> State {
        self.0[before as usize]
    }

    pub(super) fn then(self, later: Self) -> Self {
        Self(self.0.map(|state| later.of(state)))
    }
}

/// Where the rows are cut between two pieces that meet at `offset`, at which the file is in `state`.
pub(super) fn next_row(
    piece: &Piece,
    header: &Header,
    offset: u64,
    state: State,
) -> io::Result<u64> {
    if offset <= header.end || offset == piece.len {
        return Ok(offset.max(header.end));
    }
    let (previous, reader) = open_after(piece, offset..piece.len)?;
    let mut scanner = Scanner::new(state, header.delimiter, previous, offset);
    for byte in reader.bytes().take(MAX_RECORD) {
        let byte = byte?;
        scanner.scan(&[byte]);
        let ends_row = scanner.state != State::Inside && matches!(byte, b'\n' | b'\r');
        if ends_row || scanner.offset == piece.len {
            return Ok(scanner.offset);
        }
    }
    Err(invalid(format!("near byte {offset}, a quote is not closed, or {}", record_too_long())))
}

/// For each cell of `row`, which has been parsed from the start of `text`, whether it is in quotes.
pub(super) fn are_quoted(row: &ByteRecord, text: &[u8]) -> impl Iterator<Item = bool> {
    let mut at = text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    row.iter().map(move |cell| {
        let is_quoted = text.get(at) == Some(&b'"');
        let quotes = if is_quoted { 2 + cell.iter().filter(|&&it| it == b'"').count() } else { 0 };
        at += cell.len() + quotes + 1;
        is_quoted
    })
}

/// Whole rows, for the parser. That would take all the rows after a stray quote for one cell.
pub(super) struct Checked {
    bytes: Bytes,
    scanner: Scanner,
    /// The offset of the first byte.
    pub(super) start: u64,
    /// That of the quote that an error is about.
    pub(super) bad_quote: Option<u64>,
    /// What has been read for the present row, which leaves out up to a block.
    row_len: usize,
    /// The bytes that have been read, from the offset `kept_from` on. They include the present row.
    kept: Vec<u8>,
    kept_from: u64,
    row_start: u64,
}

impl Checked {
    pub(super) fn new(bytes: Bytes, delimiter: u8, start: u64) -> Self {
        let scanner = Scanner::new(State::Outside, delimiter, b'\n', start);
        Self {
            bytes,
            scanner,
            start,
            bad_quote: None,
            row_len: 0,
            kept: Vec::new(),
            kept_from: 0,
            row_start: 0,
        }
    }

    /// `offset` counts from the first byte.
    #[inline]
    pub(super) fn begin_row(&mut self, offset: u64) {
        (self.row_len, self.row_start) = (0, offset);
    }

    /// The present row as it is written, and what follows it.
    #[inline]
    pub(super) fn row_text(&self) -> &[u8] {
        &self.kept[(self.row_start - self.kept_from) as usize..]
    }
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (offset, is_too_long) = (self.scanner.offset, self.row_len >= MAX_RECORD);
        let stops = is_too_long || self.scanner.misquoted.is_some();
        let count = if stops { 0 } else { self.bytes.read(buffer)? };
        self.row_len += count;
        self.kept.drain(..(self.row_start - self.kept_from) as usize);
        self.kept_from = self.row_start;
        self.kept.extend_from_slice(&buffer[..count]);
        self.scanner.scan(&buffer[..count]);
        // The rows before a bad quote come first.
        if let Some(bad) = self.scanner.misquoted.filter(|&bad| bad > offset) {
            return Ok((bad - offset) as usize);
        }
        let is_unclosed = count == 0 && self.scanner.state == State::Inside;
        self.bad_quote = self.scanner.misquoted.or(is_unclosed.then_some(self.scanner.opening));
        if self.bad_quote.is_some() {
            return Err(invalid(
                "a cell starts with a quote, but does not end with one, or has a space before it",
            ));
        }
        if is_too_long { Err(record_too_long()) } else { Ok(count) }
    }
}
