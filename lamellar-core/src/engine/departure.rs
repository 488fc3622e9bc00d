//! What happens when a PE leaves, this one included, and where failures go that nobody awaits.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::Engine;
use crate::objects::WORLD;
use crate::team::TeamState;
use crate::{Error, ErrorKind};

/// How long collectives in flight may go on after a member fails. One that the member had already
/// completed should succeed everywhere, and usually needs only a moment to do so.
const GRACE: Duration = Duration::from_millis(250);

type Action = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub(super) struct Troubles {
    /// In the order in which they failed.
    failed_pes: Vec<(usize, Error)>,
    /// Those of them that may still be running.
    unreachable: Vec<usize>,
    /// For each team, the first failure that had nobody to go to.
    unobserved: Vec<(u64, Error)>,
    /// Each is due at its time, which the next tick sets.
    after_grace: Vec<(Option<Instant>, Action)>,
}

impl Engine {
    /// Why `pe` can no longer be reached, if so.
    #[inline]
    pub(crate) fn departure(&self, pe: usize) -> Option<&Error> {
        self.peers[pe].departure.get()
    }

    #[cold]
    pub(super) fn accept_departure(&self, pe: usize, how: &Departure) {
        let error: Error = how.as_error(pe).into();
        let has_failed = *how != Departure::Goodbye;
        if matches!(how, Departure::Unreachable(_)) {
            self.troubles.lock().unreachable.push(pe);
        }
        if has_failed {
            tracing::info!(target: "lamellar", pe = self.my_pe, "{error}");
            self.note_failed_pe(pe, &error);
            self.after_grace(Self::fail_open_calls);
        }
        self.cut_off(pe, error);
        if has_failed {
            self.objects.mourn(pe);
            self.review_censuses();
        }
        self.review_roll_calls(has_failed);
        self.wake_waiters();
    }

    /// The PEs that are known to have failed, in order, each with its error.
    pub(crate) fn failed_pes(&self) -> Vec<(usize, Error)> {
        self.troubles.lock().failed_pes.clone()
    }

    /// The PEs that have departed but may still be running, as on the far side of a network split.
    pub(crate) fn unreachable_pes(&self) -> Vec<usize> {
        self.troubles.lock().unreachable.clone()
    }

    fn note_failed_pe(&self, pe: usize, error: &Error) {
        self.heap.retire_slabs();
        self.troubles.lock().failed_pes.push((pe, error.clone()));
        self.objects.teams().iter().for_each(|team| self.tell_of_failed_members(team));
    }

    /// A new team calls this once it is in the table, so that it misses no failure.
    pub(crate) fn tell_of_failed_members(&self, team: &TeamState) {
        let first = self
            .troubles
            .lock()
            .failed_pes
            .iter()
            .find(|(pe, _)| team.find_rank(*pe).is_some())
            .cloned();
        first.into_iter().for_each(|(_, error)| team.mailbox.note_failed_member(&error));
    }

    fn fail_open_calls(&self) {
        self.objects.teams().iter().for_each(|team| team.mailbox.fail_open_calls());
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
        self.troubles.lock().after_grace.push((None, Box::new(action)));
        std::sync::atomic::fence(SeqCst);
        self.driver.tick_soon();
    }

    pub(super) fn is_in_grace(&self) -> bool {
        !self.troubles.lock().after_grace.is_empty()
    }

    pub(super) fn tick_grace(&self, now: Instant) {
        let is_due = |(time, _): &mut (Option<Instant>, _)| *time.get_or_insert(now + GRACE) <= now;
        let due: Vec<_> = self.troubles.lock().after_grace.extract_if(.., is_due).collect();
        due.into_iter().for_each(|(_, action)| action(self));
    }

    /// Fails the next `quiesce` of `team` or of the world, whichever comes first.
    #[cold]
    pub(crate) fn note_failure(&self, team: &TeamState, error: Error) {
        let unobserved = &mut self.troubles.lock().unobserved;
        if unobserved.iter().all(|(id, _)| *id != team.id) {
            unobserved.push((team.id, error));
        }
    }

    /// As `note_failure`, for a message from `source`. One that outlived its sender may have lost
    /// its handles, and then it is only dropped.
    #[cold]
    pub(crate) fn note_failed_message(&self, team: &TeamState, source: usize, error: Error) {
        if error.kind() != ErrorKind::Codec || self.departure(source).is_none() {
            self.note_failure(team, error);
        }
    }

    pub(crate) fn take_failure(&self, team: &TeamState) -> Option<Error> {
        let is_covered = |(id, _): &mut (u64, _)| team.id == WORLD || team.id == *id;
        let unobserved = &mut self.troubles.lock().unobserved;
        unobserved.extract_if(.., is_covered).map(|(_, error)| error).reduce(|first, _| first)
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
        self.note_failed_pe(self.my_pe, &error);
        self.fail_open_calls();
        (0..self.peers.len()).for_each(|pe| self.cut_off(pe, error.clone()));
        self.wake_waiters();
        self.discard_held_back();
        self.spools.discard();
        self.relay.discard();
        self.roll_calls.discard();
        self.discard_work();
        self.objects.clear();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn closed_error(&self) -> Error {
        let message = format!("PE {} has shut down, or dropped its `World`", self.my_pe);
        Error::on_pe(ErrorKind::PeerFailed, self.my_pe, message)
    }
}
