//! Writing CSV.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use super::row::Row;
use crate::io::write::write_file;
use crate::io::{file_error, invalid};
use crate::{Result, SendIterator, Team, TeamExt, at_caller};

/// Writes every member's `rows` to one CSV file, as [`write_lines`](crate::io::write_lines) does.
/// Collective.
///
/// Structs get a header of their fields' names, unless there are no rows. Tuples get none. Text is
/// written so that it reads back the same: see [`escape_formula`].
///
/// # Errors
/// As for [`write_lines`](crate::io::write_lines). Also if a row holds a map, is a struct that holds a
/// sequence, has other columns than the first, or is all `None` and so would be a blank line.
#[track_caller]
pub fn write_csv<R: Serialize>(
    team: &Team,
    path: impl AsRef<Path>,
    rows: impl IntoIterator<Item = R, IntoIter: SendIterator>,
) -> impl Future<Output = Result<()>> + Send {
    let (path, mut rows) = (path.as_ref().to_owned(), rows.into_iter());
    at_caller(async move {
        let mut row = Row::default();
        let first =
            rows.next().map(|first| row.fill(&first)).transpose().map_err(file_error(&path));
        let mut has_row = team.agree(first).await?.is_some();
        let mine =
            has_row.then(|| (Vec::from_iter(row.names.iter().map(|&it| it.to_owned())), row.len()));
        let (names, width) = team.all_reduce_value(mine, Option::or).await?.unwrap_or_default();
        let has_header = team.my_pe() == 0 && !names.is_empty();
        write_file(team, path, move |output| {
            if has_header {
                write_row(output, names.iter().map(|name| Some(name.as_bytes())), false)?;
            }
            while has_row {
                if row.len() != width || row.names != names {
                    let (own, len) = (&row.names, row.len());
                    return Err(invalid(format!("a row has the {len} columns {own:?}, but the first has the {width} columns {names:?}")));
                }
                if row.cells().all(|cell| cell.is_none()) {
                    return Err(invalid("a row has no value, and would read back as a blank line"));
                }
                let is_name = |(cell, name): (Option<&[u8]>, &String)| {
                    cell.is_some_and(|cell| cell.eq_ignore_ascii_case(name.as_bytes()))
                };
                write_row(output, row.cells(), !names.is_empty() && row.cells().zip(&names).all(is_name))?;
                has_row = rows.next().map(|next| row.fill(&next)).transpose()?.is_some();
            }
            Ok(())
        })
        .await
    })
}

/// Blank text needs them to differ from no value, and a byte-order mark to stay.
pub(super) fn needs_quotes(text: &[u8]) -> bool {
    text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\r' | b'\n'))
        || text.trim_ascii().is_empty()
        || text.starts_with("\u{feff}".as_bytes())
}

fn write_row<'a>(
    output: &mut impl Write,
    cells: impl Iterator<Item = Option<&'a [u8]>>,
    quotes_all: bool,
) -> io::Result<()> {
    for (at, cell) in cells.enumerate() {
        if at > 0 {
            output.write_all(b",")?;
        }
        match cell {
            Some(text) if quotes_all || needs_quotes(text) => {
                let pieces = Vec::from_iter(text.split(|&byte| byte == b'"'));
                output.write_all(&[b"\"", &pieces.join(&b"\"\""[..])[..], b"\""].concat())?;
            }
            _ => output.write_all(cell.unwrap_or_default())?,
        }
    }
    output.write_all(b"\n")
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. Numbers stay as they are.
///
/// ```
/// use lamellar::io::escape_formula;
///
/// assert_eq!(escape_formula("=1+2"), "'=1+2");
/// assert_eq!(escape_formula("-1.5"), "-1.5");
/// ```
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    let starts_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    if (starts_formula && !is_number) || text.starts_with(['\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
