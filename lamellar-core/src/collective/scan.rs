//! Prefix reductions on bytes.

use super::combine::Combine;
use super::movement::{segment_len, suits_a_pipeline};
use super::participants::Participants;
use super::reduction::SCRATCH;
use crate::Result;
use crate::base::copy_bytes;
use crate::transfer::pipeline::pieces;

/// An exclusive scan leaves rank 0's `data` as it is.
pub(super) async fn scan(
    peers: &Participants<'_>,
    data: &mut [u8],
    is_inclusive: bool,
    op: &dyn Combine,
) -> Result<()> {
    let size = peers.size;
    if !suits_a_pipeline(data.len(), size) {
        return scan_by_doubling(peers, data, is_inclusive, op).await;
    }
    for range in pieces(0..data.len(), segment_len(data.len(), size).min(SCRATCH), op.item_size()) {
        scan_by_chain(&peers.in_step(), &mut data[range], is_inclusive, op).await?;
    }
    Ok(())
}

/// The Hillis-Steele scan: each round doubles the range of ranks that a member has combined.
async fn scan_by_doubling(
    peers: &Participants<'_>,
    data: &mut [u8],
    is_inclusive: bool,
    op: &dyn Combine,
) -> Result<()> {
    let (me, size) = (peers.me, peers.size);
    let mut covered = data.to_vec();
    for bit in 0..size.next_power_of_two().ilog2() {
        let distance = 1 << bit;
        if me + distance < size {
            peers.send(me + distance, &covered);
        }
        let Some(from) = me.checked_sub(distance) else { continue };
        let lower = peers.receive(from).await?;
        op.prepend(&mut covered, &lower);
        if is_inclusive || distance > 1 {
            op.prepend(data, &lower)
        } else {
            copy_bytes(data, &lower)
        }
    }
    Ok(())
}

async fn scan_by_chain(
    peers: &Participants<'_>,
    data: &mut [u8],
    is_inclusive: bool,
    op: &dyn Combine,
) -> Result<()> {
    let (me, pool) = (peers.me, &peers.engine().pool);
    let mut covered = pool.join(&[data]);
    if me > 0 {
        peers.exchange(Vec::new(), vec![(me - 1, data)], None).await?;
        op.prepend(&mut covered, data);
    }
    if me + 1 < peers.size {
        peers.send_slices(vec![(me + 1, &covered)]).await?;
    }
    if is_inclusive {
        copy_bytes(data, &covered);
    }
    pool.give(covered);
    Ok(())
}
