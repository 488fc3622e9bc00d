//! The tagged transfers' place in the engine.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use lamellae::Lease;

use super::matching::{self, MatchQueues};
use super::{Envelope, message};
use crate::base::sparse_table::SparseTable;
use crate::engine::frame::Kind;
use crate::engine::group::Group;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};
use crate::engine::{Engine, credit};

const SERVICE: ServiceId = 3;

/// An envelope and all its data.
pub(super) const WHOLE: Kind = Kind::new(SERVICE, 0);
/// An envelope, a stream's key and its first chunk. `count` is the bytes of all its chunks.
pub(super) const FIRST_CHUNK: Kind = Kind::new(SERVICE, 2);
/// A stream's key and its next chunk.
pub(super) const NEXT_CHUNK: Kind = Kind::new(SERVICE, 3);
/// An envelope, a send request's key and its ready-to-send.
pub(super) const READY_TO_SEND: Kind = Kind::new(SERVICE, 4);
/// A later step of a transfer. `count` is the step.
pub(super) const RENDEZVOUS_STEP: Kind = Kind::new(SERVICE, 1);

/// Counts what is sent and what arrives, by world rank. An eager message counts as its cost, which its
/// sender's credit account has already, and any other frame as 1. Only the world's last `quiesce` waits for them.
pub(crate) struct P2pService {
    sent: SparseTable<AtomicU64>,
    arrived: SparseTable<AtomicU64>,
    /// Numbers this PE's streams of chunks.
    pub(super) streams: AtomicU64,
    /// This PE's sends that wait to be fetched.
    pub(super) open_sends: AtomicU64,
}

impl P2pService {
    pub(crate) fn new(num_pes: usize) -> Self {
        let zeros = || SparseTable::new(num_pes);
        Self { sent: zeros(), arrived: zeros(), streams: 0.into(), open_sends: 0.into() }
    }

    #[inline]
    pub(crate) fn of(engine: &Engine) -> &Self {
        engine.services.get()
    }

    #[inline]
    pub(super) fn count_sent(&self, pe: usize) {
        self.sent[pe].fetch_add(1, SeqCst);
    }

    #[inline(always)]
    fn accept(&self, engine: &Engine, frame: &Frame<'_>, staged: Option<Lease>) {
        let len = frame.body.len() + staged.as_deref().map_or(0, <[u8]>::len);
        let weight = match frame.header.tag.kind() {
            WHOLE => message::cost(len - size_of::<Envelope>()),
            FIRST_CHUNK => message::cost(len - size_of::<(Envelope, u64)>()),
            NEXT_CHUNK => (len - size_of::<u64>()) as u64,
            _ => 1,
        };
        matching::accept(engine, frame, staged);
        let arrived = &self.arrived[frame.source];
        if frame.source == engine.my_pe {
            arrived.fetch_add(weight, SeqCst);
        } else {
            // Frames from another PE are delivered by one thread at a time.
            arrived.store(arrived.load(Relaxed).wrapping_add(weight), Release);
        }
    }

    pub(crate) fn sent_to(&self, engine: &Engine, members: &Group) -> u64 {
        let frames = members.total(&self.sent, |sent| sent.load(SeqCst));
        frames.wrapping_add(credit::eager_total(engine, members))
    }

    pub(crate) fn arrived_from(&self, members: &Group) -> u64 {
        members.total(&self.arrived, |arrived| arrived.load(SeqCst))
    }
}

impl ServiceState for P2pService {
    const SERVICE: ServiceId = SERVICE;
}

impl ServiceState for MatchQueues {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for P2pService {
    fn on_frame(&self, engine: &Engine, frame: Frame<'_>) {
        self.accept(engine, &frame, None);
    }

    fn on_staged_frame(&self, engine: &Engine, frame: Frame<'_>, data: Lease) {
        self.accept(engine, &frame, Some(data));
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
