//! One PE's part in one job, and the two ways in which its calls run: blocking, and in the background.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use lamellar::lamellae::fork;
use lamellar::time::timeout;
use lamellar::{Darc, Error, ErrorKind, Result, World};
use lamellar_core::binding;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::calls::{self, Outgoing};
use crate::errors::OrRaise;
use crate::inbox::Inbox;
use crate::operation::{Completions, Operation};
use crate::parcel::{Outcome, Parcel};
use crate::sharing::{Registry, Share};
use crate::team::Team;
use crate::waiting;

pub struct JobState {
    pub world: World,
    pub inbox: Darc<Inbox>,
    pub outgoing: Outgoing,
    pub completions: Completions,
    pub registry: Arc<Registry>,
    /// The [`fork::generation`] of the PE's process.
    generation: u32,
    has_acted: AtomicBool,
    /// How long a call may take.
    pub time_limit: Mutex<Duration>,
}

/// How a call is to run.
#[derive(Clone, Default)]
pub struct CallMode {
    pub is_background: bool,
    /// Whether its first poll is quicker than releasing the GIL is worth.
    pub is_short: bool,
    pub partner: Partner,
}

impl CallMode {
    pub fn new(is_background: bool, is_short: bool) -> Self {
        Self { is_background, is_short, partner: Partner::None }
    }
}

/// Python's `None`. A `()` would become an empty tuple.
pub const NOTHING: Option<bool> = None;

pub fn nothing((): ()) -> Option<bool> {
    NOTHING
}

/// Whose program a call waits for. The runtime itself notices if a collective is never made.
#[derive(Clone, Default)]
pub enum Partner {
    #[default]
    None,
    /// A world rank.
    Pe(usize),
    AnyOf(lamellar::Team),
}

impl Partner {
    /// The member `rank` of `team`, or with `None` any.
    #[inline]
    pub fn of(team: &lamellar::Team, rank: Option<usize>) -> Self {
        match rank {
            Some(rank) => team.to_world(rank).map_or(Self::None, Self::Pe),
            None => Self::AnyOf(team.clone()),
        }
    }
}

impl JobState {
    pub fn new(world: World, inbox: Darc<Inbox>) -> Self {
        let (outgoing, completions, registry, has_acted) = Default::default();
        Self {
            world,
            inbox,
            outgoing,
            completions,
            registry,
            has_acted,
            time_limit: Mutex::new(Duration::MAX),
            generation: fork::generation(),
        }
    }

    pub fn is_forked(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Call this before taking any lock, which a thread of the parent may have held at the fork.
    #[inline]
    pub fn check_process(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_forked() {
            let message = "the job cannot be reached from a forked child of a PE";
            return Err(Error::new(ErrorKind::PeerFailed, message)).or_raise(py);
        }
        Ok(())
    }

    /// Gives the output of `future`, or in the background an [`Operation`] for it.
    #[inline]
    pub fn run<T>(
        self: &Arc<Self>,
        py: Python<'_>,
        call_mode: CallMode,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Py<PyAny>>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        if call_mode.is_background {
            return Operation::begin(py, self, call_mode, future)?.into_py_any(py);
        }
        self.wait(py, call_mode, future)?.into_py_any(py)
    }

    /// Waits for `future`, and drops it if a signal handler raises.
    #[inline]
    pub fn wait<T: Send>(
        &self,
        py: Python<'_>,
        call_mode: CallMode,
        future: impl Future<Output = Result<T>> + Send,
    ) -> PyResult<T> {
        self.check_process(py)?;
        self.has_acted.store(true, Relaxed);
        let mut future = pin!(future);
        if call_mode.is_short
            && let Poll::Ready(output) = binding::poll_once(&self.world, future.as_mut())
        {
            return output.or_raise(py);
        }
        let mut output = None;
        let stored = poll_fn(|cx| future.as_mut().poll(cx).map(|done| output = Some(done)));
        let hopeless = self.wait_unless_hopeless(py, call_mode.partner, pin!(stored))?;
        hopeless.map(Err).or(output).expect("one of the two has ended the wait").or_raise(py)
    }

    /// Gives an error if `partner` will never do its part, or the time limit passes.
    fn wait_unless_hopeless(
        &self,
        py: Python<'_>,
        partner: Partner,
        mut future: waiting::Pending<'_>,
    ) -> PyResult<Option<Error>> {
        let may_be_own_thread = matches!(partner, Partner::AnyOf(_));
        let mut hopeless = None;
        let watch = async {
            let limit = *self.time_limit.lock();
            hopeless = Some(
                timeout(limit, calls::until_ended(self, partner)).await.unwrap_or_else(|late| late),
            );
        };
        waiting::wait(py, &self.world, future.as_mut(), pin!(watch))?;
        let has_partner_ended =
            hopeless.as_ref().is_some_and(|error| error.kind() == ErrorKind::Mismatch);
        if has_partner_ended && may_be_own_thread && self.has_threads_of_program(py)? {
            return waiting::wait(py, &self.world, future, pin!(pending())).map(|()| None);
        }
        Ok(hopeless)
    }

    /// Whether Python has more threads than the main one, those that serve calls, and the one for futures.
    fn has_threads_of_program(&self, py: Python<'_>) -> PyResult<bool> {
        let started: usize = py.import("_thread")?.call_method0("_count")?.extract()?;
        Ok(started > self.inbox.num_threads() + 1)
    }
}

#[pyclass(frozen, module = "lamellar._native")]
pub struct Job(pub Arc<JobState>);

#[pymethods]
impl Job {
    #[getter]
    fn backend(&self) -> &str {
        self.0.world.backend()
    }

