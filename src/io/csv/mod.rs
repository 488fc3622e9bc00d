//! CSV, read by the names in its header.

mod cell;
mod header;
mod quotes;
mod row;
mod write;

use std::cell::LazyCell;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, Cursor, Read};
use std::marker::PhantomData;
use std::path::Path;

use csv::ByteRecord;
use serde::de::DeserializeOwned;

use self::header::Header;
use self::quotes::{Checked, State, Transition};
pub use self::write::{escape_formula, write_csv};
use super::columns::Columns;
use super::piece::{Piece, Share};
use super::{BLOCK, invalid, listing};
use crate::{Error, Result, Team, TeamExt, at_caller};

/// This member's share of the rows in `paths`. Each field of the struct `T` is read from the column
/// with its name. Collective.
///
/// - A file's header is the first of its first 100 rows that has the most of those names. Letter case
///   does not count, and a space is as good as `_`.
/// - Cells are separated by commas, semicolons, tabs or `|`. Those in quotes may hold line ends.
/// - Blank rows and repeats of the header are skipped. An empty cell or a missing column is `None`. A cell
///   in quotes is always data, unless the file has quotes even around the plain names in its header.
/// - A number may have spaces around it, and a decimal comma unless three digits follow that.
///
/// # Errors
/// As for [`lines`](super::lines). The iterator also gives one for a row that is no `T`, and goes on, or for
/// a misplaced quote, and ends.
#[track_caller]
pub fn csv<T: DeserializeOwned>(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> impl Future<Output = Result<Csv<T>>> + Send {
    at_caller(Csv::new(team, listing::owned(paths), Columns::of_struct::<T>()))
}

/// As [`csv()`], for names that are known only at run time. `T` is a tuple or a `Vec` of those columns.
///
/// # Errors
/// As for [`csv()`], or if a file lacks one of the columns.
#[track_caller]
pub fn csv_columns<T: DeserializeOwned>(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
    names: impl IntoIterator<Item: Into<String>>,
) -> impl Future<Output = Result<Csv<T>>> + Send {
    let columns = Columns { names: names.into_iter().map(Into::into).collect(), is_struct: false };
    at_caller(Csv::new(team, listing::owned(paths), Ok(columns)))
}

/// The iterator of [`csv()`] and [`csv_columns`].
pub struct Csv<T> {
    share: Share,
    columns: Columns,
    /// At the start of the piece that continues another member's.
    state_at_start: State,
    /// At the end of the piece that another member continues.
    state_at_end: State,
    open: Option<Rows>,
    row_type: PhantomData<fn() -> T>,
}

impl<T> Csv<T> {
    /// Whether a share starts inside quotes depends on all the bytes before it. So each member finds
    /// what its bytes make of each state, and a scan joins those.
    async fn new(team: &Team, paths: Vec<OsString>, columns: Result<Columns>) -> Result<Self> {
        let share = listing::share(team, paths, listing::TEXT).await?;
        let found = columns.and_then(|columns| {
            let transition = match share.0.back() {
                Some(piece) => transition_of(piece, &columns).map_err(|it| piece.error(it))?,
                None => Transition::IDENTITY,
            };
            Ok((columns, transition))
        });
        let (columns, transition) = team.agree(found).await?;
        let before = team.exclusive_scan_value(transition, Transition::IDENTITY, Transition::then);
        let state_at_start = before.await?.of(State::Outside);
        let state_at_end = transition.of(state_at_start);
        Ok(Self { share, columns, state_at_start, state_at_end, open: None, row_type: PhantomData })
    }

    fn open(&self, piece: Piece) -> Result<Rows> {
        let (header, bytes) = self.find_rows(&piece).map_err(|error| piece.error(error))?;
        let reader = header::parser(header.delimiter).buffer_capacity(BLOCK).from_reader(bytes);
        Ok(Rows { piece, header, reader, record: ByteRecord::new(), number: 0 })
    }

    fn find_rows(&self, piece: &Piece) -> io::Result<(Header, Checked)> {
        let Some(part) = &piece.part else {
            let mut bytes = piece.open_whole(true)?;
            let (header, mut head) = Header::read(&piece.path, &mut bytes, &self.columns)?;
            let rest = Cursor::new(head.split_off(header.end as usize)).chain(bytes);
            let rows = Checked::new(Box::new(rest), header.delimiter, header.end);
            return Ok((header, rows));
        };
        let (header, _) =
            Header::read(&piece.path, &mut piece.open_part(0..piece.len)?, &self.columns)?;
        let start = quotes::next_row(piece, &header, part.start, self.state_at_start)?;
        let end = quotes::next_row(piece, &header, part.end, self.state_at_end)?;
        let bytes = piece.counted(piece.open_part(start..end)?);
        let rows = Checked::new(bytes, header.delimiter, start);
        Ok((header, rows))
    }
}

fn transition_of(piece: &Piece, columns: &Columns) -> io::Result<Transition> {
    let Some(part) = piece.part.clone().filter(|part| part.end < piece.len) else {
        return Ok(Transition::IDENTITY);
    };
    let (header, _) = Header::read(&piece.path, &mut piece.open_part(0..piece.len)?, columns)?;
    Transition::over(piece, &header, part)
}

impl<T: DeserializeOwned> Iterator for Csv<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let error = loop {
            if let Some(rows) = &mut self.open {
                match rows.advance() {
                    Ok(true) => return Some(rows.parse(&self.columns)),
                    Ok(false) => self.open = None,
                    Err(error) => break error,
                }
            }
            let piece = self.share.0.pop_front()?;
            match self.open(piece) {
                Ok(rows) => self.open = Some(rows),
                Err(error) => break error,
            }
        };
        self.open = None;
        self.share.0.clear();
        Some(Err(error))
    }
}

