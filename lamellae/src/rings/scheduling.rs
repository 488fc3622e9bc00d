//! Which core each PE of a host is on, for hosts where PEs take turns on their cores.
//!
//! All of this is advice: a stale word costs only time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::Layout;
use crate::contract::Scheduling;
use crate::sys::platform::{self, this_core};

// A PE's word is 0 until it first leaves its core. It is then the core's number above one of these.
const RUNNING: u32 = 1;
const YIELDED: u32 = 2;
const ASLEEP: u32 = 3;
const STATE_BITS: u32 = 2;

/// The yields between two looks at the balance, at least and at most.
const FEWEST_YIELDS: u32 = 128;
const MOST_YIELDS: u32 = 1 << 16;

fn split(word: u32) -> (usize, u32) {
    ((word >> STATE_BITS) as usize, word % (1 << STATE_BITS))
}

fn off_core(word: &AtomicU32, state: u32, pause: impl FnOnce()) {
    let publish = |state| {
        word.store(this_core().map_or(0, |core| (core as u32) << STATE_BITS | state), Relaxed)
    };
    publish(state);
    pause();
    publish(RUNNING);
}

/// Runs `sleep`, and lets the other PEs see that `pe` needs no core meanwhile.
pub(super) fn while_asleep(layout: &Layout, pe: usize, sleep: impl FnOnce()) {
    off_core(layout.header(pe).core(), ASLEEP, sleep);
}

pub(super) fn of(layout: &Layout, pe: usize) -> Scheduling {
    match split(layout.header(pe).core().load(Relaxed)) {
        (_, 0) => Scheduling::Unknown,
        (core, _) if Some(core) == this_core() => Scheduling::SharesCore,
        (_, RUNNING) => Scheduling::Running,
        _ => Scheduling::Waiting,
    }
}

/// Spreads PEs that keep yielding evenly over their cores. The kernel can take a second to do that, since
/// each has always just run, and the fullest core sets the pace of every collective.
#[derive(Default)]
pub(super) struct Balancer {
    yields: AtomicU32,
    /// This grows with each move, in case the kernel has a reason to undo them.
    interval: AtomicU32,
}

impl Balancer {
    pub(super) fn yield_now(&self, layout: &Layout, pe: usize) {
        let (yields, interval) =
            (self.yields.load(Relaxed), self.interval.load(Relaxed).max(FEWEST_YIELDS));
        self.yields.store(if yields < interval { yields + 1 } else { 0 }, Relaxed);
        off_core(layout.header(pe).core(), YIELDED, || {
            if yields >= interval {
                let has_moved = move_to_emptier_core(layout, pe).is_some();
                self.interval.store(
                    if has_moved { MOST_YIELDS.min(4 * interval) } else { interval / 2 },
                    Relaxed,
                );
            }
            std::thread::yield_now();
        });
    }
}

/// Moves the calling thread if another core has at least two PEs fewer. Only the last PE of a core does
/// so, or else all would at once. The thread's affinity ends as it was.
#[cold]
fn move_to_emptier_core(layout: &Layout, my_pe: usize) -> Option<()> {
    let words = (0..layout.num_pes()).map(|pe| (pe, split(layout.header(pe).core().load(Relaxed))));
    let awake = Vec::from_iter(words.filter(|(_, (_, state))| matches!(*state, RUNNING | YIELDED)));
    let pes_on =
        |wanted| awake.iter().filter(move |(_, (core, _))| *core == wanted).map(|(pe, _)| *pe);
    let (mine, here) = (this_core()?, |core| pes_on(core).count());
    if here(mine) < 2 || pes_on(mine).next_back() != Some(my_pe) {
        return None;
    }
    let emptiest = platform::allowed_cores().into_iter().min_by_key(|&core| here(core))?;
    if here(emptiest) + 2 > here(mine) {
        return None;
    }
    platform::move_to_core(emptiest)
}
