//! Choosing settings and a transport.

use std::fmt;
use std::path::PathBuf;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use lamellae::bootstrap::Bootstrap;
use lamellae::{Lamellae, MIN_BATCH, bootstrap, local};

use super::main_run::erase;
use super::settings::{Backend, Choices, Secret, Settings};
use super::{World, processes, program};
use crate::base::log::print_error;
use crate::{Error, ErrorKind, Result, Routing};

/// Describes a [`World`]. Each setting overrides the environment variable that it names.
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{Backend, World};
///
/// let code = World::builder().backend(Backend::Local).pes(3).run(async |world| {
///     assert_eq!(world.num_pes(), 3);
/// });
/// assert_eq!(code, std::process::ExitCode::SUCCESS);
/// ```
#[derive(Default)]
#[must_use]
pub struct WorldBuilder {
    pub(super) choices: Choices,
    pub(super) transport: Option<Box<dyn Lamellae>>,
}

/// As [`WorldBuilder::build`], in a library that an interpreter has loaded. The PEs must have the same build
/// of that library, and may have different builds of the interpreter. A `bootstrap` takes the place of any launcher.
pub fn build_embedded(builder: WorldBuilder, bootstrap: Option<&dyn Bootstrap>) -> Result<World> {
    // Before the transport starts any thread, while this is quick.
    lamellae::membarrier::register();
    let settings = Settings { is_embedded: true, ..builder.choices.resolve()? };
    let transport = bootstrap.map(|job| connect(Some(job), &settings)).transpose()?;
    join(transport, &settings)
}

