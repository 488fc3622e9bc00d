//! The active message service and its frame kinds.

use super::dispatch;
use super::registry::{self, HandlerVTable};
use crate::base::lock::Lock;
use crate::engine::frame::{CreditClass, KEEPS_GROUP, Kind, ONE_WAY, QUEUED, THROTTLED};
use crate::engine::run_queue::{QueuedFrame, Scratch};
use crate::engine::service::{Service, ServiceId, ServiceState};

const SERVICE: ServiceId = 1;

/// Messages from `send` in ordinary code. The operand of each kind is the handler's number.
pub(super) const SEND: Kind = Kind::new(SERVICE, 0)
    .with_class(CreditClass::Credited)
    .with_flags(QUEUED | KEEPS_GROUP | ONE_WAY | THROTTLED);
/// Messages from `send` in a handler, which never waits for credit.
pub(super) const FORWARD: Kind = Kind::new(SERVICE, 1).with_flags(QUEUED | KEEPS_GROUP | ONE_WAY);
/// Messages from `spawn`, each after a request number.
pub(super) const REQUEST: Kind = Kind::new(SERVICE, 2).with_flags(QUEUED | KEEPS_GROUP);

pub(crate) struct AmService(());

impl AmService {
    pub(crate) fn new() -> Self {
        // Assign the handler ids before any message is sent.
        registry::handlers();
        Self(())
    }
}

impl ServiceState for AmService {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for AmService {
    fn run_frame(&self, frame: QueuedFrame<'_>, scratch: &mut Scratch) {
        dispatch::run_frame(frame, scratch);
    }
}

/// The handlers that `register` has added to one team, in the order of the calls.
#[derive(Default)]
pub(super) struct TeamHandlers(pub(super) Lock<Vec<&'static HandlerVTable>>);

impl ServiceState for TeamHandlers {
    const SERVICE: ServiceId = SERVICE;
}
