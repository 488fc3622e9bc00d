//! The collectives on [`Items`]: their signatures, and the choice of algorithm.
//!
//! Where a call's barrier can carry all its data directly, nothing follows it. The other
//! algorithms are boxed, so that the future of such a short call is small.
//!
//! The two buffers of a call must have one type.

use bytemuck::{cast_slice, cast_slice_mut};

use super::barrier::Inline;
use super::barrier::direct::{self, Sends};
use super::combine::Combine;
use super::signature::{Collective, Signature};
use super::{movement, reduction, scan};
use crate::base::copy_bytes;
use crate::base::items::{Items, ItemsMut, Resizable};
use crate::{Error, ErrorKind, Result, Team};

/// As [`Team::broadcast`].
#[track_caller]
pub fn broadcast<S: ItemsMut + ?Sized>(
    team: &Team,
    root: usize,
    data: &mut S,
) -> impl Future<Output = Result<()>> + Send {
    let signature = Signature::of(Collective::Broadcast).with_items(data).with_root(root);
    let (data, is_root) = (data.bytes_mut(), root == team.my_pe());
    let is_direct = movement::is_direct_broadcast(team, data.len());
    let inline = match (is_direct, is_root) {
        (true, true) => Inline::Direct(Sends::Same(data)),
        (true, false) => Inline::Direct(Sends::NOTHING),
        (false, _) => movement::inline_broadcast(data.len(), is_root, data),
    };
    let mut opening = team.open_with(signature, team.check_root(root), inline);
    async move {
        if is_direct {
            let into = if is_root { &mut [] } else { data };
            return opening.finish_direct(|blocks| copy_bytes(into, blocks.from(root))).await;
        }
        opening
            .run(data.len() <= movement::BROADCAST, async |call| {
                movement::broadcast(call, root, data).await
            })
            .await
    }
}

/// As [`Team::gather`].
#[track_caller]
pub fn gather<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    root: usize,
    mine: &S,
    all: &mut R,
) -> impl Future<Output = Result<()>> + Send {
    let checked = team.check_root_blocks(root, "all", all.count(), mine.count());
    gather_to(
        team,
        Some(root),
        Signature::of(Collective::Gather).with_root(root),
        checked,
        mine,
        all,
    )
}

/// As [`Team::all_gather`].
#[track_caller]
pub fn all_gather<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    mine: &S,
    all: &mut R,
) -> impl Future<Output = Result<()>> + Send {
    let checked = team.check_blocks("all", all.count(), mine.count());
    gather_to(team, None, Signature::of(Collective::AllGather), checked, mine, all)
}

#[track_caller]
fn gather_to<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    root: Option<usize>,
    signature: Signature,
    checked: Result<()>,
    mine: &S,
    all: &mut R,
) -> impl Future<Output = Result<()>> + Send {
    let signature = signature.with_items(mine);
    let staging = mine.staging().or_else(|| all.staging());
    let (mine, all) = (mine.bytes(), all.bytes_mut());
    let is_direct = direct::suits(team, mine.len());
    let inline = match (is_direct, root) {
        (true, None) => Inline::Direct(Sends::Same(mine)),
        (true, Some(root)) => Inline::Direct(Sends::Only(mine, root)),
        (false, _) => movement::block(team, mine),
    };
    let mut opening = team.open_with(signature, checked, inline);
    async move {
        if is_direct {
            let place = opening.finish_direct(|blocks| {
                if root.is_none_or(|root| root == team.my_pe()) {
                    movement::place_blocks(team, blocks, mine, all);
                }
            });
            return place.await;
        }
        opening
            .run(movement::is_gathered(team, mine), async |call| {
                movement::gather(call, root, mine, all, staging.as_deref()).await
            })
            .await
    }
}

