//! Local tasks and blocking work.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use super::Team;
use super::task_output::{Origin, Output};
use crate::base::error::catch;
use crate::base::records::{RunningJob, Site, Subject};
use crate::engine::detached::Listed;
use crate::engine::waits::Wait;
use crate::engine::{Engine, run_queue};
use crate::{Error, Result};

/// The output of a local task, of blocking work or of a background transfer. It runs on any executor.
///
/// A panic in the work gives [`Panicked`](crate::ErrorKind::Panicked). Dropping the `Task` lets the
/// work continue. A panic, a failed transfer or an `Err` output then fails the team's next
/// [`quiesce`](Team::quiesce).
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
    task: Option<async_task::FallibleTask<(Output<T>, Option<DetachedSlot>)>>,
    engine: Arc<Engine>,
    site: Site,
    wait: Wait,
    /// Only blocking work has one.
    detached: Option<DetachedSlot>,
}

/// Set when the `Task` is dropped, so that shutdown waits for the work. The work holds a clone until
/// its output has been dropped.
type DetachedSlot = Arc<OnceLock<Listed>>;

impl Team {
    /// How many threads of this PE may run handlers and tasks at once (`LAMELLAR_THREADS`).
    pub fn num_threads(&self) -> usize {
        run_queue::permits(self.engine())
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
        if let Err(error) = self.engine().check_process() {
            return self.finished_task(Err(error));
        }
        let (my_pe, site) = (self.engine().my_pe, Location::caller());
        let origin = Origin::new(self, site);
        let task = run_queue::spawn(self.engine(), RunningJob::Task(site), async move {
            let mut future = pin!(future);
            let panicked = |panic| Poll::Ready(Err(Error::panicked("a task", my_pe, panic)));
            let result = poll_fn(|cx| catch(|| future.as_mut().poll(cx)).unwrap_or_else(panicked));
            (origin.output(result.await), None)
        });
        Task::new(self, task, None)
    }

    /// An already finished task. If it is dropped, even an immediate `quiesce` sees its failure.
    #[track_caller]
    pub(crate) fn finished_task<T: Send + 'static>(&self, result: Result<T>) -> Task<T> {
        let output = Origin::new(self, Location::caller()).output(result);
        let (job, task) = async_task::spawn(async { (output, None) }, drop);
        job.run();
        Task::new(self, task, None)
    }

    /// Runs `work` on a thread where it may block without holding up handlers, starting now.
    ///
    /// If the task is dropped, [`quiesce`](Self::quiesce) does not wait for `work`, but shutting down
    /// does.
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        if let Err(error) = self.engine().check_process() {
            return self.finished_task(Err(error));
        }
        let (my_pe, origin) = (self.engine().my_pe, Origin::new(self, Location::caller()));
        let detached = DetachedSlot::default();
        let held_by_work = Some(detached.clone());
        let future = async move {
            let result =
                catch(work).map_err(|panic| Error::panicked("blocking work", my_pe, panic));
            (origin.output(result), held_by_work)
        };
        // The future is never pending, so it needs no schedule function.
        let (job, task) = async_task::spawn(future, drop);
        self.engine().driver.run_blocking(job);
        Task::new(self, task, Some(detached))
    }
}

impl<T> Task<T> {
    #[track_caller]
    fn new(
        team: &Team,
        task: async_task::Task<(Output<T>, Option<DetachedSlot>)>,
        detached: Option<DetachedSlot>,
    ) -> Self {
        let (engine, site) = (team.engine().clone(), Location::caller());
        Self { task: Some(task.fallible()), engine, site, wait: Wait::at(site), detached }
    }

    /// Whether the work is over, so that awaiting this would not wait.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(async_task::FallibleTask::is_finished)
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { task: slot, engine, site, wait, .. } = &mut *self;
        let task = slot.as_mut().expect("a `Task` was polled after it had completed");
        engine.check_process()?;
        let Poll::Ready(output) = Pin::new(task).poll(cx) else {
            wait.on(engine, Subject::Task(site));
            return Poll::Pending;
        };
        wait.end(engine);
        *slot = None;
        Poll::Ready(output.map_or_else(|| Err(engine.closed_error()), |(output, _)| output.take()))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let Some(task) = self.task.take() else { return };
        if self.engine.is_forked() {
            return std::mem::forget(task);
        }
        self.wait.end(&self.engine);
        if let Some(detached) = self.detached.take() {
            detached.get_or_init(|| Listed::new(&self.engine, self.site));
        }
        task.detach();
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
