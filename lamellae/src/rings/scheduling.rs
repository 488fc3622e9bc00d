//! Which core each PE of a host is on, for hosts where PEs take turns on their cores.
//!
//! All of this is advice: a stale word costs only time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::Layout;
use super::peer_header::PeerHeader;
use crate::sys::platform::{self, this_core};

// A PE's state is 0 until it first leaves its core, and then one of these.
const RUNNING: u32 = 1;
const YIELDED: u32 = 2;
const ASLEEP: u32 = 3;

/// The yields between two looks at the balance, at least and at most.
const FEWEST_YIELDS: u32 = 128;
const MOST_YIELDS: u32 = 1 << 16;

fn core_of(header: PeerHeader<'_>) -> Option<usize> {
    (header.core().load(Relaxed) as usize).checked_sub(1)
}

#[inline(always)]
fn off_core(header: PeerHeader<'_>, state: u32, pause: impl FnOnce()) {
    let publish = |state| {
        header.run_state().store(state, Relaxed);
        // A store of the same value would still take the line from its readers.
        let core = this_core();
        if core_of(header) != core {
            header.core().store(core.map_or(0, |core| core as u32 + 1), Relaxed);
        }
    };
    publish(state);
    pause();
    publish(RUNNING);
}

/// Runs `sleep`, and lets the other PEs see that `pe` needs no core meanwhile.
pub(super) fn while_asleep(layout: &Layout, pe: usize, sleep: impl FnOnce()) {
    off_core(layout.header(pe), ASLEEP, sleep);
}

pub(super) fn shares_core(layout: &Layout, pe: usize) -> Option<bool> {
    Some(core_of(layout.header(pe))? == this_core()?)
}

pub(super) fn is_running(layout: &Layout, pe: usize) -> bool {
    shares_core(layout, pe) == Some(false) && layout.header(pe).run_state().load(Relaxed) == RUNNING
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
    /// Inlined down to the system call, since a context switch makes the processor mispredict each return.
    #[inline(always)]
    pub(super) fn yield_now(&self, layout: &Layout, pe: usize) {
        let (yields, interval) =
            (self.yields.load(Relaxed), self.interval.load(Relaxed).max(FEWEST_YIELDS));
        self.yields.store(if yields < interval { yields + 1 } else { 0 }, Relaxed);
        off_core(layout.header(pe), YIELDED, || {
            if yields >= interval {
                let has_moved = move_to_emptier_core(layout, pe).is_some();
                self.interval.store(
                    if has_moved { MOST_YIELDS.min(4 * interval) } else { interval / 2 },
                    Relaxed,
                );
            }
            platform::yield_now();
        });
    }
}

/// Moves the calling thread if another core has at least two PEs fewer. Only the last PE of a core does
/// so, or else all would at once. The thread's affinity ends as it was.
#[cold]
fn move_to_emptier_core(layout: &Layout, my_pe: usize) -> Option<()> {
    let mut awake = Vec::new();
    for pe in 0..layout.num_pes() {
        if matches!(layout.header(pe).run_state().load(Relaxed), RUNNING | YIELDED) {
            awake.push((pe, core_of(layout.header(pe))));
        }
    }
    let pes_on =
        |wanted| awake.iter().filter(move |(_, core)| *core == Some(wanted)).map(|(pe, _)| *pe);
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
