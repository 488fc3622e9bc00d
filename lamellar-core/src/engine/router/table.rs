//! Two-hop routes: first within a row of PEs, and then between rows.
//!
//! A PE then sends to about twice the square root of the team, so its batches stay long however
//! large the team is. Each pair of PEs has one route, which keeps their updates in order.

use std::ops::Range;

use crate::engine::hosts::Hosts;

/// One rank's first hops in a team. A row is a range of positions in [`Hosts::ranks`].
pub(crate) struct RoutingTable {
    /// Where each row begins, and where the last ends.
    starts: Box<[usize]>,
    my_row: Range<usize>,
}

impl RoutingTable {
    pub(super) fn new(hosts: &Hosts, my_rank: usize) -> Self {
        let mut starts = vec![0];
        for len in row_lens(hosts) {
            starts.push(starts[starts.len() - 1] + len);
        }
        let (_, my_row) = row_at(&starts, hosts.position_of(my_rank));
        Self { starts: starts.into(), my_row }
    }

    pub(crate) fn row_len(&self) -> usize {
        self.my_row.len()
    }

    /// The member of this rank's row that sends to `target`. It may be this rank or `target` itself,
    /// and then there is only one hop.
    pub(crate) fn first_hop_to(&self, hosts: &Hosts, target: usize) -> usize {
        let position = hosts.position_of(target);
        let (index, row) = row_at(&self.starts, position);
        // Shorter rows take turns, so that every member of this one has its share.
        let shift = if row.len() < self.row_len() { index * row.len() } else { 0 };
        hosts.rank_at(self.my_row.start + (position - row.start + shift) % self.row_len())
    }
}

/// The index and the extent of the row that has `position`.
fn row_at(starts: &[usize], position: usize) -> (usize, Range<usize>) {
    let index = starts.partition_point(|&start| start <= position) - 1;
    (index, starts[index]..starts[index + 1])
}

/// Rows follow the hosts, except that small hosts share a row and large ones have several.
fn row_lens(hosts: &Hosts) -> Vec<usize> {
    let side = (hosts.start(hosts.count()) - 1).isqrt() + 1;
    let longest = if hosts.count() == 1 { side } else { 2 * side };
    let mut lens: Vec<usize> = Vec::new();
    for members in (0..hosts.count()).map(|host| hosts.members(host).len()) {
        match lens.last_mut() {
            Some(last) if 2 * *last <= side && members <= side => *last += members,
            _ => {
                let rows = members.div_ceil(longest);
                lens.extend((0..rows).map(|row| (members + row) / rows));
            }
        }
    }
    // A short last row would send to nearly every PE itself.
    if let [.., before, last] = &mut lens[..]
        && 2 * *last <= side
    {
        *before += *last;
        lens.pop();
    }
    lens
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_pe_has_few_next_hops_whatever_the_size_and_hosts() {
        for size in (1..=40).chain([97, 256]) {
            for per_host in [1, 2, 3, 7, 64, usize::MAX] {
                let hosts = Hosts::shared((0..size).map(|rank| (rank / per_host) as u64));
                let mut next_hops = vec![BTreeSet::new(); size];
                for source in 0..size {
                    let routing_table = RoutingTable::new(&hosts, source);
                    assert_eq!(routing_table.first_hop_to(&hosts, source), source);
                    for target in 0..size {
                        next_hops[source].insert(routing_table.first_hop_to(&hosts, target));
                        next_hops[routing_table.first_hop_to(&hosts, target)].insert(target);
                    }
                }
                let most = next_hops.iter().map(BTreeSet::len).max().unwrap();
                assert!(most <= 4 * (size.isqrt() + 1), "{most} of {size}, {per_host} a host");
            }
        }
    }

    #[test]
    fn the_first_hop_stays_on_its_host() {
        let hosts = Hosts::shared((0..12).map(|rank| rank % 3));
        for (source, target) in
            (0..12).flat_map(|source| (0..12).map(move |target| (source, target)))
        {
            assert_eq!(
                RoutingTable::new(&hosts, source).first_hop_to(&hosts, target) % 3,
                source % 3
            );
        }
    }
}
