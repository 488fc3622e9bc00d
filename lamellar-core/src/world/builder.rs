//! Choosing settings and a transport.

use std::fmt;
use std::time::Duration;

use lamellae::{Lamellae, MIN_BATCH, bootstrap, local, shmem};

use super::World;
use super::settings::{Backend, Choices, Settings};
use crate::{Error, ErrorKind, Result};

/// Describes a [`World`]. Each setting overrides the environment variable that it names.
#[derive(Default)]
#[must_use]
pub struct WorldBuilder {
    pub(super) choices: Choices,
    pub(super) transport: Option<Box<dyn Lamellae>>,
}

impl WorldBuilder {
    /// How many PEs [`run`](Self::run) starts outside a launcher (`LAMELLAR_PES`, 1).
    pub fn pes(mut self, pes: usize) -> Self {
        self.choices.pes = Some(pes);
        self
    }

    /// The transport (`LAMELLAR_BACKEND`, `auto`).
    pub fn backend(mut self, backend: Backend) -> Self {
        self.choices.backend = Some(backend);
        self
    }

    /// How many threads may run handlers and tasks at once (`LAMELLAR_THREADS`, this PE's share of
    /// the usable cores).
    pub fn threads(mut self, threads: usize) -> Self {
        self.choices.threads = Some(threads);
        self
    }

    /// The memory for batches on each PE, which must be the same on all (`LAMELLAR_BUFFER_BYTES`,
    /// 32 MiB).
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.choices.buffer_bytes = Some(bytes);
        self
    }

    /// The largest encoded message or reply (`LAMELLAR_MAX_MESSAGE`, 1 GiB).
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.choices.max_message = Some(bytes);
        self
    }

    /// How long to wait for the other PEs to join (`LAMELLAR_START_SECONDS`, 60 s).
    pub fn start_timeout(mut self, limit: Duration) -> Self {
        self.choices.start_timeout = Some(limit);
        self
    }

    /// Whether to reach other PEs' memory directly where the transport can (`LAMELLAR_RDMA`, on).
    /// Off, everything goes by messages.
    pub fn rdma(mut self, on: bool) -> Self {
        self.choices.rdma = Some(on);
        self
    }

    /// Uses `transport`, which is already connected, in place of a backend and any launcher.
    pub fn lamellae(mut self, transport: impl Lamellae) -> Self {
        self.transport = Some(Box::new(transport));
        self
    }

    /// Joins the job that a launcher has started, or makes a job of one PE. Collective.
    ///
    /// # Errors
    /// A setting is bad, or a PE fails to join or runs a different binary.
    pub fn build(self) -> Result<World> {
        join(self.transport, &self.choices.resolve()?)
    }
}

pub(super) fn join(transport: Option<Box<dyn Lamellae>>, settings: &Settings) -> Result<World> {
    let transport = transport.map_or_else(|| connect(settings), Ok)?;
    let (name, my_pe, num_pes, max_batch) =
        (transport.name(), transport.my_pe(), transport.num_pes(), transport.max_batch());
    if my_pe >= num_pes {
        return Err(misconfigured(format!(
            "the transport `{name}` calls this PE {my_pe} of {num_pes}"
        )));
    }
    if max_batch < MIN_BATCH {
        let message = format!(
            "the transport `{name}` takes batches of {max_batch} bytes, and must take {MIN_BATCH}"
        );
        return Err(misconfigured(message));
    }
    World::join(transport, settings)
}

/// The one place that picks a backend.
fn connect(settings: &Settings) -> Result<Box<dyn Lamellae>> {
    let job = bootstrap::detect()?;
    match (job, settings.backend.unwrap_or(Backend::Auto)) {
        (None, _) if settings.pes > 1 => Err(misconfigured(format!(
            "LAMELLAR_PES is {0}, but `build` starts no PEs: use `lamrun -n {0}`, `#[lamellar::main]` or `WorldBuilder::run`",
            settings.pes
        ))),
        (Some(job), Backend::Local) if job.num_pes() > 1 => Err(misconfigured(format!(
            "the `local` backend runs PEs as threads, but the launcher has started {} processes",
            job.num_pes()
        ))),
        (Some(job), backend) if backend == Backend::Shmem || job.num_pes() > 1 => {
            Ok(Box::new(shmem::connect(job, settings.start_timeout)?))
        }
        (_, Backend::Shmem) => {
            Ok(Box::new(shmem::connect(&bootstrap::Alone, settings.start_timeout)?))
        }
        _ => Ok(thread_transports(1)?.remove(0)),
    }
}

/// The transports of a job whose PEs are threads.
pub(super) fn thread_transports(num_pes: usize) -> Result<Vec<Box<dyn Lamellae>>> {
    Ok(local::mesh(num_pes)?.into_iter().map(|end| Box::new(end) as _).collect())
}

fn misconfigured(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}

impl fmt::Debug for WorldBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = self.transport.as_ref().map(|transport| transport.name());
        f.debug_struct("WorldBuilder")
            .field("choices", &self.choices)
            .field("lamellae", &transport)
            .finish()
    }
}
