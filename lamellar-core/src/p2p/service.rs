//! The tagged transfers' place in the engine.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::matching::{self, MatchQueues};
use crate::engine::Engine;
use crate::engine::frame::Kind;
use crate::engine::group::Group;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};

const SERVICE: ServiceId = 3;

/// The start of a transfer. `count` is 1 if it has a ready-to-send in place of the data.
pub(super) const TAGGED_MSG: Kind = Kind::new(SERVICE, 0);
/// A later step of a transfer. `count` is the step.
pub(super) const RENDEZVOUS_STEP: Kind = Kind::new(SERVICE, 1);

/// Counts frames by world rank. Only the world's last `quiesce` waits for them.
pub(crate) struct P2pService {
    sent: Box<[AtomicU64]>,
    arrived: Box<[AtomicU64]>,
}

impl P2pService {
    pub(crate) fn new(num_pes: usize) -> Self {
        let zeros = || (0..num_pes).map(|_| AtomicU64::new(0)).collect();
        Self { sent: zeros(), arrived: zeros() }
    }

    pub(crate) fn of(engine: &Engine) -> &Self {
        engine.services.get()
    }

    pub(super) fn count_sent(&self, pe: usize) {
        self.sent[pe].fetch_add(1, SeqCst);
    }

    pub(crate) fn sent_to(&self, pes: impl Iterator<Item = usize>) -> u64 {
        total(&self.sent, pes)
    }

    pub(crate) fn arrived_from(&self, pes: impl Iterator<Item = usize>) -> u64 {
        total(&self.arrived, pes)
    }
}

fn total(counts: &[AtomicU64], pes: impl Iterator<Item = usize>) -> u64 {
    pes.map(|pe| counts[pe].load(SeqCst)).fold(0, u64::wrapping_add)
}

impl ServiceState for P2pService {
    const SERVICE: ServiceId = SERVICE;
}

impl ServiceState for MatchQueues {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for P2pService {
    fn on_frame(&self, engine: &Engine, Frame { source, header, body, group }: Frame<'_>) {
        if header.tag.kind() == TAGGED_MSG {
            matching::accept_message(engine, group.map(|team| &**team), source, header, body);
        } else if let Some(team) = group {
            MatchQueues::of(team).accept_step(engine, source, header.count, body);
        }
        self.arrived[source].fetch_add(1, SeqCst);
    }

    fn wake_waiters(&self, engine: &Engine) {
        for team in engine.objects.groups() {
            MatchQueues::of(&team).wake_all();
        }
    }

    fn on_group_ended(&self, engine: &Engine, team: &Group) {
        matching::discard_unreceived(team, engine);
    }
}
