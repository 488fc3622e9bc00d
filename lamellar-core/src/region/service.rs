//! The regions' place in the engine.

use std::task::Waker;

use super::heap::Heap;
use super::remote;
use crate::base::lock::Lock;
use crate::base::wakers::WaitList;
use crate::engine::frame::Kind;
use crate::engine::service::{Frame, Service, ServiceId, ServiceState};
use crate::engine::{Engine, inbox};

const SERVICE: ServiceId = 5;

/// Puts, gets and atomics, each after a request number.
pub(super) const ACCESS: Kind = Kind::new(SERVICE, 0);
/// A region of the team has been written while its owner slept.
pub(super) const WAKE: Kind = Kind::new(SERVICE, 1);

#[derive(Default)]
pub(crate) struct RegionService {
    pub(super) heap: Heap,
}

impl ServiceState for RegionService {
    const SERVICE: ServiceId = SERVICE;
}

impl Service for RegionService {
    fn on_frame(&self, engine: &Engine, frame: Frame<'_>) {
        if frame.header.tag.kind() == ACCESS {
            remote::serve_accesses(engine, frame.source, frame.body);
            inbox::finish_requests(engine, frame);
        } else if let Some(team) = frame.group {
            team.slot::<Sleepers>().wake_all();
        }
    }

    fn on_peer_failed(&self, _: &Engine) {
        self.heap.retire_slabs();
    }

    fn wake_waiters(&self, engine: &Engine) {
        for team in engine.objects.groups() {
            team.slot::<Sleepers>().wake_all();
        }
    }

    fn on_close(&self, _: &Engine) {
        self.heap.retire_slabs();
    }
}

/// The calls of `wait_until` that sleep, in one team's regions.
#[derive(Default)]
pub(super) struct Sleepers(Lock<WaitList>);

impl Sleepers {
    pub(super) fn add(&self, waker: &Waker) {
        self.0.lock().add(waker);
    }

    fn wake_all(&self) {
        let _woken = self.0.lock().take();
    }
}

impl ServiceState for Sleepers {
    const SERVICE: ServiceId = SERVICE;
}
