//! A team, and the making of new ones.

use std::sync::Arc;

use lamellar::{Error, ErrorKind, Result};
use lamellar_core::binding;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::job::{CallMode, JobState};
use crate::sharing::{self, Revive, Share};

#[pyclass(frozen, module = "lamellar._native")]
pub struct Team {
    pub job: Arc<JobState>,
    pub team: lamellar::Team,
    share: Share,
}

/// A team that a future owns. Counting a Python reference takes no atomic update.
pub struct Held(Py<Team>);

impl Held {
    #[inline]
    pub fn new(team: &Bound<'_, Team>) -> Self {
        Self(team.clone().unbind())
    }

    #[inline]
    pub fn get(&self) -> &lamellar::Team {
        &self.0.get().team
    }
}

impl Team {
    pub fn new(job: Arc<JobState>, team: lamellar::Team, share: Share) -> Self {
        Self { job, team, share }
    }

    /// Waits for a new team, and gives it an id.
    fn form(
        &self,
        py: Python<'_>,
        forming: impl Future<Output = Result<Option<lamellar::Team>>> + Send,
    ) -> PyResult<Option<Self>> {
        let formed = async {
            let Some(team) = forming.await? else { return Ok(None) };
            // If a member dies now, every survivor must still get the team, so as to shrink it.
            let share = self.share(&team).await.unwrap_or(Share::NOWHERE);
            Ok(Some(Self::new(self.job.clone(), team, share)))
        };
        self.job.wait(py, CallMode::default(), formed)
    }

    async fn share(&self, team: &lamellar::Team) -> Result<Share> {
        let (id, kept) = (sharing::agree(&self.job, team, String::new()).await?, team.clone());
        let revive: Revive =
            Arc::new(move |py, job, share| Self::new(job, kept.clone(), share).into_py_any(py));
        Share::new(&self.job, team, id, revive).await
    }
}

#[pymethods]
impl Team {
    #[getter]
    fn id(&self) -> u64 {
        self.share.id
    }

    #[getter]
    fn my_pe(&self) -> usize {
        self.team.my_pe()
    }

    #[getter]
    fn num_pes(&self) -> usize {
        self.team.num_pes()
    }

    fn to_world(&self, py: Python<'_>, rank: usize) -> PyResult<usize> {
        self.team.to_world(rank).or_raise(py)
    }

    fn rank_of(&self, pe: usize) -> Option<usize> {
        self.team.rank_of(pe)
    }

    fn has_failed(&self, rank: usize) -> bool {
        self.team.has_failed(rank)
    }

    #[getter]
    fn has_failed_member(&self) -> bool {
        (0..self.team.num_pes()).any(|rank| self.team.has_failed(rank))
    }

    fn split(&self, py: Python<'_>, color: i64, key: i64) -> PyResult<Option<Self>> {
        // Flipping the sign bit keeps the order of negative keys.
        let key = (key ^ i64::MIN) as usize;
        self.form(py, async { self.team.split(color as usize, key).await.map(Some) })
    }

    fn split_by_host(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        self.form(py, async { self.team.split_by_host().await.map(Some) })
    }

    fn subteam(&self, py: Python<'_>, pes: Vec<usize>) -> PyResult<Option<Self>> {
        self.form(py, async { self.team.subteam(&pes).await })
    }

    fn shrink(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        self.form(py, async { self.team.shrink().await.map(Some) })
    }

    fn quiesce(&self, py: Python<'_>) -> PyResult<()> {
        self.job.wait(py, CallMode::default(), async { self.team.quiesce().await })
    }

    /// In the background, fails the collective that the other members are making.
    fn refuse(this: &Bound<'_, Self>, problem: &str) -> PyResult<Py<PyAny>> {
        let (job, team) = (&this.get().job, Held::new(this));
        let pe = job.world.my_pe();
        let message = format!("PE {pe} gave bad arguments to a collective: {problem}");
        let error = Error::new(ErrorKind::Mismatch, message).with_pe(pe);
        job.run(this.py(), CallMode::new(true, true), async move {
            let _own_error = binding::refuse(team.get(), error).await;
            Ok(())
        })
    }
}
