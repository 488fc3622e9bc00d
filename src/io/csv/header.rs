//! Finding a file's header and its delimiter, by the names that the program wants.

use std::cmp::Reverse;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use crate::Result;
use crate::io::input::Bytes;
use crate::io::{invalid, refusal};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// The header must lie within so many bytes and rows.
const HEAD_BYTES: usize = 1 << 20;
const HEAD_ROWS: usize = 100;

/// The columns that a program wants.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    /// A struct takes them by name, and decides itself which it can do without.
    pub(super) is_struct: bool,
}

impl Columns {
    pub(super) fn of_struct<T: DeserializeOwned>() -> Result<Self> {
        let mut fields: &[&str] = &[];
        let _ = T::deserialize(FieldNames(&mut fields));
        if fields.is_empty() {
            let name = std::any::type_name::<T>();
            let cause = "is not a struct with named fields and no `flatten`: use `io::csv_columns`";
            return Err(refusal(format!("`{name}` {cause}")));
        }
        Ok(Self { names: fields.iter().map(|&name| name.into()).collect(), is_struct: true })
    }
}

/// Learns the names of a struct's fields, and gives no value.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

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
    names: ByteRecord,
    /// Without empty names at the end.
    width: usize,
}

impl Header {
    /// Also gives what it has taken from `bytes`.
    pub(super) fn read(bytes: &mut Bytes, columns: &Columns) -> io::Result<(Self, Vec<u8>)> {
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
        header.find(columns)?;
        Ok((header, head))
    }

    fn find(&mut self, columns: &Columns) -> io::Result<()> {
        let mut missing = None;
        for (index, name) in columns.names.iter().enumerate() {
            let positions = |is_it: &dyn Fn(&[u8]) -> bool| {
                Vec::from_iter((0..self.names.len()).filter(|&at| is_it(&self.names[at])))
            };
            let mut found = positions(&|its| its == name.as_bytes());
            if found.is_empty() {
                found = positions(&|its| plain_name(its) == plain_name(name.as_bytes()));
            }
            match found[..] {
                [] => missing = missing.or(Some(name)),
                [at] => self.positions.push((index, at)),
                _ => return Err(invalid(format!("several columns are called {name:?}"))),
            }
        }
        match missing {
            Some(name) if !columns.is_struct || self.positions.is_empty() => {
                let names = Vec::from_iter(self.names.iter().take(20).map(String::from_utf8_lossy));
                Err(invalid(format!(
                    "no column is called {name:?}: the header seems to be {names:?}"
                )))
            }
            _ => Ok(()),
        }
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
        if width > 0 && end < HEAD_BYTES as u64 {
            rows.push(Header {
                delimiter,
                end,
                positions: Vec::new(),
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

fn plain_name(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    name.trim_start_matches('\u{feff}').trim().to_lowercase().replace(' ', "_")
}
