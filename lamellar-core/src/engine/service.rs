//! The interface between the engine and the services built on it.

use std::any::Any;
use std::sync::Arc;

use lamellae::{Departure, Lease};

use super::Engine;
use super::frame::Header;
use super::group::Group;
use super::run_queue::{QueuedFrame, Scratch};

/// A service's number, in frame headers and in the engine's list. The engine's own frames have 0.
pub(crate) type ServiceId = u8;

/// The number of service ids, including the engine's.
pub(super) const SERVICE_IDS: usize = 8;

/// An incoming frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// A world rank.
    pub(crate) source: usize,
    pub(crate) header: Header,
    /// Borrowed from the transport.
    pub(crate) body: &'a [u8],
    /// The group that the header names, or `None` if it has been destroyed on this PE.
    pub(crate) group: Option<&'a Arc<Group>>,
}

/// A protocol on top of the engine, with its state for one PE.
///
/// No method may block, and only `run_frame` may run user code. Events are delivered to the services
/// in order of id.
pub(crate) trait Service: Any + Send + Sync {
    /// Handles a frame that is not [`QUEUED`](super::frame::QUEUED), as soon as it arrives.
    fn on_frame(&self, _engine: &Engine, _frame: Frame<'_>) {
        unreachable!("this service sends only queued frames");
    }

    /// As `on_frame`, for a frame from [`transmit_data`](super::link::transmit_data) whose data the
    /// transport has staged. The frame's body is then only the head.
    fn on_staged_frame(&self, _engine: &Engine, _frame: Frame<'_>, _data: Lease) {
        unreachable!("this service sends no data to be staged");
    }

    /// Runs a [`QUEUED`](super::frame::QUEUED) frame, on a thread that has a worker permit. The
    /// permit keeps `scratch` for the next frame with the same operand.
    fn run_frame(&self, _frame: QueuedFrame<'_>, _scratch: &mut Scratch) {
        unreachable!("this service sends no queued frames");
    }

    /// A peer has failed. Its last frame has been delivered, but sends to it do not fail yet.
    fn on_peer_failed(&self, _engine: &Engine) {}

    /// A peer has shut down or failed, and sends to it now fail.
    fn on_peer_left(&self, _engine: &Engine, _how: &Departure) {}

    /// Wakes every future that waits for another PE. Called when a PE leaves or its `main` fails.
    fn wake_waiters(&self, _engine: &Engine) {}

    /// The last handle to `group`, on any member, has been dropped.
    fn on_group_ended(&self, _engine: &Engine, _group: &Group) {}

    /// This PE has left the job. Fails all waiters, and drops whatever keeps the engine alive.
    fn on_close(&self, _engine: &Engine) {}
}

/// Ties a type to a service id: the service itself, or the state that it keeps in each [`Group`].
pub(crate) trait ServiceState: Any + Send + Sync {
    const SERVICE: ServiceId;
}

/// The services of one engine, by number.
#[derive(Default)]
pub(crate) struct Services([Option<Box<dyn Service>>; SERVICE_IDS]);

impl Services {
    pub(crate) fn with<S: Service + ServiceState>(mut self, service: S) -> Self {
        let earlier = self.0[usize::from(S::SERVICE)].replace(Box::new(service));
        assert!(S::SERVICE != 0 && earlier.is_none(), "service {} is taken", S::SERVICE);
        self
    }

    #[inline]
    pub(crate) fn get<S: Service + ServiceState>(&self) -> &S {
        let service: &dyn Any = self.by_id(S::SERVICE);
        service.downcast_ref().expect("each service has a number of its own")
    }

    #[inline]
    pub(super) fn by_id(&self, id: ServiceId) -> &dyn Service {
        self.0[usize::from(id)].as_deref().expect("every PE has the same services")
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Service> {
        self.0.iter().flatten().map(|service| &**service)
    }
}
