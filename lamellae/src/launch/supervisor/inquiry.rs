//! An announcement may be about a death that has yet to be reported to us. So it is held back, and
//! its PE with it, until every host has said which of its PEs are dying.

use std::time::Instant;

use super::Supervisor;
use crate::bootstrap::protocol::Reply;
use crate::launch::GRACE;
use crate::launch::crew::Order;

pub(super) struct Inquiry {
    announcements: Vec<(usize, String)>,
    has_asked: bool,
    /// When to go on without the hosts that have not answered.
    pub(super) deadline: Instant,
}

impl Supervisor<'_> {
    pub(super) fn hold_announcement(&mut self, pe: usize, reason: String) {
        let deadline = Instant::now() + GRACE;
        let fresh = Inquiry { announcements: Vec::new(), has_asked: false, deadline };
        self.inquiry.get_or_insert(fresh).announcements.push((pe, reason));
    }

    /// Takes the inquiry, if there is one, as far as it will go.
    pub(super) fn inquire(&mut self, now: Instant) {
        let Some(inquiry) = &mut self.inquiry else { return };
        let (has_asked, deadline) =
            (std::mem::replace(&mut inquiry.has_asked, true), inquiry.deadline);
        if !has_asked && !self.verdict.has_failed() {
            self.order(&Order::FindDying);
        }
        if self.outposts.have_answered() || deadline <= now || self.verdict.has_failed() {
            self.close_inquiry();
        }
    }

    pub(super) fn close_inquiry(&mut self) {
        for (pe, reason) in self.inquiry.take().into_iter().flat_map(|held| held.announcements) {
            self.verdict.announced(pe, reason);
            self.reply(vec![pe], &Reply::Noted);
        }
    }
}
