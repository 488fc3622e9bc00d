//! The barrier of a team that has several members on some of its hosts.
//!
//! Each member reports to its host's leader. A leader that has heard them all disseminates with
//! the other leaders, and then releases its members. Calls that differ on one host meet at its
//! leader, and those of two hosts meet once all on one of them have called.
//!
//! Blocks of inline data lie host by host from this one backwards, until the release puts them in order.

use super::{CallContext, HAS_ERROR, Ring, Share, SignatureBarrier};
use crate::engine::group::Group;
use crate::engine::hosts::Hosts;

/// From a member to its leader, with the member's place.
const REPORT: u32 = HAS_ERROR << 1;
/// From a leader to a member that has yet to report. If that one has left `main`, this is how it
/// [learns](crate::recovery) that a call waits for it.
const REMINDER: u32 = HAS_ERROR << 2;
const AMONG_LEADERS: u32 = HAS_ERROR << 3;
const RELEASE: u32 = HAS_ERROR << 4;
/// The inline data is not blocks. Among leaders, the barrier step says how many hosts on from its source it is.
const BROADCAST: u32 = HAS_ERROR << 5;

/// The round of a leader that waits for reports, or a member that waits for its release.
const ON_HOST: usize = usize::MAX;

/// What a leader knows of its host in one barrier.
#[derive(Default)]
pub(super) struct Host {
    /// By place, as far as the last that has.
    has_reported: Vec<bool>,
    reports: usize,
    first_round: usize,
    /// How many hosts before this one the broadcast began.
    broadcast_distance: usize,
}

impl Host {
    fn awaits(&self, place: usize) -> bool {
        self.has_reported.get(place) != Some(&true)
    }
}

#[derive(Clone, Copy)]
struct Leaders<'a> {
    hosts: &'a Hosts,
    my_host: usize,
}

impl<'a> Leaders<'a> {
    fn of(team: &'a Group) -> Self {
        let hosts = team.hosts();
        Self { hosts, my_host: hosts.host_of(team.my_rank) }
    }

    fn mine(self) -> usize {
        self.hosts.leader(self.my_host)
    }

    /// The places and ranks of this host's members, but for its leader.
    fn followers(self) -> impl ExactSizeIterator<Item = (usize, usize)> + use<'a> {
        self.hosts.members(self.my_host).iter().map(|&rank| rank as usize).enumerate().skip(1)
    }

    fn host_after(self, distance: usize) -> usize {
        (self.my_host + distance) % self.size()
    }

    /// The number of members on `count` hosts, from `last` backwards.
    fn members_on(self, count: usize, last: usize) -> usize {
        let start = |host| self.hosts.start(host);
        match (last + 1).checked_sub(count) {
            Some(first) => start(last + 1) - start(first),
            None => start(last + 1) + start(self.size()) - start(self.size() + last + 1 - count),
        }
    }
}

impl Ring for Leaders<'_> {
    fn size(self) -> usize {
        self.hosts.count()
    }

    fn rank_after(self, distance: usize) -> usize {
        self.hosts.leader(self.host_after(distance))
    }

    fn share(self, barrier: &SignatureBarrier, reach: usize, distance: usize) -> Share {
        let hosts = reach.min(self.size() - distance);
        if barrier.block_len > 0 {
            let at = barrier.block_len * self.members_on(distance, self.host_after(distance));
            let len = barrier.block_len * self.members_on(hosts, self.my_host);
            return Share { bits: AMONG_LEADERS, at, len };
        }
        // A broadcast goes where its source's blocks would, and so reaches each host once.
        let travelled = barrier.host.broadcast_distance;
        let len = if travelled < hosts { barrier.inline.len() } else { 0 };
        Share { bits: AMONG_LEADERS | BROADCAST, at: travelled + distance, len }
    }
}

