//! What would be lost if this PE left now.

use std::sync::atomic::Ordering::SeqCst;

use crate::engine::Engine;
use crate::failures::both;
use crate::stall::list_pes;
use crate::{Error, ErrorKind};

impl Engine {
    pub(crate) fn count_p2p_sent(&self, pe: usize) {
        self.peers[pe].account.p2p_sent.fetch_add(1, SeqCst);
    }

    pub(in crate::engine) fn count_p2p_arrived(&self, source: usize) {
        self.peers[source].account.p2p_arrived.fetch_add(1, SeqCst);
    }

    /// The frames of tagged transfers that have gone to `pes`.
    pub(crate) fn p2p_sent(&self, pes: impl Iterator<Item = usize>) -> u64 {
        pes.map(|pe| self.peers[pe].account.p2p_sent.load(SeqCst)).fold(0, u64::wrapping_add)
    }

    pub(crate) fn p2p_arrived(&self, pes: impl Iterator<Item = usize>) -> u64 {
        pes.map(|pe| self.peers[pe].account.p2p_arrived.load(SeqCst)).fold(0, u64::wrapping_add)
    }

    /// For each PE, a total that grows with every message to it that gets no reply.
    pub(crate) fn one_way_totals(&self) -> Vec<u64> {
        self.peers.iter().map(|peer| peer.account.one_way.load(SeqCst)).collect()
    }

    /// Notes that the messages of these `totals` have been handled.
    pub(crate) fn confirm_one_way(&self, totals: Vec<u64>) {
        for (peer, total) in self.peers.iter().zip(totals) {
            peer.account.one_way_confirmed.store(total, SeqCst);
        }
    }

    /// What leaving without a shutdown loses, or may. It takes the failures that nobody has seen.
    pub(crate) fn losses_by_leaving(&self) -> Option<Error> {
        self.flush();
        self.note_unreceived_slices();
        let loss = |text| Error::on_pe(ErrorKind::Mismatch, self.my_pe, text);
        let is_in_doubt = |&pe: &usize| {
            let account = &self.peers[pe].account;
            account.one_way.load(SeqCst) != account.one_way_confirmed.load(SeqCst)
                && (pe != self.my_pe || self.world.work_counts.unfinished() > 0)
        };
        let receivers = Vec::from_iter((0..self.peers.len()).filter(is_in_doubt));
        let messages = (!receivers.is_empty()).then(|| {
            loss(format!("its messages to {} may not have been handled", list_pes(receivers)))
        });
        let work = self.detached_work().oldest();
        let work =
            work.map(|site| loss(format!("the blocking work spawned at {site} has not ended")));
        both(both(messages, work), self.take_failures(&self.world).into_error())
    }
}