    #[getter]
    fn is_forked(&self) -> bool {
        self.0.is_forked()
    }

    fn world(&self) -> Team {
        Team::new(self.0.clone(), (*self.0.world).clone(), Share::WORLD)
    }

    /// This PE's handle to the team, region or array that has this id.
    fn find(&self, py: Python<'_>, id: u64) -> PyResult<Py<PyAny>> {
        self.0.check_process(py)?;
        self.0.registry.find(py, &self.0, id)
    }

    /// Runs a pickled call on the PE with world rank `pe`, and gives its pickled outcome.
    fn call(
        &self,
        py: Python<'_>,
        pe: usize,
        actor: Option<u64>,
        parcel: Parcel,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        self.0.check_process(py)?;
        let (job, call_mode) = (self.0.clone(), CallMode::new(is_background, parcel.is_short()));
        let call = self.0.outgoing.prepare(&self.0, actor, parcel, is_background);
        self.0.run(py, call_mode, async move { calls::send(&job, pe, call).await })
    }

    /// Notes that this thread is about to call out. Returns whether another must be started, since the call
    /// that it serves would otherwise hold up those that come back.
    fn needs_thread(&self) -> bool {
        calls::served(&self.0).is_some_and(|served| self.0.inbox.note_calling_out(served.thread))
    }

    /// Gives the number under which the calling thread serves calls.
    fn add_thread(&self) -> usize {
        self.0.inbox.add_thread()
    }

    /// Whether any call has been made since this was cleared.
    #[getter]
    fn has_acted(&self) -> bool {
        self.0.has_acted.load(Relaxed)
    }

    #[setter]
    fn set_has_acted(&self, has_acted: bool) {
        self.0.has_acted.store(has_acted, Relaxed);
    }

    #[getter]
    fn is_serving_here(&self) -> bool {
        calls::served(&self.0).is_some()
    }

    /// Answers the call that `thread` has served, if any, and waits for its next. Gives `None` at the end.
    fn next_call(
        &self,
        py: Python<'_>,
        thread: usize,
        outcome: Option<PyRefMut<'_, Outcome>>,
    ) -> PyResult<Option<Parcel>> {
        self.0.check_process(py)?;
        Ok(calls::next(py, &self.0, thread, outcome.and_then(|mut outcome| outcome.0.take())))
    }

    fn set_time_limit(&self, seconds: Option<f64>) {
        *self.0.time_limit.lock() = waiting::limit_of(seconds).unwrap_or(Duration::MAX);
    }

    fn stop_serving(&self) {
        self.0.inbox.close();
    }

    /// Waits for operations that have ended with no thread waiting for them. Gives none at the end.
    fn next_completed(&self, py: Python<'_>) -> Vec<u64> {
        py.detach(|| self.0.completions.next())
    }

    fn stop_completing(&self) {
        self.0.completions.close();
    }

    /// Call this once, and if it raises, `abandon`.
    fn shut_down(&self, py: Python<'_>) -> PyResult<()> {
        self.0.check_process(py)?;
        self.set_time_limit(None);
        self.0.inbox.note_program_ended();
        self.0.wait(py, CallMode::default(), binding::shut_down(&self.0.world))
    }

    /// Leaves at once. `reason` follows this PE's name in the other PEs' errors.
    fn abandon(&self, py: Python<'_>, reason: String) {
        py.detach(|| binding::abandon(&self.0.world, reason));
    }
}
