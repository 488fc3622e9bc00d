//! What a PE has sent, and where its time has gone. See [`World::stats`](crate::World::stats).

mod summary;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One PE's figures since it joined. `Display` gives them as tables.
///
/// Traffic is what goes in batches: messages, replies, actors' updates, and accesses to memory that
/// the transport cannot make directly. Collectives and tagged transfers count only by their time.
#[non_exhaustive]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    /// The world rank of the PE.
    pub pe: usize,
    /// All that it has sent, to itself too.
    pub sent: Traffic,
    /// By world rank. Updates that take two hops count towards each hop.
    pub by_destination: BTreeMap<usize, Traffic>,
    /// By the type of the message or actor. The runtime's own kinds are in brackets, such as
    /// `(replies)`. One batch can carry several types.
    pub by_type: BTreeMap<String, Traffic>,
    /// `None` unless `LAMELLAR_STATS` or `LAMELLAR_TRACE` is set, since reading the clock takes time.
    pub times: Option<Times>,
}

/// An amount that was sent.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Messages, replies or updates.
    pub messages: u64,
    /// The batches that carried them.
    pub batches: u64,
    /// Their encoded size.
    pub bytes: u64,
    /// What those batches could have held.
    pub(crate) capacity: u64,
}

/// Where the time has gone. A thread that waits runs handlers meanwhile, so these overlap.
#[non_exhaustive]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    /// Since the PE joined.
    pub elapsed: Duration,
    /// In handlers and actors, added up over threads.
    pub handlers: Duration,
    /// The same by type.
    pub handlers_by_type: BTreeMap<String, Duration>,
    /// While any send waited for its receiver to catch up.
    pub waiting_for_room: Duration,
    /// While any collective call was open.
    pub collectives: Duration,
    /// While any call waited for something else, such as a reply.
    pub other_waits: Duration,
}

impl Stats {
    /// The totals of several PEs and the imbalance among them, as `LAMELLAR_STATS` prints it.
    pub fn summary(pes: &[Self]) -> impl fmt::Display {
        summary::Summary(pes)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::summary(std::slice::from_ref(self)).fmt(f)
    }
}

impl Traffic {
    /// How full the batches were on average, from 0 to 1. It is low if the sender often waits.
    pub fn fill(&self) -> f64 {
        (self.bytes as f64 / self.capacity.max(1) as f64).min(1.0)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.batches += other.batches;
        self.bytes += other.bytes;
        self.capacity += other.capacity;
    }
}
