//! What the network transports share: addresses, the handshake, and news of departures.

mod bell;
pub(crate) mod call;
pub(crate) mod door;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handshake;
pub(crate) mod interface;
mod notice;
pub(crate) mod socket;
pub(crate) mod switchboard;

pub(crate) use bell::Bell;
pub(crate) use handshake::JobKey;
pub(crate) use notice::{Exit, Notice};
pub(crate) use switchboard::{News, Switchboard};

use crate::memory::{Exposed, Pages};
use crate::{Lamellae, Result};

/// A transport that can carry the traffic between hosts beside shared memory within them.
pub(crate) trait Network: Lamellae {
    /// Exposes memory that is already mapped.
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>>;
}
