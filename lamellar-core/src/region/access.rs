//! Put and get. Where the block is mapped, each is one copy in the future's first poll.

use std::ops::{Range, RangeBounds};
use std::panic::Location;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use bytemuck::{cast_slice, cast_slice_mut};
use lamellae::memory::Pages;

use super::input::{Items, RdmaInput};
use super::output::{RdmaOutput, Room};
use super::part::{MemberBlock, Part};
use super::runs::{Destination, Origin, Runs};
use super::view::MemoryRegion;
use super::{local, remote, windowed};
use crate::base::bounds::resolve_range;
use crate::base::futures::try_join;
use crate::base::records::Site;
use crate::engine::waits::{at_caller, at_site};
use crate::{Error, ErrorKind, Remote, Result};

#[inline(always)]
fn put_directly(
    part: &Part,
    member: &MemberBlock,
    pages: &Pages,
    runs: Runs,
    origin: Origin<'_>,
) -> Result<()> {
    for (at, place) in runs.iter() {
        origin.copy_to_peer(place, pages, at)?;
    }
    part.after_copy(member, pages);
    Ok(())
}

impl<T: Remote> MemoryRegion<T> {
    /// Copies `data` to position `at` on `pe`. When the future is ready, it is in that PE's memory.
    ///
    /// Dropping the future early may leave any part of `data` written.
    #[inline]
    #[track_caller]
    pub fn put<'a>(
        &self,
        pe: usize,
        at: usize,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.put_runs(pe, data.into(), move |len| self.one_run(at, len))
    }

    /// As [`put`](Self::put), to every PE that holds a part, this one included.
    #[track_caller]
    pub fn put_all<'a>(
        &self,
        at: usize,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let data = data.into();
        let ranks = self.owner().map_or(0..self.team().num_pes(), |owner| owner..owner + 1);
        at_caller(
            async move { self.put_to_each(ranks, self.one_run(at, data.len())?, &data).await },
        )
    }

    /// Cuts `data` into runs of `run` items, and puts them at `at`, `at + stride` and so on.
    ///
    /// `run` must divide the length of `data`, and `stride` must be at least `run`.
    #[track_caller]
    pub fn put_strided<'a>(
        &self,
        pe: usize,
        at: usize,
        run: usize,
        stride: usize,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.put_runs(pe, data.into(), move |len| self.strided(at, run, stride, len))
    }

    /// The items in `range` on `pe`.
    #[track_caller]
    pub fn get(
        &self,
        pe: usize,
        range: impl RangeBounds<usize>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        let (range, caller) = (resolve_range(&range, self.len()), Location::caller());
        async move {
            let (range, part) = (range?, self.part());
            if let Some(pages) = part.pages(part.living_block(pe)?) {
                return local::to_vec(
                    pages,
                    self.offset_of(range.start, range.len())?,
                    range.len(),
                );
            }
            let mut items = local::zeroed(range.len())?;
            self.get_runs(pe, self.one_run(range.start, range.len()), (&mut items).into(), caller)
                .await
                .map(|()| items)
        }
    }

    /// Fills `out` from position `at` on `pe`.
    #[inline]
    #[track_caller]
    pub fn get_into<'a>(
        &self,
        pe: usize,
        at: usize,
        out: impl Into<RdmaOutput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let out = out.into();
        self.get_runs(pe, self.one_run(at, out.len()), out, Location::caller())
    }

    /// Fills `out` with runs of `run` items from `at`, `at + stride` and so on.
    ///
    /// `run` must divide the length of `out`, and `stride` must be at least `run`.
    #[track_caller]
    pub fn get_strided<'a>(
        &self,
        pe: usize,
        at: usize,
        run: usize,
        stride: usize,
        out: impl Into<RdmaOutput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let out = out.into();
        self.get_runs(pe, self.strided(at, run, stride, out.len()), out, Location::caller())
    }

    #[inline]
    fn one_run(&self, at: usize, len: usize) -> Result<Runs> {
        Ok(Runs {
            offset: self.offset_of(at, len)?,
            len: len * size_of::<T>(),
            stride: 0,
            count: 1,
        })
    }

    fn strided(&self, at: usize, run: usize, stride: usize, len: usize) -> Result<Runs> {
        if run == 0 || stride < run || !len.is_multiple_of(run) {
            let message =
                format!("{len} items cannot be cut into runs of {run} that start {stride} apart");
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        let count = len / run;
        if count <= 1 {
            return self.one_run(at, len);
        }
        let offset = self.offset_of(at, (count - 1).saturating_mul(stride).saturating_add(run))?;
        Ok(Runs { offset, len: run * size_of::<T>(), stride: stride * size_of::<T>(), count })
    }

    /// `runs_of` gives the layout in the block for a number of items.
    #[inline]
    #[track_caller]
    fn put_runs(
        &self,
        pe: usize,
        data: RdmaInput<'_, T>,
        runs_of: impl Fn(usize) -> Result<Runs> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        let caller = Location::caller();
        async move {
            let part = self.part();
            let (runs, member) = (runs_of(data.len())?, part.living_block(pe)?);
            match (part.pages(member), origin_of(&data)?) {
                // Runs are copied one by one, so an early one could overwrite a later one's source.
                (Some(pages), Some(origin)) if runs.count == 1 || !self.may_overlap(&data) => {
                    put_directly(part, member, pages, runs, origin)
                }
                (None, Some(Origin::Private(bytes)))
                    if runs.count == 1
                        && (1..=remote::PIECE).contains(&bytes.len())
                        && self.rma_target(member, |window| runs.suit(window)).is_none() =>
                {
                    remote::put_piece(self.id(), part, member.pe, runs.offset, bytes)
                        .at(caller)
                        .await
                }
                // Boxed, so that the usual future is small.
                _ => Box::pin(at_site(caller, self.put_to_each(pe..pe + 1, runs, &data))).await,
            }
        }
    }

    async fn put_to_each(
        &self,
        ranks: Range<usize>,
        runs: Runs,
        data: &RdmaInput<'_, T>,
    ) -> Result<()> {
        let copy;
        let origin = match origin_of(data)? {
            Some(origin) if !self.may_overlap(data) => origin,
            _ => {
                let mut items = local::zeroed(data.len())?;
                data.copy_to(&mut items).await?;
                copy = items;
                Origin::Private(cast_slice(&copy))
            }
        };
        let (part, mut rma_targets, mut others) = (self.part(), Vec::new(), Vec::new());
        for rank in ranks {
            let member = part.living_block(rank)?;
            match (part.pages(member), self.rma_target(member, |window| runs.suit(window))) {
                (Some(pages), _) => put_directly(part, member, pages, runs, origin)?,
                (None, Some(rma_target)) => rma_targets.push(rma_target),
                (None, None) => others.push(member.pe),
            }
        }
        let read = match data.items() {
            Items::Region(region, _) => Some(&region.handle),
            Items::Private(_) => None,
        };
        let by_messages = remote::put(self.id(), part, others, runs, origin);
        try_join(windowed::put(&rma_targets, runs, origin, read), by_messages).await
    }

    fn may_overlap(&self, data: &RdmaInput<'_, T>) -> bool {
        matches!(data.items(), Items::Region(region, _) if self.shares_items_with(region))
    }

    #[inline]
    async fn get_runs(
        &self,
        pe: usize,
        runs: Result<Runs>,
        out: RdmaOutput<'_, T>,
        caller: Site,
    ) -> Result<()> {
        let (runs, part) = (runs?, self.part());
        let member = part.living_block(pe)?;
        let (mut destination, written) = match out.0 {
            Room::Private(items) => (Destination::Private(cast_slice_mut(items)), None),
            // Runs are copied one by one, so an early one could overwrite a later one's source.
            Room::Region(region)
                if runs.count > 1
                    && pe == self.team().my_pe()
                    && self.shares_items_with(region) =>
            {
                return region.gather_within(runs);
            }
            Room::Region(region) => {
                let (member, pages) = region.part().local()?;
                (
                    Destination::Mapped(pages, region.offset_of(0, 0)?),
                    Some((&region.handle, member, pages)),
                )
            }
        };
        match part.pages(member) {
            Some(pages) => destination.gather(pages, runs)?,
            None => {
                let written = written.map(|(region, ..)| region);
                Box::pin(at_site(caller, self.get_unmapped(member, runs, destination, written)))
                    .await?
            }
        }
        fence(Acquire);
        if let Some((region, member, pages)) = written {
            region.part.after_copy(member, pages);
        }
        Ok(())
    }

    async fn get_unmapped(
        &self,
        member: &MemberBlock,
        runs: Runs,
        destination: Destination<'_>,
        written: Option<&windowed::Region>,
    ) -> Result<()> {
        match self.rma_target(member, |window| runs.suit(window)) {
            Some(rma_target) => rma_target.get(runs, destination, written).await,
            None => remote::get(self.id(), self.part(), member.pe, runs, destination).await,
        }
    }

    /// Fills this PE's part with `runs` of its own block, reading them all first.
    #[cold]
    fn gather_within(&self, runs: Runs) -> Result<()> {
        let mut items = local::zeroed::<T>(self.len())?;
        Destination::Private(cast_slice_mut(&mut items)).gather(self.part().local()?.1, runs)?;
        self.write_local(0, &items)
    }
}

/// Where `data` lies, unless it must first be fetched.
#[inline(always)]
fn origin_of<'a, T: Remote>(data: &'a RdmaInput<'_, T>) -> Result<Option<Origin<'a>>> {
    match data.items() {
        Items::Private(items) => Ok(Some(Origin::Private(cast_slice(items)))),
        Items::Region(region, rank) => {
            let (part, offset) = (region.part(), region.offset_of(0, 0)?);
            Ok(part.pages(part.living_block(rank)?).map(|pages| Origin::Mapped(pages, offset)))
        }
    }
}
