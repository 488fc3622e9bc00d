//! Combining what has arrived.

use std::fmt;
use std::ops::{Add, Mul};

use lamellar_core::support::vectorised;

use super::edge::Push;
use crate::Number;

/// How many elements stay in the L1 cache while every push is added to them.
const CHUNK: usize = 2048;

/// `f32` or `f64`. Sealed.
pub trait Float:
    Number + Add<Output = Self> + Mul<Output = Self> + Into<f64> + sealed::Rounds
{
}

impl Float for f32 {}
impl Float for f64 {}

pub(super) mod sealed {
    pub trait Rounds {
        fn nearest(value: f64) -> Self;
    }

    impl Rounds for f32 {
        #[inline]
        fn nearest(value: f64) -> Self {
            value as f32
        }
    }

    impl Rounds for f64 {
        #[inline]
        fn nearest(value: f64) -> Self {
            value
        }
    }
}

/// What [`reduce`](super::Segment::reduce) makes of each element that some push covers. Pushes are
/// combined in the order of their sources' ranks.
#[non_exhaustive]
pub enum Reduction<T> {
    /// The average of the pushes that cover it.
    Average,
    /// The average of those and the element itself.
    AverageWithOwn,
    /// The sum of the pushes that cover it.
    Sum,
    /// Whatever this does, called for each push. See [`custom`](Self::custom).
    #[non_exhaustive]
    Custom(Box<Combine<T>>),
}

type Combine<T> = dyn FnMut(&mut [T], Arrival<'_, T>) + Send + Sync;

/// One push, as a custom reduction sees it.
#[non_exhaustive]
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a, T> {
    /// The rank of the PE that pushed it.
    pub source: usize,
    /// The position of its first value in the vector.
    pub at: usize,
    /// What was pushed.
    pub values: &'a [T],
}

impl<T: Float> Reduction<T> {
    /// Calls `combine` for each push, with the part of the vector that it covers.
    pub fn custom(combine: impl FnMut(&mut [T], Arrival<'_, T>) + Send + Sync + 'static) -> Self {
        Self::Custom(Box::new(combine))
    }

    pub(super) fn apply(&mut self, vector: &mut [T], pushes: &[Push<'_, T>]) {
        let scratch = &mut Vec::new();
        if let Self::Custom(combine) = self {
            for push in pushes {
                let values = push.values(push.range.clone(), scratch);
                let arrival = Arrival { source: push.source, at: push.range.start, values };
                combine(&mut vector[push.range.clone()], arrival);
            }
            return;
        }
        // Between two consecutive cuts, the same pushes cover every element.
        let mut cuts: Vec<_> =
            pushes.iter().flat_map(|push| [push.range.start, push.range.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
            let covers = |push: &&Push<'_, T>| push.range.start <= start && end <= push.range.end;
            let terms: Vec<_> = pushes.iter().filter(covers).collect();
            let keeps_own = matches!(self, Self::AverageWithOwn);
            let divisor =
                if matches!(self, Self::Sum) { 1 } else { terms.len() + usize::from(keeps_own) };
            let (stretch, scale) = (&mut vector[start..end], T::nearest(1.0 / divisor as f64));
            vectorised(
                #[inline(always)]
                || add_up(stretch, start, &terms, keeps_own, scale, scratch),
            );
        }
    }
}

/// Sets `sums`, the part of the vector from `start` on, to `scale` times the sum of `terms`. With
/// `keeps_own`, the sum includes the old values.
#[inline(always)]
fn add_up<T: Float>(
    sums: &mut [T],
    start: usize,
    terms: &[&Push<'_, T>],
    keeps_own: bool,
    scale: T,
    scratch: &mut Vec<T>,
) {
    for (at, sums) in (start..).step_by(CHUNK).zip(sums.chunks_mut(CHUNK)) {
        for (index, term) in terms.iter().enumerate() {
            let scale = if index + 1 == terms.len() { scale } else { T::nearest(1.0) };
            let values = term.values(at..at + sums.len(), scratch);
            let pairs = sums.iter_mut().zip(values);
            if index == 0 && !keeps_own {
                pairs.for_each(|(sum, &value)| *sum = value * scale);
            } else {
                pairs.for_each(|(sum, &value)| *sum = (*sum + value) * scale);
            }
        }
    }
}

impl<T> fmt::Debug for Reduction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Average => "Average",
            Self::AverageWithOwn => "AverageWithOwn",
            Self::Sum => "Sum",
            Self::Custom(_) => "Custom",
        })
    }
}
