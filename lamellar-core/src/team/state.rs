//! What a PE knows about one of its teams.

use super::ledger::Ledger;
use crate::collective::Mailbox;

pub(crate) struct TeamState {
    /// The same on every member.
    pub(crate) id: u64,
    pub(crate) my_rank: usize,
    pub(crate) size: usize,
    pub(crate) ledger: Ledger,
    pub(crate) mailbox: Mailbox,
}

impl TeamState {
    pub(crate) fn world(my_pe: usize, num_pes: usize) -> Self {
        Self {
            id: 0,
            my_rank: my_pe,
            size: num_pes,
            ledger: Ledger::new(num_pes),
            mailbox: Mailbox::default(),
        }
    }

    /// The world rank of the member with `rank`.
    #[inline]
    pub(crate) fn pe_of(&self, rank: usize) -> usize {
        rank
    }

    /// The rank of the member with world rank `pe`.
    #[inline]
    pub(crate) fn rank_of(&self, pe: usize) -> usize {
        pe
    }

    /// Counts messages whose handlers have ended.
    #[inline]
    pub(crate) fn count_finished(&self, count: u32) {
        if self.ledger.count_finished(count) {
            self.mailbox.wake_all();
        }
    }
}
