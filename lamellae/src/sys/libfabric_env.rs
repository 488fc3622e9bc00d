//! The settings that libfabric reads only from the environment.
//!
//! No process may change its environment while other threads run. So the launcher gives these to
//! its PEs, and a process that something else has started sets them before `main`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs};

const DEFAULTS: [(&str, &str); 8] = [
    // The PSM libraries would otherwise hold the fatal signals while they load.
    ("IPATH_NO_BACKTRACE", "1"),
    ("HFI_NO_BACKTRACE", "1"),
    // The default is 4,096 buffers of 16 KiB in each PE.
    ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    // Each step of making a connection would otherwise take 10 ms.
    ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "500"),
    // Sends a whole frame with no handshake. Only `tcp;ofi_rxm` reads it, and only before 1.20.
    ("FI_OFI_RXM_EAGER_LIMIT", "66000"),
    // Otherwise `ofi_rxm` segments a frame, and 2.6 crashes if the sender dies between segments.
    ("FI_OFI_RXM_SAR_LIMIT", "0"),
    // Share one receive queue. Otherwise `ofi_rxm` crashes when it closes a connection on which a
    // frame has just arrived, since it reposts the buffer to the freed connection.
    ("FI_OFI_RXM_USE_SRX", "1"),
    // The registration cache hooks `free` and allocates under its own lock, so two threads can deadlock.
    ("FI_MR_CACHE_MONITOR", "disabled"),
];

/// `ofi_rxm` sizes its completion queue by this, as 1,024 if it is unset. That is more than some devices
/// have room for, and too little for a larger job.
const UNIVERSE_SIZE: &str = "FI_UNIVERSE_SIZE";
const SMALLEST_UNIVERSE: usize = 16;
/// Where launchers give the size of the job, from the innermost out.
const SIZE_VARIABLES: [&str; 5] =
    ["LAMELLAR_NUM_PES", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

static HAS_SET_UNIVERSE_SIZE: AtomicBool = AtomicBool::new(false);

/// The setting for a job of `num_pes`, unless the user has made one.
pub(crate) fn universe_size(num_pes: usize) -> Option<(&'static str, String)> {
    let is_ours = HAS_SET_UNIVERSE_SIZE.load(Relaxed) || is_missing(UNIVERSE_SIZE);
    is_ours.then(|| (UNIVERSE_SIZE, num_pes.max(SMALLEST_UNIVERSE).to_string()))
}

/// The defaults that this process's environment has no value for.
pub(crate) fn missing_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    DEFAULTS.into_iter().filter(|(name, _)| is_missing(name))
}

/// With the `mpi` backend, any libfabric is MPI's, which has settings of its own.
fn is_missing(name: &str) -> bool {
    let is_mpi = env::var("LAMELLAR_BACKEND")
        .is_ok_and(|backend| backend.trim().eq_ignore_ascii_case("mpi"));
    env::var_os(name).is_none() && !is_mpi
}

// SAFETY: the loader calls each entry of this section as a C function, whose arguments this one
// may ignore. It uses nothing of `std` that needs `main` to have begun.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = set_missing_variables;

extern "C" fn set_missing_variables() {
    let known_size =
        SIZE_VARIABLES.iter().find_map(|name| env::var(name).ok()?.trim().parse().ok());
    let universe =
        known_size.or(env::var_os("PMIX_RANK").is_none().then_some(1)).and_then(universe_size);
    let defaults = missing_variables().map(|(name, value)| (name, value.to_owned()));
    let missing = Vec::from_iter(defaults.chain(universe.clone()));
    // A process that loads this code as a library may have threads already.
    if missing.is_empty() || !has_one_thread() {
        return;
    }
    HAS_SET_UNIVERSE_SIZE.store(universe.is_some(), Relaxed);
    for (name, value) in missing {
        // SAFETY: there is no other thread to use the environment.
        unsafe { env::set_var(name, value) };
    }
}

fn has_one_thread() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}
