//! The collectives' service: their frame kinds, and their handling of failures.

use std::sync::atomic::AtomicUsize;

use lamellae::Lease;

use super::arrival_probe::{self, ArrivalProbe};
use super::call_table::{self, CallTable};
use crate::engine::frame::Kind;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};
use crate::engine::{Engine, departure};

const SERVICE: ServiceId = 2;

/// One step of the barrier that opens a call. `count` is where its inline data belongs.
pub(super) const BARRIER_STEP: Kind = Kind::new(SERVICE, 0);
/// One step of an algorithm. `count` is the step, and the operand is 1 if the body has a trailer.
pub(super) const COLLECTIVE_MSG: Kind = Kind::new(SERVICE, 1);
/// An error that fails a team's calls. `count` is the number of the first failed call.
pub(super) const CALL_FAILED: Kind = Kind::new(SERVICE, 2);
/// A step in finding which members a stalled call waits for. `count` is the call's number.
pub(super) const ARRIVAL_PROBE: Kind = Kind::new(SERVICE, 3);

/// The step of a one-round barrier that carries a block for its receiver.
pub(super) const DIRECT_STEP: Kind = Kind::new(SERVICE, 4);

#[derive(Default)]
pub(crate) struct CollectiveService {
    /// The longest body that is staged whole between any two consecutive PEs. It is the same on all.
    pub(crate) common_staged_len: AtomicUsize,
}

impl ServiceState for CollectiveService {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for CollectiveService {
    fn on_frame(&self, engine: &Engine, Frame { source, header, body, group }: Frame<'_>) {
        // Nobody can wait in a call of a team that has ended.
        let Some(team) = group else { return };
        match header.tag.kind() {
            BARRIER_STEP => call_table::accept_barrier_step(team, engine, source, header, body),
            DIRECT_STEP => call_table::accept_direct_step(team, engine, source, body, None),
            COLLECTIVE_MSG => call_table::accept_message(team, engine, source, header, body, None),
            CALL_FAILED => call_table::accept_failure(team, header.count, body),
            _ => arrival_probe::accept_probe(team, engine, source, header, body),
        }
    }

    fn on_staged_frame(&self, engine: &Engine, frame: Frame<'_>, data: Lease) {
        let Frame { source, header, body, group: Some(team) } = frame else { return };
        match header.tag.kind() {
            DIRECT_STEP => call_table::accept_direct_step(team, engine, source, body, Some(data)),
            _ => call_table::accept_message(team, engine, source, header, body, Some(data)),
        }
    }

    fn on_peer_failed(&self, engine: &Engine) {
        departure::after_grace(engine, fail_open_calls);
    }

    fn wake_waiters(&self, engine: &Engine) {
        for team in engine.objects.groups() {
            CallTable::of(&team).wake_all();
        }
    }

    fn on_close(&self, engine: &Engine) {
        fail_open_calls(engine);
    }
}

/// Fails the calls in flight, in every team that has lost a member.
fn fail_open_calls(engine: &Engine) {
    for team in engine.objects.groups() {
        if let Some(error) = team.failed_member() {
            CallTable::of(&team).fail_open_calls(error);
        }
    }
}

/// What the collectives keep for one team.
#[derive(Default)]
pub(super) struct TeamCalls {
    pub(super) table: CallTable,
    pub(super) probe: ArrivalProbe,
}

impl ServiceState for TeamCalls {
    const SERVICE: ServiceId = SERVICE;
}
