//! The two-level barrier, for a team with several members on some of its hosts.
//!
//! Each member reports to its host's leader. Once all have reported, the leader runs the
//! dissemination barrier with the other leaders, and then releases its members. A leader detects
//! mismatched calls within its host, and a mismatch between two hosts is detected once all members on
//! one of them have called.
//!
//! Inline blocks are stored host by host, from this host backwards, and are reordered at the release.

use super::{CallContext, HAS_ERROR, Payload, Ring, SignatureBarrier};
use crate::engine::group::Group;
use crate::engine::hosts::Hosts;

/// From a member to its leader, with the member's index on the host.
const REPORT: u32 = HAS_ERROR << 1;
/// From a leader to a member that has not yet reported. A member that has left `main`
/// [learns](crate::recovery) from this that a call waits for it.
const REMINDER: u32 = HAS_ERROR << 2;
const AMONG_LEADERS: u32 = HAS_ERROR << 3;
const RELEASE: u32 = HAS_ERROR << 4;
/// The inline data is a broadcast. Among leaders, `at` is the receiver's distance in hosts from the
/// root.
const BROADCAST: u32 = HAS_ERROR << 5;

/// The round of a leader that waits for reports, or a member that waits for its release.
const ON_HOST: usize = usize::MAX;

/// A leader's record of its host's members, for one barrier.
#[derive(Default)]
pub(super) struct HostState {
    /// By index on the host. Members past the end have not reported.
    has_reported: Vec<bool>,
    reports: usize,
    first_round: usize,
    /// The distance in hosts from the broadcast's root to this host.
    broadcast_distance: usize,
}

impl HostState {
    fn awaits(&self, index: usize) -> bool {
        self.has_reported.get(index) != Some(&true)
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

    /// The index on the host and the rank of each of this host's members, except the leader.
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

    fn payload(self, barrier: &SignatureBarrier, stride: usize, distance: usize) -> Payload {
        let hosts = stride.min(self.size() - distance);
        if barrier.block_len > 0 {
            let at = barrier.block_len * self.members_on(distance, self.host_after(distance));
            let len = barrier.block_len * self.members_on(hosts, self.my_host);
            return Payload { bits: AMONG_LEADERS, at, len };
        }
        // A broadcast follows the path of its root's block, and so reaches each host once.
        let travelled = barrier.host.broadcast_distance;
        let len = if travelled < hosts { barrier.inline.len() } else { 0 };
        Payload { bits: AMONG_LEADERS | BROADCAST, at: travelled + distance, len }
    }
}

#[inline(never)]
pub(super) fn start(barrier: &mut SignatureBarrier, context: CallContext<'_>, first_round: usize) {
    let (leaders, me) = (Leaders::of(context.team), context.team.my_rank);
    (barrier.round, barrier.host.first_round) = (Some(ON_HOST), first_round);
    if me != leaders.mine() {
        let bits = if barrier.block_len == 0 { REPORT | BROADCAST } else { REPORT };
        let report =
            Payload { bits, at: leaders.hosts.index_on_host(me), len: barrier.inline.len() };
        return barrier.send_step(context, leaders.mine(), report);
    }
    for (_, rank) in leaders.followers().filter(|&(index, _)| barrier.host.awaits(index)) {
        context.send_step(rank, REMINDER, 0, &[]);
    }
    lead_if_all_reported(barrier, context);
}

/// Handles a step, and returns whether it completed the barrier.
///
/// A step may arrive before this PE knows the team's hosts. The PE has then not entered the call, so
/// the step is only recorded.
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
        let HostState { has_reported, reports, .. } = &mut *barrier.host;
        has_reported.resize(has_reported.len().max(at + 1), false);
        (has_reported[at], *reports) = (true, *reports + 1);
        barrier.round == Some(ON_HOST) && lead_if_all_reported(barrier, context)
    } else if code & AMONG_LEADERS != 0 {
        barrier.unpack(code, if is_broadcast { 0 } else { at }, bytes);
        if is_broadcast && !bytes.is_empty() {
            barrier.host.broadcast_distance = at;
        }
        let Some(round) = barrier.record_step(code) else { return false };
        barrier.advance(context, Leaders::of(context.team), round);
        release_if_complete(barrier, context)
    } else if code & RELEASE != 0 {
        barrier.unpack(code, 0, bytes);
        barrier.round = None;
        order_blocks(barrier, context.team);
        true
    } else {
        false
    }
}

/// The first rank that satisfies `is_wanted`, among those that this PE waits for in `round`.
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
        let silent = leaders.followers().filter(|&(index, _)| barrier.host.awaits(index));
        silent.map(|(_, rank)| rank).find(is_wanted)
    } else {
        barrier.missing_partners(leaders, round).find(is_wanted)
    }
}

/// Starts the leaders' barrier once all local members have reported. Returns whether it is complete.
fn lead_if_all_reported(barrier: &mut SignatureBarrier, context: CallContext<'_>) -> bool {
    let leaders = Leaders::of(context.team);
    if barrier.host.reports == leaders.followers().len() {
        barrier.enter(context, leaders, barrier.host.first_round);
    }
    release_if_complete(barrier, context)
}

/// Releases the local members if the leaders' barrier is complete, and returns whether it is.
fn release_if_complete(barrier: &mut SignatureBarrier, context: CallContext<'_>) -> bool {
    if !barrier.is_complete() {
        return false;
    }
    barrier.host.has_reported.clear();
    (barrier.host.reports, barrier.host.broadcast_distance) = (0, 0);
    for (_, rank) in Leaders::of(context.team).followers() {
        barrier.send_step(
            context,
            rank,
            Payload { bits: RELEASE, at: 0, len: barrier.inline.len() },
        );
    }
    order_blocks(barrier, context.team);
    true
}

/// Reorders the blocks from host order to that of [`Inline::Block`](super::Inline::Block).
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
