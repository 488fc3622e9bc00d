//! Applies one action at many indices.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use lamellar_core::support::pipeline::pieces;
use lamellar_core::support::prefetch_stream;

use super::buckets::BLOCK;
use super::dispatch::{Dispatch, Plan};
use super::request::{Action, RequestRef, Work};
use super::tally::{self, Tally};
use super::{DistArray, out_of_bounds, wrong_count};
use crate::{RdmaInput, Remote, Result};

/// Runs of `len` consecutive elements, one from each of `starts`.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    pub(super) starts: &'a [usize],
    pub(super) len: usize,
}

impl<'a> Runs<'a> {
    pub(super) fn single(indices: &'a [usize]) -> Self {
        Self { starts: indices, len: 1 }
    }

    /// The total number of elements.
    pub(super) fn count(self) -> usize {
        self.starts.len().saturating_mul(self.len)
    }

    /// The indices of the elements at `positions` in the batch.
    fn indices(self, positions: Range<usize>) -> Cow<'a, [usize]> {
        if self.len == 1 {
            return self.starts[positions].into();
        }
        let runs = self.starts[positions.start / self.len..]
            .iter()
            .flat_map(|&start| start..start + self.len);
        runs.skip(positions.start % self.len).take(positions.len()).collect()
    }

    pub(super) fn check(self, array_len: usize) -> Result<()> {
        let is_bad = |start: usize| start > array_len || self.len > array_len - start;
        // No branch and no 64-bit comparison, so that the loop is vectorised. If a start is too
        // large, the top bit is set either in it or in `last - start`.
        let last = array_len.wrapping_sub(self.len);
        let signs = self.starts.chunks(BLOCK).fold(0, |signs, starts| {
            prefetch_stream(starts);
            starts.iter().fold(signs, |signs, start| signs | start | last.wrapping_sub(*start))
        });
        let is_suspect = self.len > array_len || signs.cast_signed() < 0;
        match is_suspect.then(|| self.starts.iter().find(|&&start| is_bad(start))).flatten() {
            Some(&start) => Err(out_of_bounds(start, self.len, array_len)),
            None => Ok(()),
        }
    }
}

impl<T: Remote> DistArray<T> {
    /// Applies `action` to each element of `runs`. `results` has room for one each.
    pub(super) async fn apply_all<A: Remote, R: Remote>(
        &self,
        action: Action,
        runs: Runs<'_>,
        arguments: RdmaInput<'_, A>,
        mut results: Option<&mut [R]>,
    ) -> Result<()> {
        let count = runs.count();
        let mut common = None;
        match arguments.len() {
            1 => arguments.copy_to(common.insert([A::zeroed()])).await?,
            given if given != count => {
                return runs.check(self.len).and(Err(wrong_count(count, given)));
            }
            _ => {}
        }
        let common = common.as_ref().map(bytes_of);
        if let (Action::Arithmetic(arithmetic), Some(argument), None) = (&action, common, &results)
            && let Some(combiner) = arithmetic.combiner()
            && runs.len == 1
            && tally::suits(count, self.len)
        {
            let tally = Tally::of(runs.starts, self.len).await?;
            return tally.apply((&self.part, self.start), (&action, combiner), argument).await;
        }
        runs.check(self.len)?;
        if let Some(room) = results.as_ref().filter(|room| room.len() != count) {
            return Err(wrong_count(count, room.len()));
        }

        // Within each span, a position fits in 32 bits.
        for span in pieces(0..count, 1 << u32::BITS, 1) {
            let plan = Plan {
                action: &action,
                count: span.len(),
                common,
                argument_size: size_of::<A>(),
                results: results
                    .as_mut()
                    .map(|results| bytes_of_all_mut(&mut results[span.clone()])),
                result_size: size_of::<R>(),
            };
            let (mut dispatch, mut staged) =
                (Dispatch::new(&self.part, self.start, plan), Vec::new());
            for positions in pieces(span, dispatch.suitable_len(), 1) {
                if common.is_none() && size_of::<A>() > 0 {
                    staged.resize(positions.len(), A::zeroed());
                    arguments.sub_region(positions.clone())?.copy_to(&mut staged).await?;
                }
                let arguments = if staged.is_empty() { &[] } else { cast_slice(&staged) };
                if !dispatch.add(&runs.indices(positions), arguments).await {
                    break;
                }
            }
            dispatch.finish().await?;
        }
        Ok(())
    }

    /// Applies `action` to one element.
    pub(super) async fn apply<A: Remote, R: Remote>(
        &self,
        action: Action,
        index: usize,
        argument: A,
    ) -> Result<R> {
        Runs::single(&[index]).check(self.len)?;
        let (pe, start) = self.part.layout().locate(self.start + index);
        let request_ref = RequestRef {
            work: &Work::Each(action, true),
            start,
            places: &[0],
            data: bytes_of(&argument),
        };
        Ok(pod_read_unaligned(&request_ref.give(&self.part, pe).get().await?))
    }
}

fn bytes_of_all_mut<R: Remote>(items: &mut [R]) -> &mut [u8] {
    if size_of::<R>() == 0 { &mut [] } else { cast_slice_mut(items) }
}
