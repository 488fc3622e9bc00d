//! Algorithms that move and combine serde values.

use super::call::Call;
use super::hierarchy;
use super::participants::Participants;
use super::reduction::Doubling;
use crate::base::codec::{Whole, decode_own, encode_own};
use crate::{ReduceOp, Result, Value};

pub(crate) async fn all_gather_value<V: Value>(call: &Call<'_>, mine: V) -> Result<Vec<V>> {
    fn join<V>(mut lower: Vec<V>, higher: Vec<V>) -> Vec<V> {
        lower.extend(higher);
        lower
    }
    let mut all = all_reduce_value(call, vec![Whole(mine)], &join, true).await?;
    if let Some(hosts) = call.team.group().hierarchy() {
        hosts.sort_by_rank(|a, b| all.swap(a, b));
    }
    Ok(all.into_iter().map(|Whole(value)| value).collect())
}

/// Combines in rank order, or host by host if `may_reorder` is set.
pub(crate) async fn all_reduce_value<V: Value>(
    call: &Call<'_>,
    mine: V,
    op: &impl ReduceOp<V>,
    may_reorder: bool,
) -> Result<V> {
    match hierarchy::for_reduction(call, 0, may_reorder) {
        None => all_reduce_value_among(&call.everyone(), mine, op).await,
        Some(hierarchy) => hierarchy.all_reduce_value(mine, op).await,
    }
}

/// As `all_gather_value`, for one of the runtime's own values. These travel as bytes, so that the
/// algorithms are compiled once for them all.
pub(crate) async fn all_gather_own<V: Value>(call: &Call<'_>, mine: V) -> Result<Vec<V>> {
    let all = all_gather_value(call, encode_own(&mine)).await?;
    Ok(all.iter().map(|bytes| decode_own(bytes)).collect())
}

/// As `all_gather_own`, for a reduction that commutes.
pub(crate) async fn all_reduce_own<V: Value>(
    call: &Call<'_>,
    mine: V,
    op: fn(V, V) -> V,
) -> Result<V> {
    let op = |a: Vec<u8>, b: Vec<u8>| encode_own(&op(decode_own(&a), decode_own(&b)));
    let op: &(dyn Fn(_, _) -> _ + Sync) = &op;
    Ok(decode_own(&all_reduce_value(call, encode_own(&mine), &op, true).await?))
}

/// A binomial-tree broadcast. Only the root's `value` is used.
pub(super) async fn broadcast_value<V: Value>(
    peers: &Participants<'_>,
    root: usize,
    value: Option<V>,
) -> Result<V> {
    let (parent, children) = peers.tree(root);
    let value = match parent {
        Some(parent) => peers.receive_value(parent).await?,
        None => value.expect("the root has a value"),
    };
    for child in children {
        peers.send_value(child, &value)?;
    }
    Ok(value)
}

pub(super) async fn gather_value<V: Value>(
    peers: &Participants<'_>,
    root: usize,
    mine: V,
) -> Result<Option<Vec<V>>> {
    if root == peers.me {
        receive_from_each(peers, mine).await.map(Some)
    } else {
        peers.send_value(root, &mine).map(|()| None)
    }
}

/// Sends each other member its value, and returns this member's own.
pub(super) fn send_to_each<V: Value>(peers: &Participants<'_>, mut values: Vec<V>) -> Result<V> {
    for peer in peers.others() {
        peers.send_value(peer, &values[peer])?;
    }
    Ok(values.swap_remove(peers.me))
}

/// Receives a value from each other member.
pub(super) async fn receive_from_each<V: Value>(
    peers: &Participants<'_>,
    mine: V,
) -> Result<Vec<V>> {
    let me = peers.me;
    let mut all = Vec::with_capacity(peers.size);
    for peer in (0..me).chain(me + 1..peers.size) {
        all.push(peers.receive_value(peer).await?);
    }
    all.insert(me, mine);
    Ok(all)
}

pub(super) async fn all_reduce_value_among<V: Value>(
    peers: &Participants<'_>,
    mut value: V,
    op: &impl ReduceOp<V>,
) -> Result<V> {
    let me = peers.me;
    let (for_next, partners) = match Doubling::of(peers) {
        Doubling::Active { for_next, partners } => (for_next, partners),
        Doubling::Idle { proxy } => {
            peers.send_value(proxy, &value)?;
            return peers.receive_value(proxy).await;
        }
    };
    if for_next {
        value = op.combine(value, peers.receive_value(me + 1).await?);
    }
    for partner in partners {
        peers.send_value(partner, &value)?;
        let theirs = peers.receive_value(partner).await?;
        let (lower, higher) = if partner < me { (theirs, value) } else { (value, theirs) };
        value = op.combine(lower, higher);
    }
    if for_next {
        peers.send_value(me + 1, &value)?;
    }
    Ok(value)
}

/// The Hillis-Steele scan. With an `identity` it is exclusive: the results then shift up by one
/// member.
pub(super) async fn scan_value<V: Value>(
    peers: &Participants<'_>,
    mut value: V,
    identity: Option<V>,
    op: &impl ReduceOp<V>,
) -> Result<V> {
    for bit in 0..peers.size.next_power_of_two().ilog2() {
        pass_up(peers, 1 << bit, &value)?;
        if let Some(lower) = peers.me.checked_sub(1 << bit) {
            value = op.combine(peers.receive_value(lower).await?, value);
        }
    }
    let Some(identity) = identity else { return Ok(value) };
    pass_up(peers, 1, &value)?;
    if peers.me == 0 { Ok(identity) } else { peers.receive_value(peers.me - 1).await }
}

fn pass_up(peers: &Participants<'_>, distance: usize, value: &impl Value) -> Result<()> {
    let to = peers.me + distance;
    if to < peers.size { peers.send_value(to, value) } else { Ok(()) }
}
