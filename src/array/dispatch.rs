//! Sending a batch's buckets to their owners, each when it alone is full, and collecting the results.
//!
//! A bucket's next request leaves once its last has been answered, so one batch's updates of an element
//! are applied in order. If the action commutes, several are in flight at once, so that a briefly slow
//! PE does not stall the batch. Either way a batch waits only for an owner that it has more for.

use std::collections::{HashMap, VecDeque};

use lamellar_core::support::{FirstError, share_work, yield_now};

use super::buckets::{BLOCK, Block, Buckets};
use super::combining::combine;
use super::locator::Locator;
use super::part::Part;
use super::request::{self, Action, Answer, RequestRef, Work};
use crate::{Darc, Result};

/// The requests in flight for one bucket, if the action commutes.
const MOST_IN_FLIGHT: usize = 6;

/// What a batch does. Arguments and results are bytes, so that this code is compiled once.
pub(super) struct Plan<'a> {
    pub(super) action: &'a Action,
    /// The number of updates, which is at most 2^32.
    pub(super) count: usize,
    /// The argument that all share, if they do.
    pub(super) common: Option<&'a [u8]>,
    pub(super) argument_size: usize,
    /// Room for the results, if they are wanted.
    pub(super) results: Option<&'a mut [u8]>,
    pub(super) result_size: usize,
}

/// Where one bucket's requests go, and those that are in flight, with the positions of their updates.
struct Destination {
    segment: usize,
    in_flight: VecDeque<(Answer, Vec<u32>)>,
}

pub(super) struct Dispatch<'a> {
    part: &'a Darc<Part>,
    plan: Plan<'a>,
    work: Work,
    locator: Locator<'a>,
    block: Block,
    buckets: Buckets,
    /// By bucket.
    destinations: Vec<Destination>,
    /// The bucket of each segment that has one, if there are fewer updates than segments. Otherwise each
    /// segment has the bucket with its own number.
    bucket_of: Option<HashMap<u32, u32>>,
    /// How many updates have been added.
    added: usize,
    failure: FirstError<'a>,
}

impl<'a> Dispatch<'a> {
    /// `shift` is the start of the sub-array.
    pub(super) fn new(part: &'a Darc<Part>, shift: usize, plan: Plan<'a>) -> Self {
        let (layout, segments) = (part.layout(), part.segments());
        let all = layout.pes * segments.per_pe;
        let is_sparse = plan.count < all;
        let argument_bytes = if plan.common.is_some() { 0 } else { plan.argument_size };
        let result_bytes =
            if plan.results.is_some() { plan.result_size.max(size_of::<u32>()) } else { 0 };
        Self {
            part,
            work: Work::Each(plan.action.clone(), plan.results.is_some()),
            locator: Locator::new(layout, segments, shift),
            block: Block { buckets: [0; BLOCK], places: [0; BLOCK], len: 0 },
            buckets: Buckets::new(all.min(plan.count), argument_bytes.max(result_bytes)),
            destinations: (0..if is_sparse { 0 } else { all }).map(Destination::new).collect(),
            bucket_of: is_sparse.then(HashMap::new),
            added: 0,
            failure: FirstError::new(Darc::team(part)),
            plan,
        }
    }

    /// How many updates are worth giving to `add` at once.
    pub(super) fn suitable_len(&self) -> usize {
        self.buckets.longest()
    }

    /// Adds the next updates, with their `arguments` unless they share one. Returns whether the batch
    /// goes on, which it does not after a failure.
    pub(super) async fn add(&mut self, mut indices: &[usize], mut arguments: &[u8]) -> bool {
        // Other threads can apply this PE's own updates while this one sorts the next. Results would take
        // longer to come back from their caches than to fetch here.
        let is_parallel = Darc::team(self.part).num_threads() > 1 && self.plan.results.is_none();
        while !indices.is_empty() {
            self.add_block(&mut indices, &mut arguments);
            while let Some(bucket) = self.buckets.next_full() {
                if !self.make_room(bucket).await {
                    return false;
                }
                self.send(bucket, true, !is_parallel);
                share_work(Darc::team(self.part));
                // The other PEs' requests wait until this thread yields, and soon so would their batches.
                yield_now().await;
            }
        }
        true
    }

