//! Operations on elements, singly and in batches.

use super::batch::Runs;
use super::operation::{CompareExchange, ElementOp, Store};
use super::request::Action;
use super::{DistArray, zeroed};
use crate::{Number, RdmaInput, Remote, Result, at_caller, op};

/// Each operation is atomic for its element, and has been applied when its future is ready.
///
/// A batch takes one value for all of its indices, or one for each. Every occurrence of an index
/// counts, in order. If its future is dropped, some of it may have been applied.
impl<T: Remote> DistArray<T> {
    /// Applies `op` to the element at `index`, and gives its result.
    #[track_caller]
    pub fn fetch_update<O: ElementOp<T>>(
        &self,
        op: O,
        index: usize,
        value: O::Argument,
    ) -> impl Future<Output = Result<O::Output>> + Send {
        at_caller(self.apply(op.action(), index, value))
    }

    /// Applies `op` to the element at each of `indices`.
    #[track_caller]
    pub fn batch_update<'a, O: ElementOp<T>>(
        &self,
        op: O,
        indices: &[usize],
        values: impl Into<RdmaInput<'a, O::Argument>>,
    ) -> impl Future<Output = Result<()>> + Send {
        at_caller(self.apply_all::<_, O::Output>(
            op.action(),
            Runs::single(indices),
            values.into(),
            None,
        ))
    }

    /// As [`batch_update`](Self::batch_update), and gives the results in the order of `indices`.
    #[track_caller]
    pub fn batch_fetch_update<'a, O: ElementOp<T>>(
        &self,
        op: O,
        indices: &[usize],
        values: impl Into<RdmaInput<'a, O::Argument>>,
    ) -> impl Future<Output = Result<Vec<O::Output>>> + Send {
        at_caller(self.fetch_all(op.action(), Runs::single(indices), values.into()))
    }

    async fn fetch_all<A: Remote, R: Remote>(
        &self,
        action: Action,
        runs: Runs<'_>,
        values: RdmaInput<'_, A>,
    ) -> Result<Vec<R>> {
        runs.check(self.len)?;
        let mut results = zeroed(runs.count())?;
        self.apply_all(action, runs, values, Some(&mut results)).await.map(|()| results)
    }

    /// The element at `index`.
    #[track_caller]
    pub fn load(&self, index: usize) -> impl Future<Output = Result<T>> + Send {
        at_caller(self.apply(Action::Load, index, ()))
    }

    /// Sets the element at `index`.
    #[track_caller]
    pub fn store(&self, index: usize, value: T) -> impl Future<Output = Result<()>> + Send {
        at_caller(async move { self.swap(index, value).await.map(drop) })
    }

    /// Sets the element at `index`, and gives its previous value.
    #[track_caller]
    pub fn swap(&self, index: usize, value: T) -> impl Future<Output = Result<T>> + Send {
        self.fetch_update(Store, index, value)
    }

    /// Sets the element at `index` to `new` if it has the bytes of `current`, and gives its
    /// previous value.
    #[track_caller]
    pub fn compare_exchange(
        &self,
        index: usize,
        current: T,
        new: T,
    ) -> impl Future<Output = Result<T>> + Send {
        self.fetch_update(CompareExchange, index, [current, new])
    }

    /// The elements at `indices`.
    #[track_caller]
    pub fn batch_load(&self, indices: &[usize]) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.batch_get_runs(indices, 1)
    }

    /// Fills `out`, which is as long as `indices`, with the elements at those.
    #[track_caller]
    pub fn batch_load_into(
        &self,
        indices: &[usize],
        out: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        at_caller(self.apply_all::<(), T>(
            Action::Load,
            Runs::single(indices),
            ().into(),
            Some(out),
        ))
    }

    /// Sets the elements at `indices`.
    #[track_caller]
    pub fn batch_store<'a>(
        &self,
        indices: &[usize],
        values: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.batch_put_runs(indices, 1, values)
    }

    /// The `run_len` elements from each of `starts`, one run after another.
    #[track_caller]
    pub fn batch_get_runs(
        &self,
        starts: &[usize],
        run_len: usize,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        at_caller(self.fetch_all::<(), T>(Action::Load, Runs { starts, len: run_len }, ().into()))
    }

    /// Sets the `run_len` elements from each of `starts`, to one value or to one each.
    #[track_caller]
    pub fn batch_put_runs<'a>(
        &self,
        starts: &[usize],
        run_len: usize,
        values: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        at_caller(self.apply_all::<T, T>(
            Action::Store,
            Runs { starts, len: run_len },
            values.into(),
            None,
        ))
    }
}

/// The commonest operation has names of its own. Integers wrap.
impl<T: Number> DistArray<T> {
    /// Adds `value` to the element at `index`, and gives its previous value.
    #[track_caller]
    pub fn fetch_add(&self, index: usize, value: T) -> impl Future<Output = Result<T>> + Send {
        self.fetch_update(op::Sum, index, value)
    }

    /// Adds to the elements at `indices`.
    #[track_caller]
    pub fn batch_add<'a>(
        &self,
        indices: &[usize],
        values: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.batch_update(op::Sum, indices, values)
    }

    /// Adds to the elements at `indices`, and gives their previous values.
    #[track_caller]
    pub fn batch_fetch_add<'a>(
        &self,
        indices: &[usize],
        values: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.batch_fetch_update(op::Sum, indices, values)
    }
}
