//! The state of the rounds of `all_gather`. It does no I/O.

use std::time::{Duration, Instant};

use crate::contract::{Error, ErrorKind};
use crate::control::{Reply, name_pes};
use crate::sys::IdMap;

pub(crate) struct Gather {
    num_pes: usize,
    /// The contribution of each PE that waits in this round.
    waiting: IdMap<usize, Vec<u8>>,
    /// The earliest deadline of a waiting PE, and the limit that it asked for.
    deadline: Option<(Instant, Duration)>,
    /// Once set, this fails every round, since the PEs no longer agree on the round number.
    failure: Option<Error>,
}

impl Gather {
    pub(crate) fn new(num_pes: usize) -> Self {
        Self { num_pes, waiting: IdMap::default(), deadline: None, failure: None }
    }

    pub(crate) fn join(&mut self, pe: usize, mine: Vec<u8>, limit: Duration, now: Instant) {
        self.waiting.insert(pe, mine);
        let deadline = now.checked_add(limit).map(|at| (at, limit));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// Fails this round and all later ones, because `pe` has exited.
    pub(crate) fn leave(&mut self, pe: usize) {
        // The answer would reach the next program in that rank.
        self.waiting.remove(&pe);
        self.deadline = self.deadline.filter(|_| !self.waiting.is_empty());
        self.failure.get_or_insert_with(|| {
            Error::new(ErrorKind::PeerFailed, format!("PE {pe} exited before it joined"))
                .with_pe(pe)
        });
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline.map(|(at, _)| at)
    }

    /// Ends the round if it can, and returns the PEs to answer and their answer.
    pub(crate) fn settle(&mut self, now: Instant) -> Option<(Vec<usize>, Reply)> {
        if self.waiting.is_empty() {
            return None;
        }
        if self.failure.is_none() && self.waiting.len() < self.num_pes {
            let (_, limit) = self.deadline.filter(|&(at, _)| at <= now)?;
            let late: Vec<_> =
                (0..self.num_pes).filter(|pe| !self.waiting.contains_key(pe)).collect();
            let message = format!("{} did not join within {limit:?}", name_pes(&late));
            self.failure = Some(Error::new(ErrorKind::Timeout, message).with_pe(late[0]));
        }
        self.deadline = None;
        let (pes, parts) =
            (0..self.num_pes).filter_map(|pe| self.waiting.remove_entry(&pe)).unzip();
        Some((pes, self.failure.clone().map_or(Reply::Gathered(parts), Reply::Failed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_limit_fails_the_round_and_a_latecomer_too() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut gather = Gather::new(4);
        gather.join(0, vec![], Duration::MAX, start);
        gather.join(2, vec![], second, start);
        assert_eq!(gather.settle(start), None);

        let error = Error::new(ErrorKind::Timeout, "PEs 1, 3 did not join within 1s").with_pe(1);
        assert_eq!(gather.settle(start + second), Some((vec![0, 2], Reply::Failed(error.clone()))));
        gather.join(3, vec![], second, start + second);
        assert_eq!(gather.settle(start + second), Some((vec![3], Reply::Failed(error))));
    }
}
