//! The recovery service and its frame kinds.

use lamellae::Departure;

use super::membership::{self, Agreements};
use crate::Error;
use crate::base::codec;
use crate::collective::call_table;
use crate::engine::frame::{Header, Kind};
use crate::engine::objects::WORLD;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};
use crate::engine::{Engine, departure, link};

const SERVICE: ServiceId = 6;

/// A step of a membership agreement.
pub(super) const MEMBERSHIP: Kind = Kind::new(SERVICE, 0);
/// The error with which the sender's `main` has failed.
pub(crate) const MAIN_FAILED: Kind = Kind::new(SERVICE, 1);

#[derive(Default)]
pub(crate) struct RecoveryService {
    pub(super) agreements: Agreements,
}

impl ServiceState for RecoveryService {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for RecoveryService {
    fn on_frame(&self, engine: &Engine, Frame { source, header, body, .. }: Frame<'_>) {
        match header.tag.kind() {
            MAIN_FAILED => departure::note_failed_main(engine, source, codec::decode_own(body)),
            _ => membership::accept_step(engine, source, body),
        }
    }

    fn on_peer_left(&self, engine: &Engine, how: &Departure) {
        membership::review(engine, *how != Departure::Goodbye);
    }

    fn on_close(&self, _: &Engine) {
        self.agreements.discard();
    }
}

/// Fails whatever waits for this PE's program, on every PE. Handlers go on running.
pub(crate) fn announce_failed_main(engine: &Engine, error: &Error) {
    for team in engine.objects.groups() {
        // An earlier failure is the likely cause of this one, and is the one to pass on.
        team.note_failed_member(error);
        call_table::fail_all_calls(&team, engine, team.failed_member().unwrap_or(error));
    }
    for pe in engine.world.pes().filter(|&pe| pe != engine.my_pe) {
        link::transmit_value(engine, pe, Header::alone(MAIN_FAILED, WORLD, 0), error);
    }
}
