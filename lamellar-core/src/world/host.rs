//! What this process can learn about where it runs.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// The cores that this process may keep busy, given its affinity and its cgroup's quota.
pub(super) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn kernel_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The cores on which a PE may run.
#[derive(Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Placement {
    kernel: String,
    /// In increasing order.
    cores: Vec<u16>,
}

impl Placement {
    pub(super) fn here() -> Self {
        let allowed = sched_getaffinity(None).ok();
        let is_allowed = |&core: &u16| allowed.is_none_or(|allowed| allowed.is_set(core.into()));
        Self {
            kernel: kernel_id(),
            cores: (0..CpuSet::MAX_CPU as u16).filter(is_allowed).collect(),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.kernel == other.kernel
            && self.cores.iter().any(|core| other.cores.binary_search(core).is_ok())
    }
}

/// Tells one binary from another: its handlers, its length, and its first page, which holds the
/// linker's build id.
pub(super) fn program_fingerprint() -> u64 {
    static FINGERPRINT: LazyLock<u64> = LazyLock::new(read_fingerprint);
    *FINGERPRINT
}

fn read_fingerprint() -> u64 {
    let mut hasher = DefaultHasher::new();
    crate::registry::fingerprint().hash(&mut hasher);
    if let Ok(program) = File::open("/proc/self/exe") {
        let mut first_page = [0; 4096];
        // Under Valgrind, every thread that opens this file shares one position in it.
        let _ = program.read_exact_at(&mut first_page, 0);
        (first_page, program.metadata().map(|metadata| metadata.len()).ok()).hash(&mut hasher);
    }
    hasher.finish()
}
