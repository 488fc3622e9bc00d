//! How the buffer budget is divided: a quarter each for outgoing data, received data, the batches and
//! send buffers being filled, and the pool.

use super::EngineConfig;
use super::frame::CreditClass;

pub(crate) struct Limits {
    /// The credit for one peer.
    pub(super) window: u64,
    /// The credit for one of the few peers that two-hop routes use.
    pub(super) routed_window: u64,
    /// The length at which a batch is sent.
    pub(super) batch: usize,
    /// The most that the transport takes at once.
    pub(crate) max_batch: usize,
    pub(crate) max_message: usize,
    quarter: usize,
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
    pub(super) fn new(config: &EngineConfig) -> Self {
        let (quarter, num_pes) = (config.buffer_bytes / 4, config.transport.num_pes());
        let window = (quarter / num_pes).max(SMALLEST_WINDOW);
        let max_batch = config.transport.max_batch();
        Self {
            window: window as u64,
            routed_window: window.max(quarter / (4 * num_pes.isqrt())) as u64,
            batch: batch_len(window, max_batch),
            max_batch,
            max_message: config.max_message,
            quarter,
        }
    }

    /// The credit for one peer.
    #[inline]
    pub(crate) fn window(&self, class: CreditClass) -> u64 {
        match class {
            CreditClass::FirstHop | CreditClass::LastHop => self.routed_window,
            _ => self.window,
        }
    }

    /// The length at which a batch of `class` traffic is sent.
    pub(crate) fn batch_len(&self, class: CreditClass) -> usize {
        batch_len(self.window(class) as usize, self.max_batch)
    }

    /// Whether batches to every peer would be short, and two hops would make them longer.
    pub(crate) fn gains_by_routing(&self) -> bool {
        self.window < LARGEST_BATCH as u64 && self.batch_len(CreditClass::FirstHop) > self.batch
    }

    /// The bytes of outgoing and of received data together.
    pub(super) fn in_flight_budget(&self) -> usize {
        2 * self.quarter
    }

    /// The bytes of unacknowledged batches at which no more are routed.
    pub(super) fn retained_budget(&self) -> usize {
        self.quarter / 2
    }

    /// The capacity at which send buffers stop growing.
    pub(crate) fn send_buffer_budget(&self) -> usize {
        self.quarter / 2
    }
}
