//! What the network transports share: addresses, the handshake, and news of departures.

pub(crate) mod acceptor;
pub(crate) mod connector;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handshake;
pub(crate) mod interface;
pub(crate) mod manager;
mod notifier;
mod peer_down;
pub(crate) mod socket;

pub(crate) use handshake::JobKey;
pub(crate) use manager::{ConnectionManager, MembershipEvent};
pub(crate) use notifier::Notifier;
pub(crate) use peer_down::{Exit, PeerDown};

use crate::memory::{Exposed, Pages};
use crate::{Lamellae, Result};

/// A transport that can carry the traffic between hosts beside shared memory within them.
pub(crate) trait Network: Lamellae {
    /// Exposes memory that is already mapped.
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>>;
}
