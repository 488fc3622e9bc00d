//! Work that stays on this PE.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Team;
use crate::engine::{Engine, Occupant};
use crate::error::catch;
use crate::{Error, Result};

/// The output of a local task, of blocking work or of a background transfer. It runs on any executor.
///
/// A panic in the work gives [`Panicked`](crate::ErrorKind::Panicked). Dropping this lets the work
/// go on unobserved.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// let read = world.spawn_blocking(|| std::fs::exists("/").is_ok());
/// let task = world.spawn_task(async { read.await });
/// assert!(task.await??);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
pub struct Task<T> {
    task: Option<async_task::FallibleTask<Result<T>>>,
    engine: Arc<Engine>,
}

impl Team {
    /// How many threads of this PE may run handlers and tasks at once (`LAMELLAR_THREADS`).
    pub fn num_threads(&self) -> usize {
        self.engine().seats()
    }

    /// Runs `future` on this PE's handler threads, starting now.
    ///
    /// [`quiesce`](Self::quiesce) does not wait for it, and shutting down drops it.
    #[track_caller]
    pub fn spawn_task<F>(&self, future: F) -> Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.spawn_fallible(async { Ok(future.await) })
    }

    #[track_caller]
    pub(crate) fn spawn_fallible<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let my_pe = self.engine().my_pe;
        let task = self.engine().spawn(Occupant::Task(Location::caller()), async move {
            let mut future = pin!(future);
            let panicked = |panic| Poll::Ready(Err(Error::panicked("a task", my_pe, panic)));
            poll_fn(|cx| catch(|| future.as_mut().poll(cx)).unwrap_or_else(panicked)).await
        });
        Task { task: Some(task.fallible()), engine: self.engine().clone() }
    }

    /// Runs `work` on a thread where it may block without holding up handlers, starting now.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let my_pe = self.engine().my_pe;
        let future = async move {
            catch(work).map_err(|panic| Error::panicked("blocking work", my_pe, panic))
        };
        // It is never pending, so it is never scheduled again.
        let (job, task) = async_task::spawn(future, drop);
        self.engine().driver.run_blocking(job);
        Task { task: Some(task.fallible()), engine: self.engine().clone() }
    }
}

impl<T> Task<T> {
    /// Whether the work is over, so that awaiting this would not wait.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(async_task::FallibleTask::is_finished)
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let task = self.task.as_mut().expect("a `Task` was polled after it had completed");
        let output = ready!(Pin::new(task).poll(cx));
        self.task = None;
        Poll::Ready(output.unwrap_or_else(|| Err(self.engine.closed_error())))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            task.detach();
        }
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
