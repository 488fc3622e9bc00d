//! Jobs whose PEs are processes. `processes_unsupported.rs` takes its place where there are none.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use lamellae::bootstrap::Bootstrap;
use lamellae::launch::Job;
use lamellae::{Config, Lamellae, auto, mpi, ofi, shmem, tcp};

use super::settings::{Backend, Settings};
use crate::{Error, ErrorKind, Result};

/// The backend for several PEs if none is named.
pub(super) const DEFAULT: Backend = Backend::Auto;

pub(super) fn connect(
    backend: Backend,
    job: &dyn Bootstrap,
    config: &Config,
) -> Result<Box<dyn Lamellae>> {
    Ok(match backend {
        Backend::Shmem => Box::new(shmem::connect(job, config)?),
        Backend::Ofi => Box::new(ofi::connect(job, config)?),
        Backend::Tcp => Box::new(tcp::connect(job, config)?),
        _ => auto::connect(job, config)?,
    })
}

/// The job of the communicator that the program has given.
#[allow(unsafe_code)]
pub(super) fn communicator(settings: &Settings) -> Result<Option<Box<dyn Bootstrap>>> {
    let Some(handle) = settings.communicator else { return Ok(None) };
    // SAFETY: the caller of `mpi_communicator` has vouched for it.
    Ok(Some(Box::new(unsafe { mpi::communicator(handle) }?)))
}

/// Runs this program again, as each of the PEs.
pub(super) fn run(settings: &Settings) -> Result<ExitCode> {
    Ok(this_program(settings.pes, settings)?.args(env::args_os().skip(1)).run()?)
}

/// Runs the test `name` of this program with `variable` set to that, and returns what went wrong, if anything.
pub(super) fn run_test(
    name: &str,
    variable: &str,
    num_pes: usize,
    settings: &Settings,
    limit: Duration,
) -> Result<Option<String>> {
    let job = this_program(num_pes, settings)?.env(variable, name);
    let job = job.args([name, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
    let ended = job.timeout(limit).tag_output(true).capture()?;
    print!("{}", ended.stdout);
    if ended.code != 0 {
        return Ok(Some(format!("the job's exit code is {}\n{}", ended.code, ended.stderr)));
    }
    eprint!("{}", ended.stderr);
    Ok(None)
}

/// A job of `num_pes` new processes of this program.
fn this_program(num_pes: usize, settings: &Settings) -> Result<Job> {
    let program = env::current_exe().map_err(|cause| {
        Error::new(ErrorKind::Config, format!("cannot find this program's file: {cause}"))
    })?;
    let mut job = Job::new(program, num_pes).keep_going(settings.keep_going);
    if settings.backend == Some(Backend::Mpi) && num_pes > 1 {
        job = job.through(&env::var("LAMELLAR_MPIEXEC").unwrap_or_else(|_| "mpiexec".into()));
    }
    Ok(match settings.grace {
        Some(grace) => job.grace(grace),
        None => job,
    })
}