fn join(transport: Option<Box<dyn Lamellae>>, settings: &Settings) -> Result<World> {
    let world = start(transport, settings, true)?;
    world.block_on(world.join_peers(settings))?;
    Ok(world)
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

    /// The silence after which another host counts as lost (`LAMELLAR_PEER_SECONDS`, 30 s).
    pub fn peer_timeout(mut self, limit: Duration) -> Self {
        self.choices.peer_timeout = Some(limit);
        self
    }

    /// How long a wait or a handler may last before it is reported (`LAMELLAR_STALL_SECONDS`, 30 s).
    pub fn stall_timeout(mut self, limit: Duration) -> Self {
        self.choices.stall_timeout = Some(limit);
        self
    }

    /// Whether the PEs that [`run`](Self::run) starts go on after one has failed, as under
    /// `lamrun --keep-going` (`LAMELLAR_KEEP_GOING`, off).
    pub fn keep_going(mut self, on: bool) -> Self {
        self.choices.keep_going = Some(on);
        self
    }

    /// What decides the course of a [simulation](crate::sim) (`LAMELLAR_SEED`, 0).
    pub fn seed(mut self, seed: u64) -> Self {
        self.choices.seed = Some(seed);
        self
    }

    /// Whether to time handlers and waits for [`World::stats`], and print a summary of all PEs to
    /// stderr at shutdown (`LAMELLAR_STATS`, off).
    pub fn stats(mut self, on: bool) -> Self {
        self.choices.stats = Some(on);
        self
    }

    /// Writes a timeline of all PEs to `file` at shutdown, for Perfetto (`LAMELLAR_TRACE`, none).
    pub fn trace(mut self, file: impl Into<PathBuf>) -> Self {
        self.choices.trace = Some(file.into());
        self
    }

    /// A secret that every PE has, and that keeps strangers out (`LAMELLAR_JOB_KEY`). Only a job
    /// that spans hosts with no launcher needs one.
    pub fn job_key(mut self, key: impl Into<String>) -> Self {
        self.choices.job_key = Some(Secret(key.into()));
        self
    }

    /// The name or address of the interface between hosts (`LAMELLAR_INTERFACE`, the one that
    /// leads to the other hosts).
    pub fn interface(mut self, interface: impl Into<String>) -> Self {
        self.choices.interface = Some(interface.into());
        self
    }

    /// The libfabric provider (`LAMELLAR_OFI_PROVIDER`, the best that there is).
    pub fn ofi_provider(mut self, provider: impl Into<String>) -> Self {
        self.choices.ofi_provider = Some(provider.into());
        self
    }

    /// Treats each `pes` consecutive PEs as a host of their own, to try a cluster's paths on one
    /// machine (`LAMELLAR_PES_PER_HOST`, off).
    pub fn pes_per_host(mut self, pes: usize) -> Self {
        self.choices.pes_per_host = Some(pes);
        self
    }

    /// Whether to reach other PEs' memory directly where the transport can (`LAMELLAR_RDMA`, on).
    /// Off, everything goes by messages.
    pub fn rdma(mut self, on: bool) -> Self {
        self.choices.rdma = Some(on);
        self
    }

    /// How messages and updates travel (`LAMELLAR_ROUTING`, `auto`).
    pub fn routing(mut self, routing: Routing) -> Self {
        self.choices.routing = Some(routing);
        self
    }

    /// Uses `transport`, which is already connected, in place of a backend and any launcher.
    ///
    /// Whoever made it can reach the memory of regions, so gossip then copies what it would
    /// otherwise read in place. [`vouched_lamellae`](Self::vouched_lamellae) saves that copy.
    pub fn lamellae(mut self, transport: impl Lamellae) -> Self {
        self.transport = Some(Box::new(transport));
        self.choices.has_unvouched_transport = true;
        self
    }

    /// As [`lamellae`](Self::lamellae), and vouches for `transport` as the runtime does for a
    /// [`Backend`]. If that holds on every PE, gossip reads pushes in place.
    ///
    /// # Safety
    /// For as long as the world or anything made in it lives:
    ///
    /// - The transport delivers batches, and carries out accesses, as its traits describe. In
    ///   particular an access writes nothing once it has been reported done without an error.
    /// - No two [`Exposed`](lamellae::memory::Exposed) share bytes.
    /// - Nothing else writes exposed memory: no clone of its [`Pages`](lamellae::memory::Pages),
    ///   and no window that the runtime did not open.
    #[allow(unsafe_code)]
    pub unsafe fn vouched_lamellae(self, transport: impl Lamellae) -> Self {
        let mut builder = self.lamellae(transport);
        builder.choices.has_unvouched_transport = false;
        builder
    }

    /// Makes the world of the ranks of an `MPI_Comm`, in place of any launcher's job. Building it is a collective
    /// call on `communicator`, and shutting it down does not finalize MPI.
    ///
    /// With `MPI_THREAD_MULTIPLE`, MPI may carry its messages, on a duplicate. At a lower level, MPI is
    /// called only while the world is built, and on that thread.
    ///
    /// # Safety
    /// `communicator` is an `MPI_Comm` of this process's MPI, such as the `mpi` crate's `as_raw` gives, and stays
    /// valid until the world is built. Below `MPI_THREAD_MULTIPLE`, no other thread calls MPI meanwhile.
    #[allow(unsafe_code)]
    pub unsafe fn mpi_communicator<C: Copy>(mut self, communicator: C) -> Self {
        const { assert!(matches!(size_of::<C>(), 4 | 8), "an MPI_Comm is an int or a pointer") };
        let mut handle = 0_usize;
        // SAFETY: it fits, and its bytes are those of a little-endian number.
        unsafe { (&raw mut handle).cast::<C>().write_unaligned(communicator) };
        self.choices.communicator = Some(handle);
        self
    }

    /// Joins the job that a launcher has started, or makes a job of one PE. Collective.
    ///
    /// # Errors
    /// A setting is bad, or a PE fails to join or runs a different binary.
    pub fn build(self) -> Result<World> {
        join(self.transport, &self.choices.resolve()?)
    }

    /// Runs `main` on every PE, shuts down, and returns the exit code. This is what
    /// `#[lamellar::main]` calls.
    ///
    /// Outside a launcher it starts [`pes`](Self::pes) PEs: threads on the `local` backend,
    /// simulated PEs on `sim`, and otherwise new processes of this program, which run it from the top.
    /// So call it first thing. Each PE has its own clone of what `main` captures.
    pub fn run<F>(self, main: impl FnOnce(World) -> F + Clone + Send + Sync + 'static) -> ExitCode
    where
        F: Future<Output: Termination> + 'static,
    {
        program::run_erased(self, &erase(main)).unwrap_or_else(|error| {
            print_error(&error);
            ExitCode::FAILURE
        })
    }
}

/// Starts this PE's engine and threads. The caller must then run [`World::join_peers`].
pub(super) fn start(
    transport: Option<Box<dyn Lamellae>>,
    settings: &Settings,
    is_checked_at_exit: bool,
) -> Result<World> {
    // Before the transport starts any thread, while this is quick.
    lamellae::membarrier::register();
    let transport = match transport {
        Some(transport) => transport,
        None => match processes::communicator(settings)? {
            Some(job) => connect(Some(&*job), settings)?,
            None => connect(bootstrap::detect(&settings.joining)?, settings)?,
        },
    };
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
    World::on_threads(transport, settings, is_checked_at_exit)
}

fn connect(launcher: Option<&dyn Bootstrap>, settings: &Settings) -> Result<Box<dyn Lamellae>> {
    let config = &settings.joining;
    if launcher.is_none() && settings.pes > 1 && settings.backend != Some(Backend::Sim) {
        let (call, others) = match settings.is_embedded {
            true => ("init", " or `lamellar.run`"),
            false => ("build", ", `#[lamellar::main]` or `WorldBuilder::run`"),
        };
        return Err(misconfigured(format!(
            "LAMELLAR_PES is {0}, but `{call}` starts no PEs: use `lamrun -n {0}`{others}",
            settings.pes
        )));
    }
    let job = launcher.unwrap_or(&bootstrap::Alone);
    Ok(match settings.backend.unwrap_or(Backend::Auto) {
        Backend::Auto | Backend::Local | Backend::Mpi if job.num_pes() == 1 => {
            thread_transports(1)?.remove(0)
        }
        Backend::Local => {
            return Err(misconfigured(format!(
                "the `local` backend runs PEs as threads, but the launcher has started {} processes",
                job.num_pes()
            )));
        }
        Backend::Sim => {
            return Err(misconfigured(
                "the `sim` backend runs all PEs itself: use `#[lamellar::main]`, `#[lamellar::test]` or `WorldBuilder::run`, and no launcher".into(),
            ));
        }
        backend => processes::connect(backend, job, config)?,
    })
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
