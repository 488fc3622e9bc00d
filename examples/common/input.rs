//! Opening a file or a pipe as lines.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use lamellar::io::Input;

use crate::lines::Lines;

/// The file name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// All the lines of an input, and whether it is plain, so that their positions are those in the
/// file.
pub fn open(path: &Path) -> io::Result<(Lines, bool)> {
    let input = Input::open(path)?;
    let is_plain = input.is_plain();
    Ok((Lines::new(Box::new(input), 0), is_plain))
}

/// The lines in some `bytes` of a plain file.
pub fn open_range(path: &Path, bytes: Range<u64>) -> io::Result<Lines> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    Ok(Lines::new(Box::new(file.take(bytes.end - bytes.start)), bytes.start))
}
