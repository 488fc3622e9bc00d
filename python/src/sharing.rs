//! Ids by which teams, regions and arrays travel in pickles.
//!
//! Each member keeps its handle under the id until no member's program has the original any more. So a
//! PE can still be sent one that its own program has dropped.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use lamellar::{Darc, Error, ErrorKind, Result, Team};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::job::JobState;

/// Makes a Python object for a handle.
pub type Revive =
    Arc<dyn Fn(Python<'_>, Arc<JobState>, Share) -> PyResult<Py<PyAny>> + Send + Sync>;

#[derive(Default)]
pub struct Registry(Mutex<HashMap<u64, Revive>>);

impl Registry {
    pub fn find(&self, py: Python<'_>, job: &Arc<JobState>, id: u64) -> PyResult<Py<PyAny>> {
        let revive = self.0.lock().get(&id).cloned().ok_or_else(|| {
            let pe = job.world.my_pe();
            let message = format!(
                "PE {pe} was sent a team, region or array that it is no member of, or that all its makers have dropped"
            );
            Error::new(ErrorKind::InvalidPe, message).with_pe(pe)
        });
        revive.or_raise(py)?(py, job.clone(), Share::unheld(id))
    }
}

struct Entry {
    registry: Weak<Registry>,
    id: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.upgrade() {
            let _handle = registry.0.lock().remove(&self.id);
        }
    }
}

pub struct Share {
    pub id: u64,
    _entry: Option<Darc<Entry>>,
}

impl Share {
    pub const WORLD: Self = Self::unheld(0);
    /// For a team that lost a member as it was made.
    pub const NOWHERE: Self = Self::unheld(u64::MAX);

    const fn unheld(id: u64) -> Self {
        Self { id, _entry: None }
    }

    /// Keeps `revive` under the `id` that the members have [agreed](agree) on. Collective.
    pub async fn new(job: &JobState, team: &Team, id: u64, revive: Revive) -> Result<Self> {
        job.registry.0.lock().insert(id, revive);
        let entry = Darc::new(team, Entry { registry: Arc::downgrade(&job.registry), id }).await?;
        Ok(Self { id, _entry: Some(entry) })
    }
}

/// Checks that all members are making the same thing, and gives it an id. Collective.
///
/// Constructors begin with this one call, so that a member with bad arguments can refuse it.
pub async fn agree(job: &JobState, team: &Team, description: String) -> Result<u64> {
    let mine = (description, job.world.my_pe());
    let all = (job.outgoing.fresh_id(&job.world), mine.clone(), mine);
    let combine = |a: (u64, (String, usize), (String, usize)), b: (u64, _, _)| {
        (a.0, a.1.min(b.1), a.2.max(b.2))
    };
    let (id, (first, first_pe), (last, last_pe)) = team.all_reduce_value(all, combine).await?;
    if first == last {
        return Ok(id);
    }
    let message = format!("PE {first_pe} asked for {first}, but PE {last_pe} for {last}");
    Err(Error::new(ErrorKind::Mismatch, message).with_pe(last_pe))
}
