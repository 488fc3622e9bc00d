//! Joining a job. That blocks, so it runs on a thread of its own while Python's waits for signals.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use lamellar::lamellae::bootstrap::Bootstrap;
use lamellar::{Darc, Result, World, WorldBuilder, lamellae};
use lamellar_core::binding;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::inbox::Inbox;
use crate::job::{Job, JobState};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// An object may have any size. This is the most that the runtime takes.
const LONGEST_MESSAGE: usize = usize::MAX / 4;

enum Event {
    Gather(Vec<u8>),
    Joined(Result<JobState>),
}

/// Has Python do the gathers.
struct ThroughPython {
    my_pe: usize,
    num_pes: usize,
    events: Sender<Event>,
    gathered: Mutex<Receiver<Vec<Vec<u8>>>>,
}

impl Bootstrap for ThroughPython {
    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.num_pes
    }

    fn all_gather(&self, mine: &[u8], _: Duration) -> lamellae::Result<Vec<Vec<u8>>> {
        let _ = self.events.send(Event::Gather(mine.to_vec()));
        let given_up =
            |_| lamellae::Error::new(lamellae::ErrorKind::PeerFailed, "joining was given up");
        self.gathered.lock().recv().map_err(given_up)
    }
}

fn join(builder: WorldBuilder, bootstrap: Option<&dyn Bootstrap>) -> Result<JobState> {
    lamellae::lock::mark_helper_thread();
    let world = binding::build(builder, bootstrap)?;
    let inbox = world.block_on(Darc::new(&world, Inbox::default()))?;
    Ok(JobState::new(world, inbox))
}

/// Dropping it gives up.
#[pyclass(frozen, module = "lamellar._native")]
pub struct Starting {
    events: Mutex<Receiver<Event>>,
    gathered: Sender<Vec<Vec<u8>>>,
}

#[pymethods]
impl Starting {
    /// With `position`, which is this PE's rank and the job's size, the caller takes a launcher's place.
    #[new]
    fn new(
        py: Python<'_>,
        position: Option<(usize, usize)>,
        backend: Option<&str>,
        stall_seconds: Option<u64>,
        communicator: Option<usize>,
    ) -> PyResult<Self> {
        let mut builder = World::builder().max_message(LONGEST_MESSAGE);
        if let Some(handle) = communicator {
            // SAFETY: `_mpi.py` passes the handle of a duplicate that it frees only once the world is built,
            // and only with `MPI_THREAD_MULTIPLE`.
            builder = unsafe { builder.mpi_communicator(handle) };
        }
        if let Some(backend) = backend {
            builder = builder.backend(backend.parse().or_raise(py)?);
        }
        if let Some(seconds) = stall_seconds {
            builder = builder.stall_timeout(Duration::from_secs(seconds));
        }
        let ((report, events), (gathered, receiver)) = (channel(), channel());
        let bootstrap = position.map(|(my_pe, num_pes)| ThroughPython {
            my_pe,
            num_pes,
            events: report.clone(),
            gathered: Mutex::new(receiver),
        });
        thread::Builder::new().name("lamellar-start".into()).spawn(move || {
            let joined = join(builder, bootstrap.as_ref().map(|bootstrap| bootstrap as _));
            let _ = report.send(Event::Joined(joined));
        })?;
        Ok(Self { events: Mutex::new(events), gathered })
    }

    /// Waits for the `Job`, or for `bytes` that the caller must gather from all PEs and `answer` with.
    fn next(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        loop {
            match py.detach(|| self.events.lock().recv_timeout(CHECK_INTERVAL)) {
                Ok(Event::Gather(mine)) => return mine.into_py_any(py),
                Ok(Event::Joined(job)) => return Job(Arc::new(job.or_raise(py)?)).into_py_any(py),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(_) => return Err(PyRuntimeError::new_err("joining the job has panicked")),
            }
        }
    }

    fn answer(&self, gathered: Vec<Vec<u8>>) {
        let _ = self.gathered.send(gathered);
    }
}