/// As [`Team::scatter`].
#[track_caller]
pub fn scatter<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    root: usize,
    all: &S,
    mine: &mut R,
) -> impl Future<Output = Result<()>> + Send {
    let signature = Signature::of(Collective::Scatter).with_items(mine).with_root(root);
    let checked = team.check_root_blocks(root, "all", all.count(), mine.count());
    let staging = all.staging().or_else(|| mine.staging());
    let (all, mine) = (all.bytes(), mine.bytes_mut());
    let (len, is_root) = (mine.len(), root == team.my_pe());
    let is_direct = direct::suits(team, len);
    let inline = match (is_direct, is_root) {
        (true, true) => Inline::Direct(Sends::Blocks(all, len)),
        (true, false) => Inline::Direct(Sends::NOTHING),
        (false, _) => movement::inline_broadcast(all.len(), is_root, all),
    };
    let mut opening = team.open_with(signature, checked, inline);
    async move {
        if is_direct {
            let place = opening.finish_direct(|blocks| {
                copy_bytes(
                    mine,
                    if is_root { &all[root * len..][..len] } else { blocks.from(root) },
                );
            });
            return place.await;
        }
        opening
            .run(movement::is_gathered(team, mine), async |call| {
                movement::scatter(call, root, all, mine, staging.as_deref()).await
            })
            .await
    }
}

/// As [`Team::all_to_all`].
#[track_caller]
pub fn all_to_all<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    outgoing: &S,
    incoming: &mut R,
) -> impl Future<Output = Result<()>> + Send {
    let block = outgoing.count().div_ceil(team.num_pes());
    let checked = team
        .check_blocks("outgoing", outgoing.count(), block)
        .and_then(|()| team.check_blocks("incoming", incoming.count(), block));
    let signature = Signature::of(Collective::AllToAll).with_items(outgoing);
    let len = block * outgoing.item_size();
    let staging = outgoing.staging().or_else(|| incoming.staging());
    let (outgoing, incoming) = (outgoing.bytes(), incoming.bytes_mut());
    let is_direct = direct::suits(team, len);
    let inline =
        if is_direct { Inline::Direct(Sends::Blocks(outgoing, len)) } else { Inline::None };
    let mut opening = team.open_with(signature, checked, inline);
    async move {
        if is_direct {
            let place = opening.finish_direct(|blocks| {
                movement::place_blocks(
                    team,
                    blocks,
                    &outgoing[team.my_pe() * len..][..len],
                    incoming,
                );
            });
            return place.await;
        }
        opening
            .run(false, async |call| {
                let everyone = call.everyone().staged(staging.as_deref());
                movement::all_to_all(&everyone, outgoing, incoming).await
            })
            .await
    }
}

/// As [`Team::all_to_all_varying`].
#[track_caller]
pub fn all_to_all_varying<S: Items + ?Sized, R: Resizable>(
    team: &Team,
    outgoing: &S,
    counts: &[usize],
    mut incoming: R,
) -> impl Future<Output = Result<(R, Vec<usize>)>> + Send {
    let checked = team.check_counts(outgoing.count(), counts);
    let opening =
        team.open(Signature::of(Collective::AllToAllVarying).with_mark(outgoing.mark()), checked);
    async move {
        let call = opening.agree().await?;
        let mut received = vec![0usize; counts.len()];
        movement::all_to_all(&call.everyone(), cast_slice(counts), cast_slice_mut(&mut received))
            .await?;
        let len = received.iter().copied().fold(0, usize::saturating_add);
        if !incoming.try_resize(len) {
            let pe = team.engine().my_pe;
            let message = format!("PE {pe} has no memory to receive {len} items");
            return Err(call.fail(Error::on_pe(ErrorKind::OutOfMemory, pe, message)));
        }
        let bytes = |counts: &[usize]| {
            Vec::from_iter(counts.iter().map(|count| count * outgoing.item_size()))
        };
        if outgoing.item_size() > 0 {
            let (sent, room) = (outgoing.bytes(), incoming.bytes_mut());
            let staging = outgoing.staging();
            movement::all_to_all_varying(
                &call.everyone().staged(staging.as_deref()),
                sent,
                &bytes(counts),
                room,
                &bytes(&received),
            )
            .await?;
        }
        call.end((incoming, received))
    }
}

/// As [`Team::reduce`].
#[track_caller]
pub fn reduce<S: ItemsMut + ?Sized>(
    team: &Team,
    root: usize,
    data: &mut S,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    let signature =
        Signature::of(Collective::Reduce).with_items(data).with_op_id(op.id()).with_root(root);
    reduce_to(team, Some(root), signature, team.check_root(root), data.bytes_mut(), op)
}

