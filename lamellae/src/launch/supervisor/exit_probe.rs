//! An announcement may be about a death that has yet to be reported to us. So it is held back, and
//! its PE with it, until every host has said which of its PEs are dying.

use std::time::Instant;

use super::Supervisor;
use crate::control::{GRACE, Reply};
use crate::launch::local_procs::HostCommand;

pub(super) struct ExitProbe {
    announcements: Vec<(usize, String)>,
    has_asked: bool,
    /// When to go on without the hosts that have not answered.
    pub(super) deadline: Instant,
}

impl Supervisor<'_> {
    pub(super) fn hold_announcement(&mut self, pe: usize, reason: String) {
        let deadline = Instant::now() + GRACE;
        let fresh = ExitProbe { announcements: Vec::new(), has_asked: false, deadline };
        self.probe.get_or_insert(fresh).announcements.push((pe, reason));
    }

    /// Takes the probe, if there is one, as far as it will go.
    pub(super) fn advance_probe(&mut self, now: Instant) {
        let Some(probe) = &mut self.probe else { return };
        let (has_asked, deadline) = (std::mem::replace(&mut probe.has_asked, true), probe.deadline);
        if !has_asked && !self.outcome.has_failed() {
            self.send_command(&HostCommand::FindDying);
        }
        if self.remotes.have_answered() || deadline <= now || self.outcome.has_failed() {
            self.finish_probe();
        }
    }

    pub(super) fn finish_probe(&mut self) {
        for (pe, reason) in self.probe.take().into_iter().flat_map(|held| held.announcements) {
            self.outcome.announced(pe, reason);
            self.reply(vec![pe], &Reply::Ack);
        }
    }
}
