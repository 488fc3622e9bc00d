//! Gossip segments. Python keeps its vector in a segment's outgoing buffer.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lamellar::gossip::{self, Float, Graph, Mode, Reduction};
use lamellar::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::job::{CallMode, JobState};
use crate::memory::{self, Memory};
use crate::sharing;
use crate::team::Team;
use crate::waiting;

enum AnySegment {
    Single(gossip::Segment<f32>),
    Double(gossip::Segment<f64>),
}

/// Evaluates `$body` with `$segment` bound to a segment of either type.
macro_rules! either {
    ($any:expr, |$segment:ident| $body:expr) => {
        match $any {
            AnySegment::Single($segment) => $body,
            AnySegment::Double($segment) => $body,
        }
    };
}

/// Copies of the pushes that a custom reduction has yet to see: each one's source, position and values.
type Arrivals = Arc<Mutex<Vec<Result<(usize, usize, Memory)>>>>;

/// A segment's arguments, under the names that Python gives them.
#[pyclass(frozen, module = "lamellar._native")]
pub struct Plan {
    graph: Graph,
    /// `None` for a custom one.
    reduction: Option<String>,
    mode: Mode,
}

fn unknown(what: &str, name: &str, known: &str) -> PyErr {
    PyValueError::new_err(format!("the {what} must be one of {known}, not {name:?}"))
}

#[pymethods]
impl Plan {
    /// `graph` is a name, unless there are `edges`. `center` is a server or a source.
    #[new]
    fn new(
        graph: &str,
        edges: Option<Vec<(usize, usize)>>,
        degree: usize,
        seed: u64,
        center: usize,
        reduction: Option<String>,
        mode: &str,
    ) -> PyResult<Self> {
        let graph = match (edges, graph) {
            (Some(edges), _) => Graph::Edges(edges),
            (_, "all_to_all") => Graph::AllToAll,
            (_, "ring") => Graph::Ring,
            (_, "exponential") => Graph::Exponential,
            (_, "halton") => Graph::Halton,
            (_, "random") => Graph::Random { degree, seed },
            (_, "parameter_server") => Graph::ParameterServer { server: center },
            (_, "one_to_all") => Graph::OneToAll { source: center },
            (_, "none") => Graph::None,
            _ => {
                let known = "all_to_all, ring, exponential, halton, random, parameter_server, \
                             one_to_all, none, or a list of edges";
                return Err(unknown("graph", graph, known));
            }
        };
        let mode = match mode {
            "asynchronous" => Mode::Asynchronous,
            "notify" => Mode::Notify,
            "acknowledged" => Mode::Acknowledged,
            _ => return Err(unknown("mode", mode, "asynchronous, notify, acknowledged")),
        };
        if let Some(name) = &reduction
            && !["average_with_own", "average", "sum"].contains(&&**name)
        {
            return Err(unknown(
                "reduction",
                name,
                "average_with_own, average, sum, or a function",
            ));
        }
        Ok(Self { graph, reduction, mode })
    }
}

impl Plan {
    async fn make<T: Float>(
        &self,
        team: &lamellar::Team,
        len: usize,
        arrivals: Arrivals,
    ) -> Result<gossip::Segment<T>> {
        let reduction = match self.reduction.as_deref() {
            Some("average_with_own") => Reduction::AverageWithOwn,
            Some("average") => Reduction::Average,
            Some("sum") => Reduction::Sum,
            _ => Reduction::custom(move |_, gossip::Arrival { source, at, values, .. }| {
                let copy = memory::try_copy(bytemuck::cast_slice(values));
                arrivals.lock().push(copy.map(|copy| (source, at, Memory::of(copy))));
            }),
        };
        gossip::Segment::new(team, len, self.graph.clone(), reduction, self.mode).await
    }
}

#[pyclass(module = "lamellar._native")]
pub struct Segment {
    job: Arc<JobState>,
    /// `None` once closed.
    segment: Option<AnySegment>,
    /// Owns the vector once the segment is closed, for the views that are left.
    vector: Arc<OnceLock<Box<dyn Any + Send + Sync>>>,
    arrivals: Arrivals,
}

