//! Files that the members of a team read and write together.
//!
//! Each member gets a share of the input, and every record comes exactly once. The shares in rank
//! order are the input in order, except that pipes come first.
//!
//! ```
//! use lamellar::io;
//! use lamellar::prelude::*;
//!
//! #[lamellar::main]
//! async fn main(world: World) -> lamellar::Result<()> {
//!     let lines = io::lines(&world, ["Cargo.toml"]).await?;
//!     let mine: Vec<String> = world.agree(lines.collect::<Result<_, _>>()).await?;
//!     let sorted = world.sort_by_key(mine, String::len).await?;
//!     io::write_lines(&world, "-", sorted).await
//! }
//! ```
//!
//! A path is a file, a folder, a pipe, or `-` for standard input or output. A folder stands for all
//! files below it, in the order of their names, but for names that start with a dot. Every member must
//! see the same files.
//!
//! Each call is collective, and must end before the team's next collective begins. Reading and
//! writing block the calling thread.
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `compression` | Reading gzip, zstd, bzip2 and xz |
//! | `utf16` | Reading UTF-16 that has a byte-order mark |
//! | `csv` | `csv`, `csv_columns` and `write_csv`, and `utf16` |
//! | `json` | `json_lines` |
//! | `parquet` | `parquet` |

#[cfg(any(feature = "csv", feature = "parquet"))]
mod columns;
#[cfg(feature = "compression")]
mod compression;
#[cfg(feature = "csv")]
mod csv;
mod input;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod json_fields;
mod lines;
mod listing;
#[cfg(any(feature = "csv", feature = "json", feature = "parquet"))]
mod names;
#[cfg(feature = "parquet")]
mod parquet;
mod piece;
mod progress;
mod write;
pub(crate) mod write_behind;

use std::fmt::Display;
use std::io;
use std::path::Path;

#[cfg(feature = "csv")]
pub use self::csv::{Csv, csv, csv_columns, escape_formula, write_csv};
#[cfg(feature = "parquet")]
pub use self::parquet::{Parquet, parquet};
pub use input::Input;
#[cfg(feature = "json")]
pub use json::{JsonLines, json_lines};
pub use lines::{ByteLines, Lines, byte_lines, lines};
pub use write::{try_write_lines, write_lines};

use crate::{Error, ErrorKind};

/// A line or a row must have fewer bytes than this.
pub const MAX_RECORD: usize = 64 << 20;

/// Stands for standard input or output.
const STANDARD_STREAM: &str = "-";

/// The bytes of one read or write.
const BLOCK: usize = 256 << 10;

/// Whether `path` names a descriptor, and so means something else to each process.
fn is_descriptor(path: &Path) -> bool {
    let names = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    path == Path::new(STANDARD_STREAM) || names.iter().any(|name| path.starts_with(name))
}

fn invalid(cause: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn record_too_long() -> io::Error {
    invalid(format!("a record has {} MiB or more", MAX_RECORD >> 20))
}

/// Puts `place` before the message of `error`.
fn error_at(place: impl Display, error: io::Error) -> Error {
    let error = Error::from(error);
    Error::new(error.kind(), format!("{place}: {error}"))
}

pub(crate) fn file_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| error_at(path.display(), error)
}

fn refusal(cause: impl Display) -> Error {
    Error::new(ErrorKind::Config, cause.to_string())
}
