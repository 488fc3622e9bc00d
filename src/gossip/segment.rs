//! Storing, pushing and reducing.

use std::collections::BTreeSet;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use lamellar_core::support::{out_of_bounds, vectorised};

use super::edge::{InEdge, OutEdge};
use super::graph::Neighbours;
use super::{Float, Graph, Mode, Reduction};
use crate::time::timeout;
use crate::{Error, ErrorKind, Result, Team, at_caller};

/// One PE's part in gossip: an outgoing buffer, and room for the pushes of each in-neighbour.
///
/// Dropping it ends its stream and acknowledges everything, so that no neighbour waits for it. An
/// edge's memory is freed once both of its ends have been dropped.
pub struct Segment<T: Float> {
    pub(super) team: Team,
    pub(super) graph: Graph,
    pub(super) reduction: Reduction<T>,
    pub(super) mode: Mode,
    pub(super) neighbours: Neighbours,
    /// In the order of the neighbours.
    pub(super) in_edges: Vec<InEdge<T>>,
    pub(super) out_edges: Vec<OutEdge<T>>,
    pub(super) outgoing: Vec<T>,
    /// The range of `outgoing` that a push sends.
    pub(super) stored: Range<usize>,
    /// Whether anything has been stored since the last push.
    pub(super) is_stored_anew: bool,
    pub(super) has_ended: bool,
}

/// What a [`reduce`](Segment::reduce) did.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduced {
    /// The number of pushes that it used.
    pub count: usize,
    /// From the first element that any of them covered to the last, or `0..0`.
    pub range: Range<usize>,
    /// Whether every in-neighbour has ended or failed, and left no push to reduce.
    pub has_ended: bool,
}

impl<T: Float> Segment<T> {
    /// The number of elements in a whole vector.
    pub fn len(&self) -> usize {
        self.outgoing.len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// The ranks that push to this PE, in order.
    pub fn sources(&self) -> &[usize] {
        &self.neighbours.sources
    }

    /// The ranks that this PE pushes to, in order.
    pub fn targets(&self) -> &[usize] {
        &self.neighbours.targets
    }

    /// The neighbours, in or out, that have failed, in order. The segment leaves them out.
    pub fn failed_neighbours(&self) -> Vec<usize> {
        let neighbours = self.sources().iter().chain(self.targets()).copied();
        let failed: BTreeSet<_> = neighbours.filter(|&pe| self.team.has_failed(pe)).collect();
        failed.into_iter().collect()
    }

    /// The graph that it was made with.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// This PE's reduction.
    pub fn reduction(&self) -> &Reduction<T> {
        &self.reduction
    }

    /// The mode that it was made with.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The memory of this PE's buffer and receive space.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.outgoing)
            + self.in_edges.iter().map(|edge| edge.slots.bytes()).sum::<usize>()
    }

    /// Writes `values`, each times `weight`, to the outgoing buffer from position `at` on. A weight
    /// of 0 writes zeros, whatever the values.
    ///
    /// # Errors
    /// They do not fit, and nothing is written.
    pub fn store<V: Float>(&mut self, at: usize, values: &[V], weight: f64) -> Result<()> {
        let pairs = self.outgoing_mut(at, values.len())?.iter_mut().zip(values);
        vectorised(
            #[inline(always)]
            || match weight {
                0.0 => pairs.for_each(|(stored, _)| *stored = T::zeroed()),
                1.0 => pairs.for_each(|(stored, &value)| *stored = T::nearest(value.into())),
                _ => pairs.for_each(|(stored, &value)| *stored = T::nearest(value.into() * weight)),
            },
        );
        Ok(())
    }

    /// The outgoing buffer.
    pub fn outgoing(&self) -> &[T] {
        &self.outgoing
    }

    /// Where the outgoing buffer starts. It never moves.
    #[doc(hidden)] // Not stable: only for bindings.
    pub fn outgoing_start(&mut self) -> *mut T {
        self.outgoing.as_mut_ptr()
    }