#[inline(never)]
pub(super) fn start(barrier: &mut SignatureBarrier, context: CallContext<'_>, first_round: usize) {
    let (leaders, me) = (Leaders::of(context.team), context.team.my_rank);
    (barrier.round, barrier.host.first_round) = (Some(ON_HOST), first_round);
    if me != leaders.mine() {
        let bits = if barrier.block_len == 0 { REPORT | BROADCAST } else { REPORT };
        let report = Share { bits, at: leaders.hosts.place_of(me), len: barrier.inline.len() };
        return barrier.send_step(context, leaders.mine(), report);
    }
    for (_, rank) in leaders.followers().filter(|&(place, _)| barrier.host.awaits(place)) {
        context.send_step(rank, REMINDER, 0, &[]);
    }
    lead_if_all_reported(barrier, context);
}

/// A barrier step may come before this PE knows the team's hosts, but then it has not made the call.
#[inline(never)]
pub(super) fn receive_step(
    barrier: &mut SignatureBarrier,
    context: CallContext<'_>,
    code: u32,
    at: usize,
    bytes: &[u8],
) -> bool {
    let is_broadcast = code & BROADCAST != 0;
    if code & REPORT != 0 {
        barrier.unpack(code, if is_broadcast { 0 } else { at * bytes.len() }, bytes);
        let Host { has_reported, reports, .. } = &mut *barrier.host;
        has_reported.resize(has_reported.len().max(at + 1), false);
        (has_reported[at], *reports) = (true, *reports + 1);
        barrier.round == Some(ON_HOST) && lead_if_all_reported(barrier, context)
    } else if code & AMONG_LEADERS != 0 {
        barrier.unpack(code, if is_broadcast { 0 } else { at }, bytes);
        if is_broadcast && !bytes.is_empty() {
            barrier.host.broadcast_distance = at;
        }
        let Some(round) = barrier.note(code) else { return false };
        barrier.advance(context, Leaders::of(context.team), round);
        release_if_reached(barrier, context)
    } else if code & RELEASE != 0 {
        barrier.unpack(code, 0, bytes);
        barrier.round = None;
        order_blocks(barrier, context.team);
        true
    } else {
        false
    }
}

/// The first rank that this PE waits for in `round`, and that `is_wanted`.
pub(super) fn find_awaited(
    barrier: &SignatureBarrier,
    team: &Group,
    round: usize,
    is_wanted: impl Fn(&usize) -> bool,
) -> Option<usize> {
    let leaders = Leaders::of(team);
    if team.my_rank != leaders.mine() {
        Some(leaders.mine()).filter(is_wanted)
    } else if round == ON_HOST {
        let silent = leaders.followers().filter(|&(place, _)| barrier.host.awaits(place));
        silent.map(|(_, rank)| rank).find(is_wanted)
    } else {
        barrier.missing_partners(leaders, round).find(is_wanted)
    }
}

/// Returns whether the barrier is complete.
fn lead_if_all_reported(barrier: &mut SignatureBarrier, context: CallContext<'_>) -> bool {
    let leaders = Leaders::of(context.team);
    if barrier.host.reports == leaders.followers().len() {
        barrier.enter(context, leaders, barrier.host.first_round);
    }
    release_if_reached(barrier, context)
}

/// Returns whether the barrier is complete.
fn release_if_reached(barrier: &mut SignatureBarrier, context: CallContext<'_>) -> bool {
    if !barrier.is_reached() {
        return false;
    }
    barrier.host.has_reported.clear();
    (barrier.host.reports, barrier.host.broadcast_distance) = (0, 0);
    for (_, rank) in Leaders::of(context.team).followers() {
        barrier.send_step(context, rank, Share { bits: RELEASE, at: 0, len: barrier.inline.len() });
    }
    order_blocks(barrier, context.team);
    true
}

/// Lays the blocks out as [`Inline::Block`](super::Inline::Block) says.
fn order_blocks(barrier: &mut SignatureBarrier, team: &Group) {
    let (leaders, len) = (Leaders::of(team), barrier.block_len);
    if len == 0 || barrier.argument_error.is_some() {
        return;
    }
    let hosts = (1..=leaders.size()).rev().map(|distance| leaders.host_after(distance));
    let ranks = hosts.flat_map(|host| leaders.hosts.members(host));
    let mut ordered = vec![0; barrier.inline.len()];
    for (&rank, block) in ranks.zip(barrier.inline.chunks(len)) {
        ordered[team.rank_before(rank as usize) * len..][..len].copy_from_slice(block);
    }
    barrier.inline = ordered;
}