impl<T> fmt::Debug for Csv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csv").field("columns", &self.columns.names).finish_non_exhaustive()
    }
}

/// The rows of one piece.
struct Rows {
    piece: Piece,
    header: Header,
    reader: csv::Reader<Checked>,
    record: ByteRecord,
    number: u64,
}

impl Rows {
    /// Reads the next row that has data, and returns whether there is one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.number += 1;
            let offset = self.reader.position().byte();
            self.reader.get_mut().begin_row(offset);
            match self.reader.read_byte_record(&mut self.record) {
                Ok(true) if !self.has_data() => {}
                Ok(has_row) => return Ok(has_row),
                Err(error) => {
                    let kind = match error.kind() {
                        csv::ErrorKind::Io(error) => error.kind(),
                        _ => io::ErrorKind::InvalidData,
                    };
                    return Err(self.error(io::Error::new(kind, error.to_string())));
                }
            }
        }
    }

    #[inline]
    fn has_data(&self) -> bool {
        let is_blank = self.record.as_slice().trim_ascii().is_empty();
        !(is_blank || self.header.is_repeated_by(&self.record)) || self.text_cells().contains(&true)
    }

    /// For each cell, whether quotes say that it is text, whatever it holds.
    fn text_cells(&self) -> Vec<bool> {
        if !self.header.has_meaningful_quotes {
            return Vec::new();
        }
        quotes::are_quoted(&self.record, self.reader.get_ref().row_text()).collect()
    }

    fn parse<T: DeserializeOwned>(&self, columns: &Columns) -> Result<T> {
        self.header.check_width(&self.record).map_err(|error| self.error(error))?;
        let parse = |is_text: &dyn Fn(usize) -> bool| {
            cell::parse_row(&self.record, &self.header, columns, is_text)
        };
        let cells = LazyCell::new(|| self.text_cells());
        // An empty cell in quotes is no number, but some programs write a missing one so.
        let parsed = parse(&|at| cells.get(at) == Some(&true)).or_else(|_| parse(&|_| false));
        parsed.map_err(|cause| self.error(invalid(cause)))
    }

    #[cold]
    fn error(&self, error: io::Error) -> Error {
        let bytes = self.reader.get_ref();
        let last_parsed = bytes.start + self.reader.position().byte().saturating_sub(1);
        self.piece.error_at(bytes.bad_quote.unwrap_or(last_parsed), self.number, error)
    }
}
