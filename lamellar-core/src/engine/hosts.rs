//! Which ranks of a team share a host.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lamellae::sort_by_number;

/// A team's ranks, divided among hosts. Hosts are numbered in the order of their lowest ranks, and
/// that rank is the host's leader.
pub(crate) struct Hosts {
    host_of: Box<[u32]>,
    /// The ranks, grouped by host and ascending within each host.
    ranks: Box<[u32]>,
    /// Where each host begins in `ranks`, and where the last ends.
    starts: Box<[u32]>,
    /// See [`Hosts::runs`]. `None` if each host's ranks are already consecutive.
    runs: Option<Box<Self>>,
}

impl Hosts {
    /// `ids` has a value for each rank, equal for those of one host. Teams that are divided alike
    /// share the result, as do the PEs of one process.
    pub(crate) fn shared(mut ids: impl Iterator<Item = u64>) -> Arc<Self> {
        Self::find_or_make(&mut ids)
    }

    fn find_or_make(ids: &mut dyn Iterator<Item = u64>) -> Arc<Self> {
        static IN_USE: Mutex<Vec<(Vec<Run>, Weak<Hosts>)>> = Mutex::new(Vec::new());

        let (mut numbers, mut runs, mut last_id) = (HashMap::new(), Vec::<Run>::new(), None);
        for id in ids {
            match runs.last_mut() {
                Some((_, len)) if last_id == Some(id) => *len += 1,
                _ => {
                    let next = numbers.len() as u32;
                    runs.push((*numbers.entry(id).or_insert(next), 1));
                    last_id = Some(id);
                }
            }
        }

        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|(_, hosts)| hosts.strong_count() > 0);
        let alike = in_use.iter().find(|(other, _)| *other == runs);
        alike.and_then(|(_, hosts)| hosts.upgrade()).unwrap_or_else(|| {
            let hosts = Arc::new(Self::new(expand(&runs)));
            in_use.push((runs, Arc::downgrade(&hosts)));
            hosts
        })
    }

    fn new(host_of: Box<[u32]>) -> Self {
        let host = |&rank: &u32| host_of[rank as usize];
        let mut ranks: Box<[_]> = (0..host_of.len() as u32).collect();
        sort_by_number(&mut ranks, |rank| host(rank).into());
        let mut starts = vec![0];
        for members in ranks.chunk_by(|a, b| host(a) == host(b)) {
            starts.push(starts[starts.len() - 1] + members.len() as u32);
        }
        let runs = (!host_of.is_sorted()).then(|| {
            let mut runs = Vec::new();
            for run in host_of.chunk_by(u32::eq) {
                runs.push((runs.len() as u32, run.len()));
            }
            Box::new(Self::new(expand(&runs)))
        });
        Self { host_of, ranks, starts: starts.into(), runs }
    }

    pub(crate) fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Whether there are several hosts, and one of them has several members.
    pub(crate) fn is_hierarchical(&self) -> bool {
        (2..self.ranks.len()).contains(&self.count())
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank] as usize
    }

    /// The ranks on `host`, in ascending order.
    pub(crate) fn members(&self, host: usize) -> &[u32] {
        &self.ranks[self.start(host)..self.start(host + 1)]
    }

    pub(crate) fn leader(&self, host: usize) -> usize {
        self.ranks[self.start(host)] as usize
    }

    /// The index of `rank` among its host's members.
    pub(crate) fn index_on_host(&self, rank: usize) -> usize {
        self.members(self.host_of(rank)).partition_point(|&other| (other as usize) < rank)
    }

    /// The number of ranks on the hosts before `host`, which may equal [`count`](Self::count).
    pub(crate) fn start(&self, host: usize) -> usize {
        self.starts[host] as usize
    }

    /// The index of `rank` in [`ranks`](Self::ranks).
    pub(crate) fn position_of(&self, rank: usize) -> usize {
        self.start(self.host_of(rank)) + self.index_on_host(rank)
    }

    pub(crate) fn rank_at(&self, position: usize) -> usize {
        self.ranks[position] as usize
    }

    /// Every rank, host by host.
    pub(crate) fn ranks(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().map(|&rank| rank as usize)
    }

    /// The division in which each run of consecutive ranks on one host counts as a host.
    pub(crate) fn runs(&self) -> &Self {
        self.runs.as_deref().unwrap_or(self)
    }

    /// Reorders items from host order to rank order. `swap` exchanges the items at two indices.
    pub(crate) fn sort_by_rank(&self, mut swap: impl FnMut(usize, usize)) {
        let mut ranks: Vec<_> = self.ranks().collect();
        for index in 0..ranks.len() {
            while ranks[index] != index {
                let home = ranks[index];
                swap(index, home);
                ranks.swap(index, home);
            }
        }
    }
}

/// A host's number, and how many consecutive ranks are on it.
type Run = (u32, usize);

/// The host of each rank.
fn expand(runs: &[Run]) -> Box<[u32]> {
    let mut host_of = Vec::new();
    for &(host, len) in runs {
        host_of.resize(host_of.len() + len, host);
    }
    host_of.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teams_that_are_divided_alike_share_one_description() {
        let [first, alike, other] =
            [[7, 3, 7], [1, 9, 1], [7, 7, 3]].map(|ids| Hosts::shared(ids.into_iter()));
        assert!(Arc::ptr_eq(&first, &alike));
        assert!(!Arc::ptr_eq(&first, &other));
    }

    #[test]
    fn one_host_or_one_pe_per_host_is_not_hierarchical() {
        let is_hierarchical = |ids: &[u64]| Hosts::shared(ids.iter().copied()).is_hierarchical();
        assert!(
            !is_hierarchical(&[5]) && !is_hierarchical(&[5, 5, 5]) && !is_hierarchical(&[5, 4, 6])
        );
        assert!(is_hierarchical(&[5, 4, 5]));
    }
}
