//! Cutting a put or get into pieces, of which only so many are in flight.

use std::collections::VecDeque;
use std::ops::Range;

use super::runs::Runs;
use crate::engine::credit::REQUEST_WEIGHT;
use crate::transfer::pieces;

/// Each piece's offset in the block, and its place at the local end.
pub(super) fn pieces_of(
    runs: Runs,
    longest: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> + Send {
    runs.iter().flat_map(move |(at, run)| {
        pieces(run.clone(), longest, 1).map(move |piece| (at + piece.start - run.start, piece))
    })
}

/// The futures of pieces, oldest first, each with its place at the local end.
pub(super) struct InFlight<F> {
    queue: VecDeque<(F, Range<usize>)>,
    weight: usize,
}

impl<T, F: Future<Output = crate::Result<T>>> InFlight<F> {
    pub(super) fn new() -> Self {
        Self { queue: VecDeque::new(), weight: 0 }
    }

    pub(super) fn push(&mut self, piece: F, place: Range<usize>) {
        self.weight += weight_of(&place);
        self.queue.push_back((piece, place));
    }

    /// Gives the oldest to `take` as they end, until at most `bytes` are in flight.
    pub(super) async fn drain(
        &mut self,
        bytes: usize,
        mut take: impl FnMut(T, Range<usize>) -> crate::Result<()>,
    ) -> crate::Result<()> {
        while let Some((piece, place)) = self.queue.pop_front_if(|_| self.weight > bytes) {
            self.weight -= weight_of(&place);
            take(piece.await?, place)?;
        }
        Ok(())
    }
}

fn weight_of(place: &Range<usize>) -> usize {
    place.len() + REQUEST_WEIGHT as usize
}
