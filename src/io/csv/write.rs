//! Writing CSV.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use csv::WriterBuilder;
use serde::Serialize;

use crate::io::write::write_file;
use crate::io::{file_error, invalid};
use crate::{Result, Team, TeamExt, at_caller};

/// Writes every member's `rows` to one CSV file, as [`write_lines`](crate::io::write_lines) does.
/// Collective.
///
/// Structs get a header of their fields' names, unless there are no rows. Tuples get none. Text is
/// written as it is: see [`escape_formula`].
///
/// # Errors
/// As for [`write_lines`](crate::io::write_lines), or if a row holds a map, or is a struct that holds a
/// sequence.
#[track_caller]
pub fn write_csv(
    team: &Team,
    path: impl AsRef<Path>,
    rows: impl IntoIterator<Item: Serialize + Send, IntoIter: Send>,
) -> impl Future<Output = Result<()>> + Send {
    let (path, mut rows) = (path.as_ref().to_owned(), rows.into_iter().peekable());
    at_caller(async move {
        let header = rows.peek().map(header_of).transpose().map_err(file_error(&path));
        let header = team.all_reduce_value(team.agree(header).await?, Option::or).await?;
        let header = header.filter(|_| team.my_pe() == 0).unwrap_or_default();
        write_file(team, path, move |output| {
            output.write_all(&header)?;
            write_rows(output, rows, false)
        })
        .await
    })
}

fn header_of(row: &impl Serialize) -> io::Result<Vec<u8>> {
    let (mut with_header, mut without) = (Vec::new(), Vec::new());
    write_rows(&mut with_header, [row], true)?;
    write_rows(&mut without, [row], false)?;
    with_header.truncate(with_header.len().saturating_sub(without.len()));
    Ok(with_header)
}

fn write_rows(
    output: impl Write,
    rows: impl IntoIterator<Item: Serialize>,
    has_header: bool,
) -> io::Result<()> {
    let mut writer = WriterBuilder::new().has_headers(has_header).from_writer(output);
    for row in rows {
        let written = writer.serialize(row);
        written.map_err(|error| if error.is_io_error() { error.into() } else { invalid(error) })?;
    }
    writer.flush()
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
