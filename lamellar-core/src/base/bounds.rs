//! Checking ranges.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use crate::{Error, ErrorKind, Result};

/// Resolves `range` against `len` items, and fails if it is out of bounds.
pub fn resolve_range(range: &impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&before) => before as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => start.max(len as u128),
    };
    match end.checked_sub(start) {
        None => Err(Error::new(
            ErrorKind::OutOfBounds,
            format!("the range {start}..{end} ends before it starts"),
        )),
        Some(count) if end > len as u128 => Err(out_of_bounds(start, count, len)),
        Some(_) => Ok(start as usize..end as usize),
    }
}

/// The error for an access of `count` items at offset `at`, in a buffer of `len` items.
#[cold]
pub fn out_of_bounds(at: impl fmt::Display, count: impl fmt::Display, len: usize) -> Error {
    Error::new(
        ErrorKind::OutOfBounds,
        format!("offset {at} with length {count} is out of bounds: there are {len} items"),
    )
}
