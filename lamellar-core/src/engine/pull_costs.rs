//! Whether a PE does better to pull a long slice or vector, or to have it sent in chunks.
//!
//! That depends on the processor, the kernel, the pages and whether the slice has just been written, by up to
//! twice either way. So each PE times both for each [`Class`], in trials at the start and now and then. PEs that
//! make the same calls have their trials together, which matters: chunks are slow while their sender pulls.

use std::time::Duration;

use crate::base::lock::Lock;

/// Of each `PERIOD` fetches of a size, the first `TRIAL` pull, and the next `TRIAL` take chunks.
const PERIOD: u32 = 512;
const TRIAL: u32 = 4;
/// The first trials meet cold pages, so they are soon repeated.
const FIRST_PERIOD: u32 = 4 * TRIAL;

/// How much a best time grows with each later time that does not match it.
const FORGETTING: f32 = 1.05;

/// By `Class::index`.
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

    fn favours_pull(self) -> bool {
        self.trial().unwrap_or(self.pulled <= self.chunked)
    }
}

/// Fetches are timed together if they agree in these, and in the logarithm of `len`.
#[derive(Clone, Copy)]
pub(crate) struct Class {
    pub(crate) len: usize,
    pub(crate) is_folded: bool,
    /// Whether either PE has other slices to copy meanwhile.
    pub(crate) is_exchange: bool,
}

impl Class {
    fn index(self) -> usize {
        let flags = 2 * usize::from(self.is_folded) + usize::from(self.is_exchange);
        4 * self.len.max(1).ilog2() as usize + flags
    }
}

pub(super) struct Choice {
    pub(super) is_pull: bool,
    /// Whether this way is being tried, and so its time must be given to `note`.
    pub(super) is_trial: bool,
}

impl PullCosts {
    pub(crate) fn favours_pull(&self, class: Class) -> bool {
        self.0.lock().get(class.index()).unwrap_or(&Costs::UNKNOWN).favours_pull()
    }

    /// Notes a fetch that could have gone either way.
    pub(crate) fn record(&self, class: Class, was_pulled: bool, time: Duration) {
        let choice = self.choose(class);
        if choice.is_trial && choice.is_pull == was_pulled {
            self.note(class, was_pulled, time);
        }
    }

    /// Counts a fetch as it starts, for a caller that may start others before it knows the time.
    pub(super) fn choose(&self, class: Class) -> Choice {
        self.update(class, |costs| {
            let choice =
                Choice { is_pull: costs.favours_pull(), is_trial: costs.trial().is_some() };
            costs.fetches = costs.fetches.wrapping_add(1);
            choice
        })
    }

    pub(super) fn note(&self, class: Class, was_pulled: bool, time: Duration) {
        self.update(class, |costs| {
            let best = if was_pulled { &mut costs.pulled } else { &mut costs.chunked };
            *best = (*best * FORGETTING).min(time.as_nanos() as f32 / class.len as f32);
        });
    }

    fn update<T>(&self, class: Class, change: impl FnOnce(&mut Costs) -> T) -> T {
        let (mut classes, index) = (self.0.lock(), class.index());
        if classes.len() <= index {
            classes.resize(index + 1, Costs::UNKNOWN);
        }
        change(&mut classes[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_way(len: usize) -> Class {
        Class { len, is_folded: false, is_exchange: false }
    }

    /// How many of `count` fetches of `len` bytes are pulled, if the two ways take these microseconds.
    fn pulls(costs: &PullCosts, len: usize, count: u32, [pulled, chunked]: [u64; 2]) -> u32 {
        let fetch = |_| {
            let is_pulled = costs.favours_pull(one_way(len));
            costs.record(
                one_way(len),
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
        let timed = one_way(1 << 20);
        assert!(!costs.favours_pull(timed));
        assert!(costs.favours_pull(Class { is_folded: true, ..timed }));
        assert!(costs.favours_pull(Class { is_exchange: true, ..timed }));
    }

    #[test]
    fn a_change_is_noticed() {
        let costs = PullCosts::default();
        pulls(&costs, 1 << 20, PERIOD, [100, 150]);
        pulls(&costs, 1 << 20, 3 * PERIOD, [300, 150]);
        assert_eq!(pulls(&costs, 1 << 20, PERIOD, [300, 150]), TRIAL);
    }
}
