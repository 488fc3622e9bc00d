//! Applies one action at many indices, in pipelined rounds.
//!
//! Each round is sorted by owner while the previous one is in flight, and is sent once that one has
//! been answered. So one batch's updates of an element are applied in order. If the action commutes,
//! several rounds are in flight at once, so that a briefly slow PE does not stall the batch.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{bytes_of, pod_collect_to_vec, pod_read_unaligned, try_cast_slice};
use lamellar_core::support::{FirstError, prefetch_stream};

use super::buckets::BLOCK;
use super::request::{Action, Answer, RequestRef, Work};
use super::router::Router;
use super::{DistArray, out_of_bounds, wrong_count};
use crate::{RdmaInput, Remote, Result, Team};

/// The pipeline depth for an action that commutes.
const ROUNDS_IN_FLIGHT: usize = 3;
/// The least memory that an index takes until its round is answered: a slot and a place.
const SLOT_BYTES: usize = 2 * size_of::<u32>();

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

    /// The elements' indices from position `from` of the batch on: at least `enough`, or all that
    /// remain.
    fn indices(self, from: usize, enough: usize) -> Cow<'a, [usize]> {
        if self.len == 1 {
            return self.starts[from..].into();
        }
        let runs = self.starts[from / self.len..].iter().flat_map(|&start| start..start + self.len);
        runs.skip(from % self.len).take(enough).collect()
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

/// A round whose requests are in flight.
#[derive(Default)]
struct Round {
    /// Its elements' positions in the batch.
    positions: Range<usize>,
    slots: Vec<u32>,
    /// Each request's answer, with its bucket's number.
    answers: Vec<(usize, Answer)>,
}

impl Round {
    /// Each bucket's results. All are awaited, so that a second panic does not turn up in `quiesce`.
    async fn answers(&mut self, team: &Team, buckets: usize) -> Result<Vec<Vec<u8>>> {
        let (mut fetched, mut failure) = (vec![Vec::new(); buckets], FirstError::new(team));
        for (bucket, answer) in self.answers.drain(..) {
            if let Some(results) = failure.check(answer.get().await) {
                fetched[bucket] = results;
            }
        }
        failure.take().map(|()| fetched)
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
        runs.check(self.len)?;
        let mut common = None;
        match arguments.len() {
            1 => arguments.copy_to(common.insert([A::zeroed()])).await?,
            given if given != count => return Err(wrong_count(count, given)),
            _ => {}
        }
        if let Some(room) = results.as_ref().filter(|room| room.len() != count) {
            return Err(wrong_count(count, room.len()));
        }

        let fetches = results.is_some();
        let needs_slots = fetches || common.is_none();
        let bytes =
            if needs_slots { size_of::<A>().max(size_of::<R>()).max(SLOT_BYTES) } else { 0 };
        let depth = if action.commutes(fetches) { ROUNDS_IN_FLIGHT } else { 1 };
        let work = Work::Each(action, fetches);
        let mut router = Router::new(self.part.layout(), self.start, count, bytes);
        let (mut in_flight, mut next, mut staged) = (VecDeque::new(), Round::default(), Vec::new());
        let mut from = 0;
        while from < count || !in_flight.is_empty() {
            let left = runs.indices(from, router.longest_round() / 4);
            let slots = needs_slots.then_some(&mut next.slots);
            next.positions = from..from + router.route(&left, slots);
            from = next.positions.end;
            let mut data = vec![Vec::new(); router.buckets.count()];
            if common.is_none() {
                staged.resize(next.positions.len(), A::zeroed());
                arguments.sub_region(next.positions.clone())?.copy_to(&mut staged).await?;
                for (slot, argument) in next.slots.iter().zip(&staged) {
                    data[(slot >> router.buckets.bits()) as usize]
                        .extend_from_slice(bytes_of(argument));
                }
            }

            let is_due = in_flight.len() == depth || next.positions.is_empty();
            let mut oldest: Round = in_flight.pop_front_if(|_| is_due).unwrap_or_default();
            let fetched = oldest.answers(self.team(), router.buckets.count()).await?;
            // This PE's own buckets come last, and are served while the other requests are in flight.
            for (bucket, pe, start, places) in router.filled_buckets(self.team().my_pe()) {
                let data = common.as_ref().map_or(&data[bucket][..], |one| bytes_of(one));
                next.answers.push((
                    bucket,
                    RequestRef { work: &work, start, places, data }.give(&self.part, pe),
                ));
            }
            if let Some(results) = results.as_mut().filter(|_| size_of::<R>() > 0) {
                unsort(
                    &mut results[oldest.positions.clone()],
                    &oldest.slots,
                    router.buckets.bits(),
                    &fetched,
                );
            }
            let sent = std::mem::replace(&mut next, oldest);
            in_flight.extend((!sent.positions.is_empty()).then_some(sent));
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

/// Puts the buckets' results back in the order of their indices.
#[inline(never)]
fn unsort<R: Remote>(results: &mut [R], slots: &[u32], bucket_bits: u32, fetched: &[Vec<u8>]) {
    let aligned: Vec<Cow<'_, [R]>> = fetched
        .iter()
        .map(|bytes| {
            try_cast_slice(bytes).map_or_else(|_| pod_collect_to_vec(bytes).into(), Cow::from)
        })
        .collect();
    let buckets: Vec<&[R]> = aligned.iter().map(AsRef::as_ref).collect();
    for (result, slot) in results.iter_mut().zip(slots) {
        *result =
            buckets[(slot >> bucket_bits) as usize][(slot & ((1 << bucket_bits) - 1)) as usize];
    }
}
