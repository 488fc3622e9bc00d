//! MPI as the way in which PEs find each other.
//!
//! A rank's connection to its launcher serves one client. So the choice between MPI and our own client is
//! made from the variables alone, which give every rank the same answer.

use std::any::Any;
use std::time::Duration;

use parking_lot::Mutex;

use super::external::print_failure;
use super::launcher::Launcher;
use super::variables::{MAX_PES, Variables};
use super::{at_exit, pmix};
use crate::contract::{Bootstrap, Config, Error, MpiUse, Result};
use crate::control::check_payload;
use crate::libmpi::{self, Communicator, Family, LIBRARY_VARIABLE, Library, Wanted, lifetime};

/// By family, the variables in which its launcher gives the ranks on this host, and in the job.
const LAUNCHERS: [(Family, &str, &str); 2] = [
    (Family::OpenMpi, "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
    (Family::Mpich, "MPI_LOCALNRANKS", "PMI_SIZE"),
];

/// The ranks of a communicator.
pub(crate) struct MpiJob {
    pub(crate) communicator: Communicator,
    health: Mutex<Result<()>>,
}

impl MpiJob {
    pub(crate) fn new(communicator: Communicator) -> Self {
        Self { communicator, health: Mutex::new(Ok(())) }
    }

    pub(crate) fn of(job: &dyn Bootstrap) -> Option<&Self> {
        job.as_any()?.downcast_ref()
    }
}

impl Bootstrap for MpiJob {
    fn my_pe(&self) -> usize {
        self.communicator.rank
    }

    fn num_pes(&self) -> usize {
        self.communicator.size
    }

    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        check_payload(mine)?;
        let mut health = self.health.lock();
        health.clone()?;
        check_thread(self.communicator.library)?;
        self.communicator.all_gather(mine, limit).inspect_err(|error| *health = Err(error.clone()))
    }

    fn announce_failure(&self, reason: &str) {
        print_failure(self.my_pe(), reason);
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// Checks that the program's MPI is running, and that this thread may call it.
pub(crate) fn check_thread(library: &Library) -> Result<()> {
    if !lifetime::is_initialized(library)? {
        return Err(Error::config("MPI has not been initialized"));
    }
    if !lifetime::allows_this_thread(library) {
        return Err(Error::config(
            "below MPI_THREAD_SERIALIZED, only the thread that has initialized MPI can build a world \
             (in Python, give `init` a `comm`)",
        ));
    }
    Ok(())
}

/// Joins through MPI, if that is called for under `launcher`.
pub(super) fn join(
    launcher: Launcher,
    variables: &Variables,
    config: &Config,
) -> Result<Option<Box<dyn Bootstrap>>> {
    let size_in = |variable| variables.number(variable, 1..=MAX_PES);
    let (family, size) = match launcher {
        Launcher::Pmi1 => (Some(Family::Mpich), size_in("PMI_SIZE")?),
        Launcher::Pmix if variables.has("OMPI_COMM_WORLD_SIZE") => {
            (Some(Family::OpenMpi), size_in("OMPI_COMM_WORLD_SIZE")?)
        }
        Launcher::Pmix if pmix::is_slurms(variables) => (None, size_in("SLURM_STEP_NUM_TASKS")?),
        Launcher::Pmix => (None, None),
        Launcher::Unsupported(unsupported) => (None, size_in(unsupported.size)?),
        _ => return Ok(None),
    };
    let named = variables.text(LIBRARY_VARIABLE);
    let load = || {
        libmpi::load(named.map(Wanted::Named).or(family.map(Wanted::Family)).unwrap_or(Wanted::Any))
    };
    let is_preferred = config.mpi == MpiUse::BetweenHosts
        && named != Some("none")
        && spans_hosts(family, variables, config);
    let library = match libmpi::present() {
        Some(present) if config.mpi == MpiUse::Always => present?,
        None if config.mpi == MpiUse::Always => load()?,
        // Only PMIx admits a client beside the program's MPI. One that is not yet initialized is left to the program.
        Some(Ok(present)) if launcher != Launcher::Pmix && lifetime::is_initialized(present)? => {
            present
        }
        Some(Ok(present)) if is_preferred && check_thread(present).is_ok() => present,
        None if is_preferred && named.is_some() => load()?,
        None if is_preferred => match load() {
            Ok(library) => library,
            Err(_) => return Ok(None),
        },
        _ => return Ok(None),
    };
    if !lifetime::is_initialized(library)? {
        lifetime::initialize(library, config.start_timeout)?;
        let is_slurm = variables.has("SLURM_STEP_NUM_TASKS")
            && !LAUNCHERS.iter().any(|it| variables.has(it.1));
        let limit = config.peer_timeout;
        at_exit::register(move |code| match code {
            0 => lifetime::finalize(library, limit),
            // Only Slurm needs an abort. Other launchers end the job, and keep its code and output.
            _ if is_slurm => lifetime::abort(library, code),
            _ => {}
        });
    }
    check_thread(library)?;
    let world = Communicator::world(library)?;
    if size.map_or(world.size == 1, |size| size != world.size) {
        return Err(Error::config(format!(
            "MPI_COMM_WORLD has {} ranks, so this MPI is not the launcher's: name that one in {LIBRARY_VARIABLE}",
            world.size
        )));
    }
    if launcher == Launcher::Pmix && pmix::is_slurms(variables) {
        pmix::wait_for_mpi_init(variables, config.start_timeout)?;
    }
    Ok(Some(Box::new(MpiJob::new(world))))
}

/// Whether the launcher is that of an MPI, and has used several hosts.
fn spans_hosts(family: Option<Family>, variables: &Variables, config: &Config) -> bool {
    let count = |name| variables.number(name, 1..=MAX_PES).ok().flatten();
    let counts = LAUNCHERS
        .iter()
        .find(|it| Some(it.0) == family)
        .and_then(|it| count(it.1).zip(count(it.2)));
    counts.is_some_and(|(here, all)| {
        here < all || config.pes_per_host.is_some_and(|pes| pes.get() < all)
    })
}
