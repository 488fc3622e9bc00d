//! The actors' place in the engine.

use std::sync::atomic::AtomicUsize;

use super::forwarder::Forwarder;
use super::group_state::ActorGroupState;
use super::{packet, pending_asks};
use crate::Team;
use crate::engine::Engine;
use crate::engine::frame::{KEEPS_GROUP, Kind, ONE_WAY};
use crate::engine::group::GroupRef;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};

const SERVICE: ServiceId = 4;

/// A series of packets. Each frame adds the credit class of its hop.
pub(super) const PACKETS: Kind = Kind::new(SERVICE, 0).with_flags(KEEPS_GROUP | ONE_WAY);

#[derive(Default)]
pub(crate) struct ActorService {
    pub(super) forwarder: Forwarder,
    /// The capacity of all senders' buffers.
    pub(super) buffered_bytes: AtomicUsize,
}

impl ActorService {
    pub(super) fn of(engine: &Engine) -> &Self {
        engine.services.get()
    }
}

impl ServiceState for ActorService {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for ActorService {
    fn on_frame(&self, engine: &Engine, Frame { source, header, body, .. }: Frame<'_>) {
        if let Some(team) = GroupRef::adopt(engine, header.object, source) {
            packet::accept_packets(&Team::new(team), source, header, body);
        }
    }

    fn wake_waiters(&self, engine: &Engine) {
        for group in engine.objects.parts::<ActorGroupState>() {
            pending_asks::wake_askers(&group);
        }
    }

    fn on_close(&self, _: &Engine) {
        self.forwarder.discard();
    }
}