    /// Drops the segment, and keeps its outgoing buffer where it is.
    #[doc(hidden)] // Not stable: only for bindings.
    pub fn into_outgoing(mut self) -> Vec<T> {
        std::mem::take(&mut self.outgoing)
    }

    /// The `len` elements of the outgoing buffer from `at` on, to write in place. They count as
    /// stored.
    ///
    /// # Errors
    /// They are out of bounds.
    pub fn outgoing_mut(&mut self, at: usize, len: usize) -> Result<&mut [T]> {
        let Some(end) = at.checked_add(len).filter(|&end| end <= self.len()) else {
            return Err(out_of_bounds(at, len, self.len()));
        };
        let earlier =
            std::mem::replace(&mut self.is_stored_anew, true).then(|| self.stored.clone());
        self.stored = bounding_range(earlier.into_iter().chain(std::iter::once(at..end)));
        Ok(&mut self.outgoing[at..end])
    }

    /// Sends every out-neighbour the outgoing buffer, from the first element stored since the last
    /// push to the last. If none was, it sends the same range again, which at first is the whole.
    /// Returns the bytes sent, which are then in the neighbours' memory. A neighbour that has failed
    /// or dropped its segment gets none.
    ///
    /// Dropping the future while it waits for acknowledgements does no harm. Dropping it later may
    /// fail the edge's later pushes.
    ///
    /// # Errors
    /// This PE has [ended](Self::end) its stream.
    #[track_caller]
    pub fn push(&mut self) -> impl Future<Output = Result<usize>> + Send {
        at_caller(self.push_on(0..self.out_edges.len()))
    }

    /// As [`push`](Self::push), to the one out-neighbour `pe`.
    ///
    /// # Errors
    /// Also if there is no such edge.
    #[track_caller]
    pub fn push_to(&mut self, pe: usize) -> impl Future<Output = Result<usize>> + Send {
        at_caller(async move {
            let edge = self.targets().binary_search(&pe).map_err(|_| {
                Error::new(
                    ErrorKind::InvalidPe,
                    format!("there is no edge to PE {pe}, only to {:?}", self.targets()),
                )
            })?;
            self.push_on(edge..edge + 1).await
        })
    }

    async fn push_on(&mut self, edges: Range<usize>) -> Result<usize> {
        if self.has_ended {
            return Err(Error::new(ErrorKind::Mismatch, "this segment's stream has been ended"));
        }
        if self.mode == Mode::Acknowledged {
            for edge in &self.out_edges[edges.clone()] {
                ignore_peer_failure(&self.team, edge.until_acknowledged().await)?;
            }
        }
        self.is_stored_anew = false;
        let open = self.out_edges[edges].iter_mut().filter(|edge| edge.is_open());
        let pushes = open.map(|edge| edge.push(&self.outgoing, self.stored.clone(), self.mode));
        let reached = join_all(&self.team, pushes.collect()).await?;
        Ok(reached * self.stored.len() * size_of::<T>())
    }

    /// Tells the out-neighbours that no more pushes will come. Earlier ones are still reduced.
    #[track_caller]
    pub fn end(&mut self) -> impl Future<Output = Result<()>> + Send {
        at_caller(async move {
            self.has_ended = true;
            let closes = self.out_edges.iter().map(|edge| edge.close_from_source().apply());
            join_all(&self.team, closes.collect()).await.map(drop)
        })
    }

    /// Waits at most `limit` until this PE's pushes have been reduced, and returns the number of
    /// acknowledgements that are still missing. In modes that have none, that is 0.
    #[track_caller]
    pub fn wait(&self, limit: Duration) -> impl Future<Output = Result<usize>> + Send {
        at_caller(async move {
            let edges = if self.mode == Mode::Acknowledged { &self.out_edges[..] } else { &[] };
            timeout(
                limit,
                join_all(&self.team, edges.iter().map(OutEdge::until_acknowledged).collect()),
            )
            .await
            .unwrap_or(Ok(0))?;
            Ok(edges.iter().filter(|edge| !edge.is_acknowledged()).count())
        })
    }

