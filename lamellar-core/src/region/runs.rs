//! The two ends of a put or get, and how its bytes lie between them.

use std::ops::Range;

use lamellae::memory::{Pages, Window};

use crate::Result;
use crate::transfer::pipeline::pieces;

/// Equal runs of bytes in a block, which lie one after another at the local end.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub(super) offset: usize,
    pub(super) len: usize,
    pub(super) stride: usize,
    pub(super) count: usize,
}

impl Runs {
    /// For each run, its offset in the block and its place at the local end.
    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = (usize, Range<usize>)> + Send {
        (0..self.count).map(move |index| {
            (self.offset + index * self.stride, index * self.len..(index + 1) * self.len)
        })
    }

    /// Whether each run is long enough to be an access of its own.
    pub(super) fn suit(self, window: &dyn Window) -> bool {
        self.len >= window.shortest_worthwhile()
    }
}

/// The local end of a put.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Private(&'a [u8]),
    /// A block, from this offset on.
    Mapped(&'a Pages, usize),
}

impl Origin<'_> {
    #[inline(always)]
    pub(super) fn copy(self, place: Range<usize>, to: &Pages, at: usize) -> Result<()> {
        Ok(match self {
            Self::Private(bytes) => to.write(at, &bytes[place]),
            Self::Mapped(from, offset) => to.copy_from(at, from, offset + place.start, place.len()),
        }?)
    }

    /// As `copy`, into a block that its owner is likely to read next.
    #[inline(always)]
    pub(super) fn copy_to_peer(self, place: Range<usize>, to: &Pages, at: usize) -> Result<()> {
        Ok(match self {
            Self::Private(bytes) => to.write_for_peer(at, &bytes[place]),
            Self::Mapped(from, offset) => {
                to.copy_for_peer(at, from, offset + place.start, place.len())
            }
        }?)
    }
}

/// The local end of a get.
pub(super) enum Destination<'a> {
    Private(&'a mut [u8]),
    Mapped(&'a Pages, usize),
}

impl Destination<'_> {
    #[inline]
    pub(super) fn fill(&mut self, place: Range<usize>, from: Origin<'_>) -> Result<()> {
        match (self, from) {
            (Self::Mapped(to, offset), from) => {
                from.copy(0..place.len(), to, *offset + place.start)?
            }
            (Self::Private(bytes), Origin::Mapped(from, at)) => from.read(at, &mut bytes[place])?,
            (Self::Private(bytes), Origin::Private(from)) => bytes[place].copy_from_slice(from),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn gather(&mut self, from: &Pages, runs: Runs) -> Result<()> {
        runs.iter().try_for_each(|(at, place)| self.fill(place, Origin::Mapped(from, at)))
    }
}

/// Each piece's offset in the block, and its place at the local end.
pub(super) fn pieces_of(
    runs: Runs,
    longest: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> + Send {
    runs.iter().flat_map(move |(at, run)| {
        pieces(run.clone(), longest, 1).map(move |piece| (at + piece.start - run.start, piece))
    })
}

/// As `pieces_of`, with each piece once for each of `targets`, whose index comes before its offset.
pub(super) fn pieces_for_each(
    runs: Runs,
    longest: usize,
    targets: usize,
) -> impl Iterator<Item = ((usize, usize), Range<usize>)> + Send {
    let pieces = pieces_of(runs, longest).take_while(move |_| targets > 0);
    pieces
        .flat_map(move |(at, place)| (0..targets).map(move |target| ((target, at), place.clone())))
}