/// As [`Team::all_reduce`].
#[track_caller]
pub fn all_reduce<S: ItemsMut + ?Sized>(
    team: &Team,
    data: &mut S,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    let signature = Signature::of(Collective::AllReduce).with_items(data).with_op_id(op.id());
    reduce_to(team, None, signature, Ok(()), data.bytes_mut(), op)
}

#[inline]
#[track_caller]
fn reduce_to(
    team: &Team,
    root: Option<usize>,
    signature: Signature,
    checked: Result<()>,
    data: &mut [u8],
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    let is_direct = reduction::is_direct(team, data);
    let has_shares =
        !is_direct && root.is_none() && reduction::has_direct_shares(team, data, op.item_size());
    let inline = match (is_direct, root) {
        (false, _) if has_shares => Inline::Direct(Sends::Shares(data, op.item_size())),
        (true, None) => Inline::Direct(Sends::Same(data)),
        (true, Some(root)) => Inline::Direct(Sends::Only(data, root)),
        (false, _) => reduction::inline(team, data),
    };
    let mut opening = team.open_with(signature, checked, inline);
    async move {
        if is_direct {
            // A closure is user code, so its blocks are taken out from under the lock.
            let (receives, mut taken) = (root.is_none_or(|root| root == team.my_pe()), None);
            let finish = opening.finish_direct(|blocks| match (receives, op.commutes()) {
                (false, _) => {}
                (true, true) => reduction::fold_direct(team, blocks, data, &op),
                (true, false) => taken = Some(std::mem::take(blocks)),
            });
            finish.await?;
            if let Some(blocks) = taken {
                reduction::fold_direct(team, &blocks, data, &op);
            }
            return Ok(());
        }
        opening
            .run(has_shares || reduction::is_gathered(team, data), async |call| match root {
                None if has_shares => reduction::all_reduce_shares(call, data, &op).await,
                None => reduction::all_reduce(call, data, &op).await,
                Some(root) => reduction::reduce(call, root, data, &op).await,
            })
            .await
    }
}

/// As [`Team::reduce_scatter`].
#[track_caller]
pub fn reduce_scatter<S: Items + ?Sized, R: ItemsMut + ?Sized>(
    team: &Team,
    all: &S,
    mine: &mut R,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    let signature = Signature::of(Collective::ReduceScatter).with_items(all).with_op_id(op.id());
    let checked = team.check_blocks("all", all.count(), mine.count());
    let opening = team.open_with(signature, checked, reduction::inline(team, all.bytes()));
    async move {
        let call = opening.agree().await?;
        let staging = all.staging().or_else(|| mine.staging());
        reduction::reduce_scatter(&call, all.bytes(), mine.bytes_mut(), &op, staging.as_deref())
            .await?;
        call.end(())
    }
}

/// As [`Team::scan`].
#[track_caller]
pub fn scan<S: ItemsMut + ?Sized>(
    team: &Team,
    data: &mut S,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    scan_from(team, Collective::Scan, None::<fn(&mut S)>, data, op)
}

/// As [`Team::exclusive_scan`].
#[track_caller]
pub fn exclusive_scan<S: ItemsMut + ?Sized>(
    team: &Team,
    data: &mut S,
    fill_identity: impl FnOnce(&mut S) + Send,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    scan_from(team, Collective::ExclusiveScan, Some(fill_identity), data, op)
}

#[track_caller]
fn scan_from<S: ItemsMut + ?Sized>(
    team: &Team,
    collective: Collective,
    fill_identity: Option<impl FnOnce(&mut S) + Send>,
    data: &mut S,
    op: impl Combine + Send,
) -> impl Future<Output = Result<()>> + Send {
    let opening = team.open(Signature::of(collective).with_items(data).with_op_id(op.id()), Ok(()));
    async move {
        let call = opening.agree().await?;
        scan::scan(&call.everyone(), data.bytes_mut(), fill_identity.is_none(), &op).await?;
        if let (Some(fill_identity), 0) = (fill_identity, team.my_pe()) {
            fill_identity(data);
        }
        call.end(())
    }
}
