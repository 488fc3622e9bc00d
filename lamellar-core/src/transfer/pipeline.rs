//! Cutting a transfer into pieces, of which only so many are in flight.

use std::collections::VecDeque;
use std::ops::Range;

use lamellae::newer_std::pop_front_if;

use crate::Result;
use crate::engine::credit::REQUEST_WEIGHT;

/// Cuts `whole` into ranges of whole items, each of about `len` bytes.
pub fn pieces(
    whole: Range<usize>,
    len: usize,
    item_size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone + Send {
    let (len, end) = ((len / item_size).max(1) * item_size, whole.end);
    whole.step_by(len).map(move |start| start..end.min(start + len))
}

/// Moves each piece: `start` sets it going, and `finish` takes its output, in order. Both get the
/// piece's place at the local end. It waits for the oldest while more than `window` bytes are in flight.
pub async fn run<P, T, F: Future<Output = Result<T>>>(
    pieces: impl IntoIterator<Item = (P, Range<usize>)>,
    window: usize,
    mut start: impl FnMut(P, Range<usize>) -> Result<F>,
    mut finish: impl FnMut(T, Range<usize>) -> Result<()>,
) -> Result<()> {
    // Each piece counts for more than its bytes, which bounds the number of short ones.
    let weight_of = |place: &Range<usize>| place.len() + REQUEST_WEIGHT as usize;
    let (mut in_flight, mut weight) = (VecDeque::new(), 0);
    for (piece, place) in pieces {
        weight += weight_of(&place);
        in_flight.push_back((start(piece, place.clone())?, place));
        while let Some((oldest, place)) = pop_front_if(&mut in_flight, |_| weight > window) {
            weight -= weight_of(&place);
            finish(oldest.await?, place)?;
        }
    }
    for (oldest, place) in in_flight {
        finish(oldest.await?, place)?;
    }
    Ok(())
}