    fn add_block(&mut self, indices: &mut &[usize], arguments: &mut &[u8]) {
        let (len, size) =
            (indices.len().min(BLOCK).min(self.buckets.longest()), self.plan.argument_size);
        self.locator.locate(&indices[..len], &mut self.block);
        *indices = &indices[len..];
        if let Some(bucket_of) = &mut self.bucket_of {
            for segment in &mut self.block.buckets[..len] {
                *segment = *bucket_of.entry(*segment).or_insert_with(|| {
                    self.destinations.push(Destination::new(*segment as usize));
                    self.destinations.len() as u32 - 1
                });
            }
        }
        self.buckets.add(&self.block, self.plan.results.is_some().then_some(self.added as u32));
        if let Some(arguments) = arguments.split_off(..len * size).filter(|bytes| !bytes.is_empty())
        {
            self.buckets.add_arguments(&self.block, arguments, size);
        }
        self.added += len;
    }

    /// Sends what is left, unless the batch has failed, and awaits every answer. So a second panic does
    /// not turn up in `quiesce`.
    pub(super) async fn finish(mut self) -> Result<()> {
        let (me, segments) = (Darc::team(self.part).my_pe(), self.part.segments());
        // Each PE starts with another owner. Its own buckets come last, and are served while the other
        // requests are in flight.
        let mut order = Vec::from_iter(0..self.destinations.len());
        let after_mine = |&bucket: &usize| {
            self.destinations[bucket].segment.wrapping_sub((me + 1) * segments.per_pe) as u64
        };
        lamellae::sort_by_number(&mut order, after_mine);
        for bucket in order {
            if !self.buckets.get(bucket).places.is_empty() && self.make_room(bucket).await {
                self.send(bucket, false, true);
            }
        }
        for bucket in 0..self.destinations.len() {
            self.await_all_but(bucket, 0).await;
        }
        self.failure.take()
    }

    /// Waits until `bucket` may send another request. Returns whether the batch goes on.
    async fn make_room(&mut self, bucket: usize) -> bool {
        let commutes = self.plan.action.commutes(self.plan.results.is_some());
        self.await_all_but(bucket, if commutes { MOST_IN_FLIGHT - 1 } else { 0 }).await;
        !self.failure.has_failed()
    }

    async fn await_all_but(&mut self, bucket: usize, newest: usize) {
        while self.destinations[bucket].in_flight.len() > newest
            && let Some((answer, positions)) = self.destinations[bucket].in_flight.pop_front()
        {
            if let Some(fetched) = self.failure.check(answer.get().await) {
                self.plan.place_results(&positions, &fetched);
            }
        }
    }

    fn send(&mut self, number: usize, is_refilled: bool, may_serve_here: bool) {
        let (bucket, destination) = (self.buckets.get(number), &mut self.destinations[number]);
        let (pe, start) = self.part.segments().start_of(destination.segment);
        let data = self.plan.common.unwrap_or(&bucket.arguments);
        let request = RequestRef { work: &self.work, start, places: &bucket.places, data };
        if may_serve_here && let Some(fetched) = request.try_serve_here(self.part, pe) {
            self.plan.place_results(&bucket.positions, &fetched);
            return bucket.clear();
        }
        let mut taken = bucket.take(is_refilled);
        if self.plan.results.is_none() {
            combine(&mut taken, self.plan.action, self.plan.common, self.part);
        }
        let data = match self.plan.common {
            Some(common) if taken.arguments.is_empty() => common.to_vec(),
            _ => taken.arguments,
        };
        let answer = request::send(self.part, pe, self.work.clone(), start, taken.places, data);
        destination.in_flight.push_back((answer, taken.positions));
    }
}

impl Destination {
    fn new(segment: usize) -> Self {
        Self { segment, in_flight: VecDeque::new() }
    }
}

impl Plan<'_> {
    /// Puts each of one request's results at the position of its update.
    fn place_results(&mut self, positions: &[u32], fetched: &[u8]) {
        fn sized<const N: usize>(results: &mut [u8], positions: &[u32], fetched: &[u8]) {
            let results = results.as_chunks_mut::<N>().0;
            for (&position, result) in positions.iter().zip(fetched.as_chunks().0) {
                results[position as usize] = *result;
            }
        }
        let Some(results) = &mut self.results else { return };
        match self.result_size {
            0 => {}
            1 => sized::<1>(results, positions, fetched),
            4 => sized::<4>(results, positions, fetched),
            8 => sized::<8>(results, positions, fetched),
            size => {
                for (&position, result) in positions.iter().zip(fetched.chunks(size)) {
                    results[position as usize * size..][..size].copy_from_slice(result);
                }
            }
        }
    }
}
