//! Calls that go on in the background.
//!
//! A task polls the call, until a thread waits for it and polls it itself. That saves two wake-ups. An
//! operation that ends with no such thread goes to [`Completions`], for the thread that runs callbacks.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use lamellar::lamellae::Monitor;
use lamellar::time::timeout;
use lamellar::{Error, ErrorKind, Result};
use lamellar_core::binding::at_site;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::inbox::OpenOperation;
use crate::job::{CallMode, JobState, Partner};
use crate::staging::Progress;
use crate::{place, waiting};

type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum Stage {
    Running(Pin<Box<dyn Future<Output = Result<Output>> + Send>>),
    /// `None` once it has been taken.
    Ended(Option<Result<Output>>),
}

/// Whoever polls the call. It is the call's waker, so that each can take over from another.
#[derive(Default)]
struct Pollers(Mutex<PollerState>);

#[derive(Default)]
struct PollerState {
    task: Option<Waker>,
    waiters: Vec<Waker>,
    num_waiters: usize,
    /// Whether a waiter has seen the call end, and will take its outcome.
    is_claimed: bool,
}

impl Wake for Pollers {
    fn wake(self: Arc<Self>) {
        let mut state = self.0.lock();
        let (waiters, task) = match state.num_waiters {
            0 => (Vec::new(), state.task.take()),
            _ => (std::mem::take(&mut state.waiters), None),
        };
        drop(state);
        for waker in waiters.into_iter().chain(task) {
            waker.wake();
        }
    }
}

struct Shared {
    stage: Mutex<Stage>,
    pollers: Arc<Pollers>,
}

impl Shared {
    fn poll(&self) -> Poll<()> {
        let mut stage = self.stage.lock();
        if let Stage::Running(future) = &mut *stage {
            let waker = Waker::from(self.pollers.clone());
            *stage =
                Stage::Ended(Some(ready!(future.as_mut().poll(&mut Context::from_waker(&waker)))));
            drop(stage);
            waker.wake();
        }
        Poll::Ready(())
    }

    /// A waiter wakes the task as it leaves, so the task can leave the call to it meanwhile.
    fn poll_as_task(&self, waker: &Waker) -> Poll<()> {
        let mut pollers = self.pollers.0.lock();
        pollers.task = Some(waker.clone());
        if pollers.num_waiters > 0 {
            return Poll::Pending;
        }
        drop(pollers);
        self.poll()
    }

    fn poll_as_waiter(&self, waker: &Waker) -> Poll<()> {
        let mut pollers = self.pollers.0.lock();
        if !pollers.waiters.iter().any(|known| known.will_wake(waker)) {
            pollers.waiters.push(waker.clone());
        }
        drop(pollers);
        self.poll()
    }
}

#[pyclass(frozen, module = "lamellar._native")]
pub struct Operation {
    #[pyo3(get)]
    id: u64,
    job: Arc<JobState>,
    shared: Arc<Shared>,
    partner: Partner,
}

impl Operation {
    /// Polls `future` once, so that the call takes its place in the order of calls.
    pub fn begin<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        py: Python<'_>,
        job: &Arc<JobState>,
        call_mode: CallMode,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Self> {
        job.check_process(py)?;
        let open = OpenOperation::new(&job.inbox);
        // A transfer may be begun long before its partner's, so its time counts only while a thread waits.
        let is_limited = matches!(call_mode.partner, Partner::None);
        let limit = if is_limited { *job.time_limit.lock() } else { Duration::MAX };
        let erased = async move {
            let (value, _open) = (timeout(limit, future).await??, open);
            Ok(Box::new(|py: Python<'_>| value.into_py_any(py)) as Output)
        };
        let stage = Stage::Running(Box::pin(at_site(place::of_caller(py), erased)));
        let shared = Arc::new(Shared { stage: Mutex::new(stage), pollers: Arc::default() });
        let _ = if call_mode.is_short { shared.poll() } else { py.detach(|| shared.poll()) };
        let id = job.completions.last_id.fetch_add(1, Relaxed);
        Ok(Self { id, job: job.clone(), shared, partner: call_mode.partner })
    }
}

#[pymethods]
impl Operation {
    /// Lets the call go on in the background, and returns `False` if it has ended already.
    fn continue_in_background(&self) -> bool {
        if matches!(*self.shared.stage.lock(), Stage::Ended(_)) {
            return false;
        }
        let (id, job, shared) = (self.id, self.job.clone(), self.shared.clone());
        drop(self.job.world.spawn_task(async move {
            poll_fn(|cx| shared.poll_as_task(cx.waker())).await;
            if !shared.pollers.0.lock().is_claimed {
                job.completions.add(id);
            }
        }));
        true
    }

    /// Waits for at most `seconds`, and returns whether the call has ended. The caller must then `take` it.
    fn wait(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        self.job.check_process(py)?;
        let limit = waiting::limit_of(seconds);
        let ended = poll_fn(|cx| self.shared.poll_as_waiter(cx.waker()));
        let limited = async { Ok(timeout(limit.unwrap_or(Duration::MAX), ended).await.is_ok()) };
        // With a limit, the caller does not depend on the partner.
        let partner = if limit.is_none() { self.partner.clone() } else { Partner::None };

        self.shared.pollers.0.lock().num_waiters += 1;
        let has_ended = self.job.wait(py, CallMode { partner, ..CallMode::default() }, limited);
        let mut pollers = self.shared.pollers.0.lock();
        pollers.num_waiters -= 1;
        pollers.is_claimed |= matches!(has_ended, Ok(true));
        drop(pollers);
        self.shared.pollers.clone().wake();
        has_ended
    }

    /// An operation that gives the piece of this call's output that is complete after `earlier` others, if any.
    fn complete_piece(
        &self,
        py: Python<'_>,
        progress: &Progress,
        earlier: usize,
    ) -> PyResult<Self> {
        let call_mode = CallMode { partner: self.partner.clone(), ..CallMode::new(true, true) };
        let piece = progress.0.clone().complete_piece(earlier);
        Self::begin(py, &self.job, call_mode, async { Ok(piece.await) })
    }

    /// The call's outcome, which is given once. A call that is still running is dropped.
    fn take(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let _ = self.shared.poll();
        let outcome = match std::mem::replace(&mut *self.shared.stage.lock(), Stage::Ended(None)) {
            Stage::Ended(Some(outcome)) => outcome,
            _ => Err(Error::new(ErrorKind::PeerFailed, "the job has ended before this call")),
        };
        self.shared.pollers.clone().wake();
        outcome.or_raise(py)?(py)
    }
}

/// The ids of operations that have ended in the background.
#[derive(Default)]
pub struct Completions {
    last_id: AtomicU64,
    state: Monitor<CompletionState>,
}

#[derive(Default)]
struct CompletionState {
    ids: Vec<u64>,
    is_closed: bool,
}

impl Completions {
    fn add(&self, id: u64) {
        self.state.lock().ids.push(id);
        self.state.notify_one();
    }

    pub fn next(&self) -> Vec<u64> {
        let is_idle = |state: &mut CompletionState| state.ids.is_empty() && !state.is_closed;
        std::mem::take(&mut self.state.wait_while(self.state.lock(), Duration::MAX, is_idle).ids)
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.state.notify_all();
    }
}
