//! Two-hop routing, which keeps batches long in a job with many PEs.
//!
//! Every kind of traffic follows the routes of one [table]. Actors keep their order and hold credit hop
//! by hop, so they address their packets to a relay themselves. Messages and replies, and so the
//! operations on arrays, must outlive a relay. Their batches are [numbered and kept](relaying).

pub(super) mod relaying;
mod table;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub(crate) use table::RoutingTable;

use super::Engine;
use super::group::Group;
use super::limits::Limits;
use super::pe_set::PeSet;

/// In a smaller team, two hops save nothing.
const FEWEST_ROUTED: usize = 17;

/// How messages and the updates of actors, arrays and maps travel.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// `TwoHop` if the buffer budget is too small for a full batch to every PE, and else `Direct`.
    Auto,
    /// Straight to their PE.
    Direct,
    /// Through a PE of the sender's host or group.
    TwoHop,
}

impl Routing {
    fn applies(self, limits: &Limits, team_size: usize) -> bool {
        match self {
            Self::Auto => team_size >= FEWEST_ROUTED && limits.gains_by_routing(),
            choice => choice == Self::TwoHop,
        }
    }
}

pub(crate) struct Router {
    routing: Routing,
    /// Whether this PE routes the world's batches. It relays and receives them in any case.
    is_on: bool,
    /// Whether the job is so large that long batches are worth a wait at each hop.
    coalesces: bool,
    world_table: OnceLock<RoutingTable>,
    /// The sources of routed batches that this PE has not acknowledged.
    receipts_due: PeSet,
    /// The capacity of the copies that wait to be acknowledged.
    retained_bytes: AtomicUsize,
    has_relayed: AtomicBool,
}

impl Router {
    pub(super) fn new(routing: Routing, limits: &Limits, num_pes: usize) -> Self {
        Self {
            routing,
            is_on: routing.applies(limits, num_pes),
            coalesces: Routing::Auto.applies(limits, num_pes),
            world_table: OnceLock::new(),
            receipts_due: PeSet::new(num_pes),
            retained_bytes: AtomicUsize::new(0),
            has_relayed: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    pub(super) fn has_receipts_due(&self) -> bool {
        !self.receipts_due.is_empty()
    }

    /// Whether a receipt, and with it the latest credit totals, will soon leave for `pe`.
    pub(super) fn is_receipt_due(&self, pe: usize) -> bool {
        self.receipts_due.contains(pe)
    }

    /// Notes that another PE's traffic is in an outbox. It leaves when no more arrives, or on a tick.
    pub(crate) fn note_relayed(&self) {
        self.has_relayed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn take_relayed(&self) -> bool {
        self.has_relayed.load(Relaxed) && self.has_relayed.swap(false, Relaxed)
    }
}

/// This PE's routes within `team`, if that is routed.
pub(crate) fn table_for(engine: &Engine, team: &Group) -> Option<RoutingTable> {
    let is_routed = engine.router.routing.applies(&engine.limits, team.size());
    is_routed.then(|| RoutingTable::new(team.hosts(), team.my_rank))
}

/// The PE between this one and `target` on the world's routes, if there is one. It may have departed.
pub(super) fn relay_to(engine: &Engine, target: usize) -> Option<usize> {
    let hosts = engine.world.hosts_if_known().filter(|_| engine.router.is_on)?;
    let table = engine.router.world_table.get_or_init(|| RoutingTable::new(hosts, engine.my_pe));
    Some(table.first_hop_to(hosts, target)).filter(|&hop| hop != target && hop != engine.my_pe)
}

/// The relay to use for `target`, if there is one and both are alive.
fn living_relay_to(engine: &Engine, target: usize) -> Option<usize> {
    relay_to(engine, target)
        .filter(|&relay| engine.departure(relay).is_none() && engine.departure(target).is_none())
}

/// About the length of a row.
fn row_len(engine: &Engine) -> usize {
    engine.world.size().isqrt()
}

/// Whether this PE has batches for so many others that each relay would get several.
fn has_many_destinations(engine: &Engine) -> bool {
    let fewest = (engine.world.size() / 2).min(8 * row_len(engine));
    engine.router.coalesces && engine.unflushed.len() > fewest
}

/// Whether an outbox that has only so many deferrable routed batches or packets should wait for more, or for a
/// tick.
pub(super) fn should_coalesce(engine: &Engine, deferrable: u32) -> bool {
    engine.router.coalesces && 2 * (deferrable as usize) < row_len(engine)
}
