//! What happens when a PE leaves, this one included.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::Engine;
use crate::{Error, ErrorKind};

/// How long collectives in flight may go on after a member fails. One that the member had already
/// completed should succeed everywhere, and usually needs only a moment to do so.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) enum Grace {
    #[default]
    None,
    /// A peer has failed since the last tick.
    Starting,
    Until(Instant),
}

impl Engine {
    /// Why `pe` can no longer be reached, if so.
    #[inline]
    pub(crate) fn departure(&self, pe: usize) -> Option<&Error> {
        self.peers[pe].departure.get()
    }

    #[cold]
    pub(super) fn accept_departure(&self, pe: usize, how: &Departure) {
        let what = match how {
            Departure::Goodbye => "has shut down",
            Departure::Failed(reason) => reason,
        };
        let error = Error::on_pe(ErrorKind::PeerFailed, pe, format!("PE {pe} {what}"));
        if matches!(how, Departure::Failed(_)) {
            self.world.mailbox.note_failed_member(&error);
            if let grace @ Grace::None = &mut *self.grace.lock() {
                *grace = Grace::Starting;
            }
            self.driver.tick_soon();
        }
        self.cut_off(pe, error);
        self.wake_waiters();
    }

    fn cut_off(&self, pe: usize, error: Error) {
        self.peers[pe].departure.get_or_init(|| error);
        self.wake_requests(pe);
    }

    fn wake_waiters(&self) {
        self.review_flow();
        self.world.mailbox.wake_all();
    }

    pub(super) fn tick_grace(&self, now: Instant) {
        let mut grace = self.grace.lock();
        match *grace {
            Grace::Starting => *grace = Grace::Until(now + GRACE),
            Grace::Until(end) if now >= end => {
                *grace = Grace::None;
                drop(grace);
                self.world.mailbox.fail_open_calls();
            }
            _ => {}
        }
    }

    /// Leaves the job. Whatever is pending here fails, and queued work is dropped.
    pub(crate) fn close(&self, how: &Departure) {
        if self.closed.swap(true, SeqCst) {
            return;
        }
        self.flush();
        self.retry_backlogs();
        self.transport.close(how);
        let error = self.closed_error();
        self.world.mailbox.note_failed_member(&error);
        self.world.mailbox.fail_open_calls();
        (0..self.peers.len()).for_each(|pe| self.cut_off(pe, error.clone()));
        self.wake_waiters();
        self.discard_work();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn closed_error(&self) -> Error {
        let message = format!("PE {} has shut down, or dropped its `World`", self.my_pe);
        Error::on_pe(ErrorKind::PeerFailed, self.my_pe, message)
    }
}
