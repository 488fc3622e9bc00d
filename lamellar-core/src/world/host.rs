//! What this process can learn about where it runs.

use std::fs;

use lamellae::platform;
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
        Self {
            kernel: kernel_id(),
            cores: platform::allowed_cores().into_iter().map(|core| core as u16).collect(),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.kernel == other.kernel
            && self.cores.iter().any(|core| other.cores.binary_search(core).is_ok())
    }
}
