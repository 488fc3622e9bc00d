//! What the standard library has only since the oldest Rust that is supported.

use std::collections::VecDeque;

/// The start of `text` that fits in `len` bytes.
pub fn truncated(text: &str, len: usize) -> &str {
    (0..=len.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Marks the branch that calls it as unlikely.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// Takes the first item, if it `is_wanted`.
#[inline]
pub fn pop_front_if<T>(
    queue: &mut VecDeque<T>,
    is_wanted: impl FnOnce(&mut T) -> bool,
) -> Option<T> {
    if is_wanted(queue.front_mut()?) { queue.pop_front() } else { None }
}