impl Segment {
    fn open(&mut self, py: Python<'_>) -> PyResult<(&JobState, &mut AnySegment)> {
        self.job.check_process(py)?;
        let closed = || Error::new(ErrorKind::Mismatch, "this segment has been closed");
        Ok((&self.job, self.segment.as_mut().ok_or_else(closed).or_raise(py)?))
    }
}

#[pymethods]
impl Segment {
    #[new]
    fn new(
        py: Python<'_>,
        team: &Team,
        len: usize,
        is_double: bool,
        plan: &Plan,
    ) -> PyResult<Self> {
        let (Team { job, team, .. }, arrivals) = (team, Arrivals::default());
        let segment = job.wait(py, CallMode::default(), async {
            sharing::agree(job, team, "a gossip segment".into()).await?;
            Ok(match is_double {
                false => AnySegment::Single(plan.make(team, len, arrivals.clone()).await?),
                true => AnySegment::Double(plan.make(team, len, arrivals.clone()).await?),
            })
        })?;
        Ok(Self { job: job.clone(), segment: Some(segment), vector: Arc::default(), arrivals })
    }

    fn vector(&mut self, py: Python<'_>) -> PyResult<Memory> {
        let owner = self.vector.clone();
        // SAFETY: the buffer never moves, and passes from the segment to `owner` when that is dropped.
        Ok(either!(self.open(py)?.1, |it| unsafe {
            Memory::new(it.outgoing_start(), it.len(), owner)
        }))
    }

    /// The sources, the targets, and those of both that have failed.
    fn neighbours(&mut self, py: Python<'_>) -> PyResult<[Vec<usize>; 3]> {
        Ok(either!(self.open(py)?.1, |it| [
            it.sources().into(),
            it.targets().into(),
            it.failed_neighbours()
        ]))
    }

    fn push(
        &mut self,
        py: Python<'_>,
        at: usize,
        len: usize,
        to: Option<usize>,
    ) -> PyResult<usize> {
        let (job, segment) = self.open(py)?;
        job.wait(py, CallMode::default(), async {
            either!(segment, |it| {
                it.outgoing_mut(at, len)?;
                match to {
                    Some(pe) => it.push_to(pe).await,
                    None => it.push().await,
                }
            })
        })
    }

    /// Gives the count of pushes, the ends of the range that they covered, and whether the streams have ended.
    fn reduce(&mut self, py: Python<'_>) -> PyResult<(usize, usize, usize, bool)> {
        let (job, segment) = self.open(py)?;
        let reduce = async { either!(segment, |it| it.reduce_in_place().await) };
        let reduced = job.wait(py, CallMode::default(), reduce)?;
        Ok((reduced.count, reduced.range.start, reduced.range.end, reduced.has_ended))
    }

    fn take_arrivals(&self, py: Python<'_>) -> PyResult<Vec<(usize, usize, Memory)>> {
        let arrivals = std::mem::take(&mut *self.arrivals.lock());
        arrivals.into_iter().collect::<Result<_>>().or_raise(py)
    }

    fn end(&mut self, py: Python<'_>) -> PyResult<()> {
        let (job, segment) = self.open(py)?;
        job.wait(py, CallMode::default(), async { either!(segment, |it| it.end().await) })
    }

    fn wait(&mut self, py: Python<'_>, seconds: Option<f64>) -> PyResult<usize> {
        let ((job, segment), limit) =
            (self.open(py)?, waiting::limit_of(seconds).unwrap_or(Duration::MAX));
        job.wait(py, CallMode::default(), async { either!(segment, |it| it.wait(limit).await) })
    }

    fn close(&mut self) {
        if let Some(segment) = self.segment.take() {
            self.vector.get_or_init(|| either!(segment, |it| Box::new(it.into_outgoing())));
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.close();
    }
}
