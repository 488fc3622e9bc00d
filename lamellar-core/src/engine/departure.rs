//! What happens when a PE leaves, this one included.

mod unfinished;
mod unobserved;

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::Engine;
use super::frame::{Header, Kind, Tag};
use crate::objects::WORLD;
use crate::process::forked_error;
use crate::team::Group;
use crate::{Error, ErrorKind, codec};
use unobserved::Unobserved;

/// How long collectives in flight may go on after a member fails. One that the member had already
/// completed should succeed everywhere, and usually needs only a moment to do so.
const GRACE: Duration = Duration::from_millis(250);

/// In the tag of a `Broken` frame, says that it holds the failure of its sender's `main`.
pub(super) const MAIN_FAILED: u32 = 1;

type Action = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub(super) struct FailureLog {
    /// In the order in which they failed.
    failed_pes: Vec<(usize, Error)>,
    /// Those of them that may still be running.
    unreachable: Vec<usize>,
    /// The PEs whose `main` has failed, though their handlers may still run.
    failed_mains: Vec<(usize, Error)>,
    unobserved: Unobserved,
    /// Each is due at its time, which the next tick sets.
    after_grace: Vec<(Option<Instant>, Action)>,
}

impl Engine {
    /// Why `pe` can no longer be reached, if so.
    #[inline]
    pub(crate) fn departure(&self, pe: usize) -> Option<&Error> {
        if self.is_forked() { Some(forked_error()) } else { self.peers[pe].departure.get() }
    }

    /// Why the program on `pe` will make no more calls, if so.
    pub(crate) fn loss_of(&self, pe: usize) -> Option<Error> {
        self.departure(pe).cloned().or_else(|| {
            let mains = &self.failures.lock().failed_mains;
            mains.iter().find(|(failed, _)| *failed == pe).map(|(_, error)| error.clone())
        })
    }

    /// Fails whatever waits for this PE's program, on every PE. Handlers go on running.
    pub(crate) fn announce_failed_main(&self, error: &Error) {
        for team in self.objects.teams() {
            // An earlier failure is the likely cause of this one, and is the one to pass on.
            team.call_table.note_failed_member(error);
            team.break_all(self, &team.call_table.failed_member().unwrap_or_else(|| error.clone()));
        }
        let header = Header::new(Tag::new(Kind::Broken, MAIN_FAILED), WORLD, 0, usize::MAX);
        for pe in (0..self.peers.len()).filter(|&pe| pe != self.my_pe) {
            self.transmit_value(pe, header, error);
        }
    }

    #[cold]
    pub(super) fn accept_failed_main(&self, pe: usize, body: &[u8]) {
        let error = codec::decode_own(body);
        self.failures.lock().failed_mains.push((pe, error));
        self.wake_waiters();
    }

    #[cold]
    pub(super) fn accept_departure(&self, pe: usize, how: &Departure) {
        let error: Error = how.as_error(pe).into();
        let has_failed = *how != Departure::Goodbye;
        if matches!(how, Departure::Unreachable(_)) {
            self.failures.lock().unreachable.push(pe);
        }
        if has_failed {
            tracing::info!(target: "lamellar", pe = self.my_pe, "{error}");
            self.note_failed_pe(pe, &error);
            self.after_grace(Self::fail_open_calls);
        }
        self.cut_off(pe, error);
        if has_failed {
            self.objects.mark_failed(pe);
            self.answer_scan_requests();
        }
        self.review_agreements(has_failed);
        self.wake_waiters();
    }

    /// The PEs that are known to have failed, in order, each with its error.
    pub(crate) fn failed_pes(&self) -> Vec<(usize, Error)> {
        self.failures.lock().failed_pes.clone()
    }

    /// The PEs that have departed but may still be running, as on the far side of a network split.
    pub(crate) fn unreachable_pes(&self) -> Vec<usize> {
        self.failures.lock().unreachable.clone()
    }

    fn note_failed_pe(&self, pe: usize, error: &Error) {
        self.heap.retire_slabs();
        self.failures.lock().failed_pes.push((pe, error.clone()));
        self.objects.teams().iter().for_each(|team| self.tell_of_failed_members(team));
    }

    /// A new team calls this once it is in the table, so that it misses no failure.
    pub(crate) fn tell_of_failed_members(&self, team: &Group) {
        let first = self
            .failures
            .lock()
            .failed_pes
            .iter()
            .find(|(pe, _)| team.find_rank(*pe).is_some())
            .cloned();
        first.into_iter().for_each(|(_, error)| team.call_table.note_failed_member(&error));
    }

    fn fail_open_calls(&self) {
        self.objects.teams().iter().for_each(|team| team.call_table.fail_open_calls());
    }

    fn cut_off(&self, pe: usize, error: Error) {
        self.peers[pe].departure.get_or_init(|| error);
        self.try_flush(pe, false);
        self.wake_requests(pe);
    }

    fn wake_waiters(&self) {
        crate::actor::notice_departure(self);
        self.review_flow();
        self.objects.teams().iter().for_each(|team| team.wake_all());
    }

    /// Runs `action`, which holds no user code, in a little while.
    pub(crate) fn after_grace(&self, action: impl FnOnce(&Engine) + Send + 'static) {
        if self.is_forked() {
            return;
        }
        self.failures.lock().after_grace.push((None, Box::new(action)));
        std::sync::atomic::fence(SeqCst);
        self.driver.tick_soon();
    }

    pub(super) fn is_in_grace(&self) -> bool {
        !self.failures.lock().after_grace.is_empty()
    }

    pub(super) fn tick_grace(&self, now: Instant) {
        let is_due = |(time, _): &mut (Option<Instant>, _)| *time.get_or_insert(now + GRACE) <= now;
        let due: Vec<_> = self.failures.lock().after_grace.extract_if(.., is_due).collect();
        due.into_iter().for_each(|(_, action)| action(self));
    }

    /// Leaves the job. Whatever is pending here fails, and queued work is dropped.
    pub(crate) fn close(&self, how: &Departure) {
        if self.is_forked() || self.closed.swap(true, SeqCst) {
            return;
        }
        self.flush();
        self.retry_backlogs();
        self.transport.close(how);
        let error = self.closed_error();
        self.note_failed_pe(self.my_pe, &error);
        self.fail_open_calls();
        (0..self.peers.len()).for_each(|pe| self.cut_off(pe, error.clone()));
        self.wake_waiters();
        self.discard_held_back();
        self.buffer_sets.discard();
        self.relay.discard();
        self.agreements.discard();
        self.discard_work();
        self.objects.clear();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst) || self.is_forked()
    }

    pub(crate) fn closed_error(&self) -> Error {
        let message = format!("PE {} has shut down, or dropped its `World`", self.my_pe);
        Error::on_pe(ErrorKind::PeerFailed, self.my_pe, message)
    }
}
