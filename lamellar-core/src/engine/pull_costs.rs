//! Whether two PEs that exchange long slices do better to pull them, or to send them in chunks.
//!
//! That depends on the processor, the kernel and the size, by up to twice either way. So each PE times both, for
//! each power of two and for copies and folds apart, in trials at the start and now and then. PEs that make the
//! same calls have their trials together, which matters: chunks are slow while their sender pulls.

use std::time::Duration;

use crate::base::lock::Lock;

/// Of each `PERIOD` fetches of a size, the first `TRIAL` pull, and the next `TRIAL` take chunks.
const PERIOD: u32 = 512;
const TRIAL: u32 = 4;
/// The first trials meet cold pages, so they are soon repeated.
const FIRST_PERIOD: u32 = 4 * TRIAL;

/// How much a best time grows with each later trial that does not match it.
const FORGETTING: f32 = 1.05;

/// By `class_of`.
#[derive(Default)]
pub(crate) struct PullCosts(Lock<Vec<Costs>>);

#[derive(Clone, Copy)]
struct Costs {
    fetches: u32,
    /// The best nanoseconds for each byte.
    pulled: f32,
    chunked: f32,
}

impl Costs {
    const UNKNOWN: Self = Self { fetches: 0, pulled: f32::INFINITY, chunked: f32::INFINITY };

    /// In a trial, whether that is of pulling.
    fn trial(self) -> Option<bool> {
        let step =
            self.fetches % if self.fetches < 2 * FIRST_PERIOD { FIRST_PERIOD } else { PERIOD };
        (step < 2 * TRIAL).then_some(step < TRIAL)
    }
}

fn class_of(len: usize, is_folded: bool) -> usize {
    2 * len.max(1).ilog2() as usize + usize::from(is_folded)
}

impl PullCosts {
    pub(crate) fn favours_pull(&self, len: usize, is_folded: bool) -> bool {
        let costs = self.0.lock().get(class_of(len, is_folded)).copied().unwrap_or(Costs::UNKNOWN);
        costs.trial().unwrap_or(costs.pulled <= costs.chunked)
    }

    /// Notes a fetch that could have gone either way.
    pub(crate) fn record(&self, len: usize, is_folded: bool, was_pulled: bool, time: Duration) {
        let (mut classes, class) = (self.0.lock(), class_of(len, is_folded));
        if classes.len() <= class {
            classes.resize(class + 1, Costs::UNKNOWN);
        }
        let costs = &mut classes[class];
        if costs.trial() == Some(was_pulled) {
            let best = if was_pulled { &mut costs.pulled } else { &mut costs.chunked };
            *best = (*best * FORGETTING).min(time.as_nanos() as f32 / len as f32);
        }
        costs.fetches = costs.fetches.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` fetches of `len` bytes are pulled, if the two ways take these microseconds.
    fn pulls(costs: &PullCosts, len: usize, count: u32, [pulled, chunked]: [u64; 2]) -> u32 {
        let fetch = |_| {
            let is_pulled = costs.favours_pull(len, false);
            costs.record(
                len,
                false,
                is_pulled,
                Duration::from_micros(if is_pulled { pulled } else { chunked }),
            );
            u32::from(is_pulled)
        };
        (0..count).map(fetch).sum()
    }

    #[test]
    fn each_size_takes_the_quicker_way_outside_trials() {
        let costs = PullCosts::default();
        assert_eq!(pulls(&costs, 1 << 20, PERIOD, [200, 100]), 2 * TRIAL);
        assert_eq!(pulls(&costs, 1 << 25, PERIOD, [4000, 5000]), PERIOD - 2 * TRIAL);
        pulls(&costs, 1 << 20, 2 * TRIAL, [200, 100]);
        assert!(!costs.favours_pull(1 << 20, false) && costs.favours_pull(1 << 20, true));
    }

    #[test]
    fn a_change_is_noticed() {
        let costs = PullCosts::default();
        pulls(&costs, 1 << 20, PERIOD, [100, 150]);
        pulls(&costs, 1 << 20, 3 * PERIOD, [300, 150]);
        assert_eq!(pulls(&costs, 1 << 20, PERIOD, [300, 150]), TRIAL);
    }
}