    /// Combines one push from each in-neighbour that has one into `vector`, which is also this PE's
    /// own. Elements that no push covers are left as they are, and no push is used twice.
    ///
    /// Dropping the future while it waits for pushes does no harm.
    ///
    /// # Errors
    /// `vector` has another length.
    #[track_caller]
    pub fn reduce(&mut self, vector: &mut [T]) -> impl Future<Output = Result<Reduced>> + Send {
        at_caller(async move {
            if vector.len() != self.len() {
                let message = format!(
                    "the segment has {} elements, but the vector has {}",
                    self.len(),
                    vector.len()
                );
                return Err(Error::new(ErrorKind::OutOfBounds, message));
            }
            self.reduce_into(Some(vector)).await
        })
    }

    /// As [`reduce`](Self::reduce), into the outgoing buffer, for a program that keeps its vector
    /// there.
    #[track_caller]
    pub fn reduce_in_place(&mut self) -> impl Future<Output = Result<Reduced>> + Send {
        at_caller(self.reduce_into(None))
    }

    async fn reduce_into(&mut self, vector: Option<&mut [T]>) -> Result<Reduced> {
        // The last call may have left slots taken, if it was dropped or its reduction panicked.
        self.release().await?;
        if self.mode != Mode::Asynchronous {
            for edge in &self.in_edges {
                ignore_peer_failure(&self.team, edge.until_pushed().await)?;
            }
        }
        for edge in &mut self.in_edges {
            edge.take()?;
        }
        let pushes = Vec::from_iter(self.in_edges.iter().filter_map(InEdge::taken));
        self.reduction.apply(vector.unwrap_or(&mut self.outgoing), &pushes);
        let (count, range) =
            (pushes.len(), bounding_range(pushes.iter().map(|push| push.range.clone())));
        self.release().await?;
        Ok(Reduced { count, range, has_ended: self.in_edges.iter().all(InEdge::is_exhausted) })
    }

    async fn release(&mut self) -> Result<()> {
        let releases = self.in_edges.iter_mut().map(|edge| edge.release(self.mode));
        join_all(&self.team, releases.collect()).await.map(drop)
    }
}

/// The smallest range that contains all non-empty `ranges`.
fn bounding_range(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let filled = ranges.filter(|range| !range.is_empty());
    filled.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// Returns whether an operation on an edge succeeded. A failed peer gives `Ok(false)`, not an error.
fn ignore_peer_failure(team: &Team, outcome: Result<()>) -> Result<bool> {
    let blames_another = |error: &Error| {
        error.kind() == ErrorKind::PeerFailed
            && error.pe().is_some_and(|pe| team.rank_of(pe) != Some(team.my_pe()))
    };
    outcome
        .map(|()| true)
        .or_else(|error| if blames_another(&error) { Ok(false) } else { Err(error) })
}

/// Runs `futures` concurrently to completion. Returns the first error, or how many reached their
/// neighbour.
async fn join_all(team: &Team, futures: Vec<impl Future<Output = Result<()>>>) -> Result<usize> {
    let mut pending: Vec<_> = futures.into_iter().map(Box::pin).collect();
    let mut outcome = Ok(0);
    poll_fn(|cx| {
        pending.retain_mut(|future| {
            let Poll::Ready(done) = future.as_mut().poll(cx) else { return true };
            let count = |before| Ok(before + usize::from(ignore_peer_failure(team, done)?));
            outcome = outcome.clone().and_then(count);
            false
        });
        if pending.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    outcome
}

impl<T: Float> Drop for Segment<T> {
    fn drop(&mut self) {
        for edge in &self.out_edges {
            edge.close_from_source().send();
        }
        for edge in &self.in_edges {
            edge.close_from_target().send();
        }
    }
}

impl<T: Float> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment")
            .field("len", &self.len())
            .field("sources", &self.sources())
            .field("targets", &self.targets())
            .field("reduction", &self.reduction)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
