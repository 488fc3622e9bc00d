//! Parquet. A row group belongs to the piece that has its middle.

mod field;

use std::fmt;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::{ReaderIter, TreeBuilder};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use serde::de::DeserializeOwned;

use super::columns::Columns;
use super::piece::{Piece, Share};
use super::{error_at, invalid, listing};
use crate::{Result, Team, TeamExt, at_caller};

/// This member's share of the rows in `paths`. Each field of the struct `T` is read from the column
/// with its name, and no other column is read. Collective.
///
/// - Letter case does not count in a name, and a space is as good as `_`.
/// - A null or a missing column is `None`. Lists, maps and groups are collections and structs.
/// - A decimal is an `f64` or a `String`. A date, a time or a timestamp is an integer in the file's unit.
/// - In a folder, names that start with `_` are skipped, such as Spark's `_SUCCESS` and `_temporary`, unless
///   they end in `.parquet` or name a partition.
///
/// # Errors
/// As for [`lines`](super::lines), or for a pipe. The iterator also gives one for a row that is no `T`,
/// and goes on.
#[track_caller]
pub fn parquet<T: DeserializeOwned>(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> impl Future<Output = Result<Parquet<T>>> + Send {
    let (paths, columns) = (listing::owned(paths), Columns::of_struct::<T>());
    at_caller(async move {
        let rules = listing::Rules { may_split: |_| Ok(true), is_skipped: is_bookkeeping };
        let share = listing::share(team, paths, rules).await?;
        let columns =
            match share.0.iter().find(|piece| piece.is_pipe) {
                Some(pipe) => Err(pipe
                    .error(invalid("Parquet is read from its end, so it cannot come from a pipe"))),
                None => columns,
            };
        Ok(Parquet {
            share,
            columns: team.agree(columns).await?,
            open: None,
            row_type: PhantomData,
        })
    })
}

fn is_bookkeeping(name: &[u8]) -> bool {
    name.starts_with(b"_") && !name.ends_with(b".parquet") && !name.contains(&b'=')
}

/// The iterator of [`parquet()`].
pub struct Parquet<T> {
    share: Share,
    columns: Columns,
    open: Option<Rows>,
    row_type: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Iterator for Parquet<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let error = loop {
            if let Some(rows) = &mut self.open {
                match guarded(|| rows.advance()) {
                    Ok(Some(row)) => return Some(rows.parse(&row)),
                    Ok(None) => self.open = None,
                    Err(error) => break rows.piece.error(error),
                }
            }
            let piece = self.share.0.pop_front()?;
            match guarded(|| open(&piece, &self.columns)) {
                Ok((file, wanted, names)) => {
                    self.open = Some(Rows {
                        piece,
                        file,
                        wanted,
                        names,
                        next_group: 0,
                        group: None,
                        number: 0,
                    });
                }
                Err(error) => break piece.error(error),
            }
        };
        self.open = None;
        self.share.0.clear();
        Some(Err(error))
    }
}

impl<T> fmt::Debug for Parquet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parquet").field("columns", &self.columns.names).finish_non_exhaustive()
    }
}

/// The `parquet` crate panics at some damage, and at types that it does not know.
fn guarded<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map_or("it is damaged", String::as_str);
        Err(invalid(format!("it cannot be read as Parquet: {cause}")))
    })
}

fn unreadable(error: ParquetError) -> io::Error {
    invalid(format!("it cannot be read as Parquet: {error}"))
}

type Reader = SerializedFileReader<File>;

/// Gives the file, the schema of the wanted columns, and the names that the program has for those.
fn open(piece: &Piece, columns: &Columns) -> io::Result<(Reader, SchemaDescPtr, Vec<String>)> {
    let file = Reader::new(File::open(&piece.path)?).map_err(unreadable)?;
    let schema = file.metadata().file_metadata().schema();
    let fields = schema.get_fields();
    let mut positions =
        columns.find(&piece.path, &Vec::from_iter(fields.iter().map(|it| it.name().as_bytes())))?;
    positions.sort_by_key(|&(_, at)| at);
    let wanted = Vec::from_iter(positions.iter().map(|&(_, at)| fields[at].clone()));
    let wanted =
        Type::group_type_builder(schema.name()).with_fields(wanted).build().map_err(unreadable)?;
    let names = Vec::from_iter(positions.iter().map(|&(index, _)| columns.names[index].clone()));
    Ok((file, SchemaDescriptor::new(wanted.into()).into(), names))
}

/// The rows of one piece.
struct Rows {
    piece: Piece,
    file: Reader,
    wanted: SchemaDescPtr,
    names: Vec<String>,
    next_group: usize,
    group: Option<ReaderIter>,
    /// That of the last row, in its file.
    number: i64,
}

impl Rows {
    fn advance(&mut self) -> io::Result<Option<parquet::record::Row>> {
        loop {
            if let Some(row) = self.group.as_mut().and_then(Iterator::next) {
                self.number += 1;
                return row.map(Some).map_err(unreadable);
            }
            let Some(metadata) = self.file.metadata().row_groups().get(self.next_group) else {
                return Ok(None);
            };
            if self.is_own(metadata) {
                self.piece.advance(metadata.compressed_size() as usize);
                let group = self.file.get_row_group(self.next_group).map_err(unreadable)?;
                self.group = Some(
                    TreeBuilder::new().as_iter(self.wanted.clone(), &*group).map_err(unreadable)?,
                );
            } else {
                self.number += metadata.num_rows();
            }
            self.next_group += 1;
        }
    }

    fn is_own(&self, group: &RowGroupMetaData) -> bool {
        let start = group.columns().first().map_or(0, |column| column.byte_range().0);
        let middle = start.saturating_add(group.compressed_size() as u64 / 2);
        // Even if the metadata is wrong, exactly one piece has it.
        let middle = middle.min(self.piece.len.saturating_sub(1));
        self.piece.part.as_ref().is_none_or(|part| part.contains(&middle))
    }

    fn parse<T: DeserializeOwned>(&self, row: &parquet::record::Row) -> Result<T> {
        field::parse_row(row, &self.names).map_err(|cause| {
            error_at(format!("{}, row {}", self.piece.path.display(), self.number), invalid(cause))
        })
    }
}
