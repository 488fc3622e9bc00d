//! Finding a file's header and its delimiter, by the names that the program wants.

use std::cmp::Reverse;
use std::io::{self, Read};
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder};

use super::quotes::are_quoted;
use super::write::needs_quotes;
use crate::io::columns::Columns;
use crate::io::input::Bytes;
use crate::io::invalid;
use crate::io::names::plain_name;

const DELIMITERS: [u8; 4] = *b",;\t|";

/// The header must lie within so many bytes and rows.
const HEAD_BYTES: usize = 1 << 20;
const HEAD_ROWS: usize = 100;

pub(super) fn parser(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

#[derive(Default)]
pub(super) struct Header {
    pub(super) delimiter: u8,
    /// The offset of the rows after it.
    pub(super) end: u64,
    /// For each wanted column that there is, its index among the wanted and in the file.
    pub(super) positions: Vec<(usize, usize)>,
    /// Whether quotes tell empty text from none, and data from a blank row or a header. They do not if
    /// the file's writer has put them even around a plain name.
    pub(super) has_meaningful_quotes: bool,
    names: ByteRecord,
    /// Without empty names at the end.
    width: usize,
}

impl Header {
    /// Also gives what it has taken from `bytes`.
    pub(super) fn read(
        path: &Path,
        bytes: &mut Bytes,
        columns: &Columns,
    ) -> io::Result<(Self, Vec<u8>)> {
        let mut head = Vec::new();
        bytes.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        let wanted = Vec::from_iter(columns.names.iter().map(|name| plain_name(name.as_bytes())));
        let rank = |header: &Self| {
            let names = Vec::from_iter(header.names.iter().map(plain_name));
            let known = wanted.iter().filter(|name| names.contains(name)).count();
            (Reverse(known), header.end, Reverse(header.width))
        };
        let candidates = DELIMITERS.into_iter().flat_map(|delimiter| first_rows(&head, delimiter));
        let Some(mut header) = candidates.min_by_key(rank) else {
            if !plain_name(&head).is_empty() {
                return Err(invalid("no header ends within the first MiB"));
            }
            return Ok((Self { delimiter: b',', end: head.len() as u64, ..Self::default() }, head));
        };
        header.positions = columns.find(path, &Vec::from_iter(&header.names))?;
        Ok((header, head))
    }

    /// As in files that have been joined. In a single column, such a row is more likely data.
    #[inline]
    pub(super) fn is_repeated_by(&self, row: &ByteRecord) -> bool {
        let is_name = |(cell, name): (&[u8], &[u8])| {
            // The parser sees no quotes behind a byte-order mark.
            let cell = match cell {
                [0xef, 0xbb, 0xbf, b'"', cell @ .., b'"']
                | [0xef, 0xbb, 0xbf, cell @ ..]
                | cell => cell,
            };
            cell.eq_ignore_ascii_case(name)
        };
        self.width > 1 && row.len() >= self.width && row.iter().zip(&self.names).all(is_name)
    }

    /// With a cell too many or too few, others may be in the wrong column.
    #[inline]
    pub(super) fn check_width(&self, row: &ByteRecord) -> io::Result<()> {
        if row.len() == self.width || (row.len() > self.width && width_of(row) <= self.width) {
            return Ok(());
        }
        Err(invalid(format!("the row has {} cells, but the header has {}", row.len(), self.width)))
    }
}

/// Those that are not blank, and are not cut off by the end of `head`.
fn first_rows(head: &[u8], delimiter: u8) -> Vec<Header> {
    let (mut reader, mut rows) = (parser(delimiter).from_reader(head), Vec::new());
    let mut names = ByteRecord::new();
    while rows.len() < HEAD_ROWS && reader.read_byte_record(&mut names).is_ok_and(|it| it) {
        let (end, width) = (reader.position().byte(), width_of(&names));
        let text = &head[names.position().map_or(0, |start| start.byte() as usize)..];
        let quoted = are_quoted(&names, text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
        let has_meaningful_quotes =
            !names.iter().zip(quoted).any(|(name, it)| it && !needs_quotes(name));
        if width > 0 && end < HEAD_BYTES as u64 {
            rows.push(Header {
                delimiter,
                end,
                positions: Vec::new(),
                has_meaningful_quotes,
                names: names.clone(),
                width,
            });
        }
    }
    rows
}

fn width_of(row: &ByteRecord) -> usize {
    (0..row.len()).rfind(|&at| !row[at].trim_ascii().is_empty()).map_or(0, |last| last + 1)
}
