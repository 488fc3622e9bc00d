//! Work on consecutive elements, each owner's share of which is consecutive too.

use std::ops::{Range, RangeBounds};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use futures_core::Stream;
use lamellar_core::support::{pipeline, resolve_range};

use super::arithmetic::Job;
use super::batch::Runs;
use super::operation::BuiltinOp;
use super::request::{RequestRef, Work};
use super::{DistArray, zeroed};
use crate::{Number, RdmaInput, Remote, Result, at_caller};

/// The bytes of one piece. A get asks for the next while it waits for one.
const PIECE: usize = 1 << 20;

impl<T: Remote> DistArray<T> {
    const PIECE_LEN: usize = PIECE.div_ceil(if size_of::<T>() == 0 { 1 } else { size_of::<T>() });

    /// Copies `data` to the elements from `at` on. Each is set atomically, but not all together.
    #[track_caller]
    pub fn put<'a>(
        &self,
        at: usize,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let data = data.into();
        at_caller(async move {
            Runs { starts: &[at], len: data.len() }.check(self.len)?;
            let mut staged = Vec::new();
            for piece in pipeline::pieces(0..data.len(), Self::PIECE_LEN, 1) {
                staged.resize(piece.len(), T::zeroed());
                data.sub_region(piece.clone())?.copy_to(&mut staged).await?;
                let indices = self.in_whole(at + piece.start..at + piece.end);
                let owners = self.part.layout().owners(indices.clone());
                let (mut shares, mut rest) = (vec![Vec::new(); owners.len()], &staged[..]);
                if self.part.layout().is_cyclic() {
                    for (first, share) in shares.iter_mut().enumerate() {
                        let items = staged[first..].iter().step_by(owners.len());
                        share.resize(items.len() * size_of::<T>(), 0);
                        for (room, item) in share.chunks_exact_mut(size_of::<T>()).zip(items) {
                            room.copy_from_slice(bytes_of(item));
                        }
                    }
                } else {
                    for (share, (_, len)) in
                        (0..owners.len()).cycle().zip(self.part.layout().runs(indices.clone()))
                    {
                        shares[share].extend_from_slice(cast_slice(
                            rest.split_off(..len).unwrap_or_default(),
                        ));
                    }
                }
                self.ask_owners(&indices, &owners, |share, _| {
                    (Work::Put, std::mem::take(&mut shares[share]))
                })
                .await?;
            }
            Ok(())
        })
    }

    /// The elements in `range`.
    #[track_caller]
    pub fn get(
        &self,
        range: impl RangeBounds<usize>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        let range = resolve_range(&range, self.len);
        at_caller(async move {
            let range = range?;
            let mut items = zeroed(range.len())?;
            self.get_into(range.start, &mut items).await.map(|()| items)
        })
    }

    /// Fills `out` with the elements from `at` on.
    #[track_caller]
    pub fn get_into(&self, at: usize, out: &mut [T]) -> impl Future<Output = Result<()>> + Send {
        at_caller(async move {
            Runs { starts: &[at], len: out.len() }.check(self.len)?;
            let pieces = pipeline::pieces(0..out.len(), Self::PIECE_LEN, 1);
            let indices = |piece: &Range<usize>| self.in_whole(at + piece.start..at + piece.end);
            let ask = |(), piece| {
                let indices = indices(&piece);
                let owners = self.part.layout().owners(indices.clone());
                Ok(self.ask_owners(&indices, &owners, |_, len| (Work::Get(len), Vec::new())))
            };
            let store = |shares: Vec<Vec<u8>>, piece: Range<usize>| {
                if self.part.layout().is_cyclic() {
                    for (first, share) in shares.iter().enumerate() {
                        let slots =
                            out[piece.start + first..piece.end].iter_mut().step_by(shares.len());
                        for (slot, item) in slots.zip(share.chunks_exact(size_of::<T>())) {
                            *slot = pod_read_unaligned(item);
                        }
                    }
                    return Ok(());
                }
                let runs = self.part.layout().runs(indices(&piece));
                let mut shares: Vec<_> = shares.iter().map(Vec::as_slice).collect();
                let mut rest = cast_slice_mut::<T, u8>(&mut out[piece]);
                for (share, (_, len)) in (0..shares.len()).cycle().zip(runs) {
                    let room = rest.split_off_mut(..len * size_of::<T>()).unwrap_or_default();
                    room.copy_from_slice(shares[share].split_off(..room.len()).unwrap_or_default());
                }
                Ok(())
            };
            pipeline::run(std::iter::repeat(()).zip(pieces), 2 * Self::PIECE_LEN, ask, store).await
        })
    }

    /// Every element in order, fetched about a mebibyte at a time. An error is the last item.
    pub fn stream(&self) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T> {
        Elements { rest: self.clone(), ready: Vec::new().into_iter(), fetch: None }
    }

    /// Asks all the [owners](super::layout::Layout::owners) of `indices` at once. `work` gets an owner's
    /// position among them, and how many of the elements it has. The future gives each one's answer.
    fn ask_owners<W: FnMut(usize, usize) -> (Work, Vec<u8>)>(
        &self,
        indices: &Range<usize>,
        owners: &[usize],
        mut work: W,
    ) -> impl Future<Output = Result<Vec<Vec<u8>>>> + Send + use<T, W> {
        let mut answers = Vec::new();
        let (count, mine) = (owners.len(), owners.iter().position(|&pe| pe == self.team().my_pe()));
        // This PE's own share is served on the spot, while the others are under way.
        let first = mine.map_or(0, |mine| mine + 1);
        for share in (first..count).chain(0..first) {
            let places = self.part.layout().places(owners[share], indices);
            if !places.is_empty() {
                let (work, data) = work(share, places.len());
                let request_ref =
                    RequestRef { work: &work, start: places.start, places: &[], data: &data };
                answers.push((share, request_ref.give(&self.part, owners[share])));
            }
        }
        async move {
            let mut results = vec![Vec::new(); count];
            for (share, answer) in answers {
                results[share] = answer.get().await?;
            }
            Ok(results)
        }
    }

    /// Combines all the elements: each PE's in order, and then those results in rank order. It is
    /// not collective. With no elements it gives the operation's identity.
    #[track_caller]
    pub fn reduce<O: BuiltinOp<T>>(&self, _: O) -> impl Future<Output = Result<T>> + Send
    where
        T: Number,
    {
        let arithmetic = O::arithmetic();
        at_caller(async move {
            let indices = self.in_whole(0..self.len);
            let owners = self.part.layout().owners(indices.clone());
            let totals = self
                .ask_owners(&indices, &owners, |_, len| (Work::Reduce(arithmetic, len), Vec::new()))
                .await?;
            let (higher, lower) = totals.split_at(owners.partition_point(|&pe| pe >= owners[0]));
            let totals = lower.iter().chain(higher).filter(|total| !total.is_empty());
            let totals: Vec<T> = totals.map(|total| pod_read_unaligned(total)).collect();
            Ok(pod_read_unaligned(&self.part.compute(arithmetic, Job::Reduce(cast_slice(&totals)))))
        })
    }
}

type Fetch<T> = Pin<Box<dyn Future<Output = Result<Vec<T>>> + Send>>;

struct Elements<T> {
    /// What has not been asked for.
    rest: DistArray<T>,
    ready: std::vec::IntoIter<T>,
    fetch: Option<Fetch<T>>,
}

// The only future in it is boxed.
impl<T> Unpin for Elements<T> {}

impl<T: Remote> Stream for Elements<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Self { rest, ready, fetch } = self.get_mut();
        if ready.len() == 0 && (fetch.is_some() || !rest.is_empty()) {
            let next_piece = || -> Fetch<T> {
                let piece =
                    DistArray { len: rest.len.min(DistArray::<T>::PIECE_LEN), ..rest.clone() };
                (rest.start, rest.len) = (rest.start + piece.len, rest.len - piece.len);
                Box::pin(async move { piece.get(..).await })
            };
            let fetched = ready!(fetch.get_or_insert_with(next_piece).as_mut().poll(cx));
            *fetch = None;
            *ready = fetched.inspect_err(|_| rest.len = 0)?.into_iter();
        }
        Poll::Ready(ready.next().map(Ok))
    }
}
