//! Two-hop routes: first within a row of PEs, and then between rows.
//!
//! A PE then sends to about twice the square root of the team, so its batches stay long however
//! large the team is. Each pair of PEs has one route, which keeps their updates in order.

use crate::engine::hosts::Hosts;

/// How actors' updates travel.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// `TwoHop` if the buffer budget is too small for a full batch to every PE, and else `Direct`.
    Auto,
    /// Straight to their PE.
    Direct,
    /// Through a PE of the sender's host or group.
    TwoHop,
}

/// One rank's first hops.
pub(super) struct RoutingTable {
    /// For each rank, the member of this one's row that sends to it.
    first_hops: Box<[u32]>,
    pub(super) row_len: usize,
}

impl RoutingTable {
    pub(super) fn new(hosts: &Hosts, my_rank: usize) -> Self {
        let (ranks, lens): (Vec<_>, _) = (hosts.ranks().collect(), row_lens(hosts));
        let mut rest = &ranks[..];
        let rows: Vec<_> = lens.iter().filter_map(|&len| rest.split_off(..len)).collect();
        let mine = rows.iter().find(|row| row.contains(&my_rank)).expect("every rank has a row");
        let mut first_hops: Box<[_]> = vec![0; ranks.len()].into();
        for (index, row) in rows.iter().enumerate() {
            // Shorter rows take turns, so that every member of this one has its share.
            let shift = if row.len() < mine.len() { index * row.len() } else { 0 };
            for (place, &rank) in row.iter().enumerate() {
                first_hops[rank] = mine[(place + shift) % mine.len()] as u32;
            }
        }
        Self { first_hops, row_len: mine.len() }
    }

    /// It may be this rank or `target` itself, and then there is only one hop.
    pub(super) fn first_hop_to(&self, target: usize) -> usize {
        self.first_hops[target] as usize
    }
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
                    assert_eq!(routing_table.first_hop_to(source), source);
                    for target in 0..size {
                        next_hops[source].insert(routing_table.first_hop_to(target));
                        next_hops[routing_table.first_hop_to(target)].insert(target);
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
            assert_eq!(RoutingTable::new(&hosts, source).first_hop_to(target) % 3, source % 3);
        }
    }
}
