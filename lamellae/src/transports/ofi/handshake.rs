//! Holds back the operations for a peer until a frame has come from it. It does no I/O.
//!
//! The provider `tcp` reuses the record of a closed connection with the old peer's process id in it.
//! If two PEs then connect to each other at once, it may take the second request for a restarted
//! peer's, close the good connection, and lose what was sent. That can happen only before a frame
//! has arrived, so until then a PE sends only hellos, which it repeats.

use std::time::{Duration, Instant};

const HELLO_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Handshake {
    /// No frame has come yet. The next hello is due at this time.
    Pending(Instant),
    Complete,
}

impl Handshake {
    pub(super) fn new(is_needed: bool) -> Self {
        if is_needed { Self::Pending(Instant::now()) } else { Self::Complete }
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    pub(super) fn is_hello_due(&self) -> bool {
        matches!(self, Self::Pending(due) if *due <= Instant::now())
    }

    pub(super) fn note_hello(&mut self) {
        *self = Self::Pending(Instant::now() + HELLO_INTERVAL);
    }
}
