//! How the buffer budget is divided: a quarter each for what is on its way out, what has come in,
//! batches and send buffers being filled, and the pool.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{CreditClass, Engine, EngineConfig};
use crate::Result;
use crate::process::forked_error;

pub(super) struct Limits {
    /// The credit for one peer.
    pub(super) window: u64,
    /// The same for one of the few peers that two-hop routes use.
    pub(super) routed_window: u64,
    /// The length at which a batch leaves.
    pub(super) batch: usize,
    /// The most that the transport takes at once.
    pub(super) max_batch: usize,
    pub(super) max_message: usize,
    quarter: usize,
    /// The size of the world, or 0 in a forked child.
    usable_pes: AtomicUsize,
}

/// Small enough to stay in the first-level cache.
const LARGEST_BATCH: usize = 32 << 10;
const SMALLEST_WINDOW: usize = 4 << 10;

fn batch_len(window: usize, max_batch: usize) -> usize {
    let capacity = 1 << LARGEST_BATCH.min(max_batch).min(window / 2).ilog2();
    // The slack lets the record that fills a batch fit in its buffer.
    capacity - capacity / 32
}

impl Limits {
    pub(super) fn new(parts: &EngineConfig) -> Self {
        let (quarter, num_pes) = (parts.buffer_bytes / 4, parts.transport.num_pes());
        let window = (quarter / num_pes).max(SMALLEST_WINDOW);
        let max_batch = parts.transport.max_batch();
        Self {
            window: window as u64,
            routed_window: window.max(quarter / (4 * num_pes.isqrt())) as u64,
            batch: batch_len(window, max_batch),
            max_batch,
            max_message: parts.max_message,
            quarter,
            usable_pes: num_pes.into(),
        }
    }
}

impl Engine {
    #[inline]
    pub(crate) fn usable_pes(&self) -> usize {
        self.limits.usable_pes.load(Relaxed)
    }

    /// Marks this engine as a forked child's copy.
    pub(crate) fn mark_forked(&self) {
        self.limits.usable_pes.store(0, Relaxed);
    }

    /// If so, none of the engine's locks may be taken.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        self.usable_pes() == 0
    }

    /// Fails in a forked child.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_forked() { Err(forked_error().clone()) } else { Ok(()) }
    }

    /// The most that the transport takes at once.
    pub(crate) fn max_batch(&self) -> usize {
        self.limits.max_batch
    }

    pub(crate) fn max_message(&self) -> usize {
        self.limits.max_message
    }

    /// The length at which a batch leaves that is being filled on `class`.
    pub(crate) fn batch_len(&self, class: CreditClass) -> usize {
        batch_len(self.window(class) as usize, self.limits.max_batch)
    }

    /// Whether batches to every peer would be short, and two hops would make them longer.
    pub(crate) fn gains_by_routing(&self) -> bool {
        self.limits.window < LARGEST_BATCH as u64
            && self.batch_len(CreditClass::FirstHop) > self.limits.batch
    }

    /// The capacity past which senders' send buffers stop growing.
    pub(crate) fn send_buffer_budget(&self) -> usize {
        self.limits.quarter / 2
    }
}
