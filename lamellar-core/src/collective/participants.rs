//! The subset of a team that runs an algorithm within a call.

use super::call::Call;
use crate::base::futures::try_join;
use crate::engine::Engine;
use crate::engine::hosts::Hosts;
use crate::engine::received::{self, RecvBuf};
use crate::transfer::{self, BulkReceiver, Channel, EAGER, Folding, Step};
use crate::{Result, Value};

/// Participants address each other by index, from 0.
pub(super) struct Participants<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) members: Members<'a>,
    pub(super) size: usize,
    /// This PE's index.
    pub(super) me: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Members<'a> {
    All,
    Listed(&'a [u32]),
    /// One per host: `root` on its own host, and the leader on every other.
    Leaders {
        hosts: &'a Hosts,
        root: usize,
    },
}

impl Members<'_> {
    pub(super) fn rank(self, index: usize) -> usize {
        match self {
            Self::All => index,
            Self::Listed(ranks) => ranks[index] as usize,
            Self::Leaders { hosts, root } if hosts.host_of(root) == index => root,
            Self::Leaders { hosts, .. } => hosts.leader(index),
        }
    }
}

impl<'a> Participants<'a> {
    pub(super) fn engine(&self) -> &'a Engine {
        self.call.team.engine()
    }

    pub(super) fn rank(&self, index: usize) -> usize {
        self.members.rank(index)
    }

    pub(super) fn send_value(&self, to: usize, value: &impl Value) -> Result<()> {
        self.call.send_value(self.rank(to), value)
    }

    pub(super) fn receive_value<V: Value>(&self, from: usize) -> impl Future<Output = Result<V>> {
        self.call.receive_value(self.rank(from))
    }

    /// The index `distance` after this PE's, wrapping around. `distance` is at most the size.
    pub(super) fn after(&self, distance: usize) -> usize {
        let index = self.me + distance;
        index.checked_sub(self.size).unwrap_or(index)
    }

    pub(super) fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    pub(super) fn send(&self, to: usize, bytes: &[u8]) {
        self.call.send(self.rank(to), Step::Data, &[bytes]);
    }

    pub(super) fn receive(&self, from: usize) -> impl Future<Output = Result<RecvBuf>> + Send {
        self.call.receive(self.rank(from), Step::Data)
    }

    /// The other indices, from this PE's backwards, so that the PEs do not all start with the same
    /// peer.
    pub(super) fn others(&self) -> Vec<usize> {
        (1..self.size).map(|distance| self.before(distance)).collect()
    }

    /// Sends each listed member its slice, which that member must [fetch](Self::fetch).
    pub(super) async fn send_slices(&self, mut sends: Vec<(usize, &[u8])>) -> Result<()> {
        sends.retain_mut(|(to, bytes)| {
            let (is_long, offer) = (bytes.len() > EAGER, transfer::ready_to_send(bytes));
            self.send(*to, if is_long { &offer[..] } else { bytes });
            *to = self.rank(*to);
            is_long
        });
        transfer::serve(self.call, sends).await
    }

    pub(super) async fn fetch(
        &self,
        receiver: &mut BulkReceiver<'_, Call<'a>>,
        from: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let message = self.receive(from).await?;
        if into.len() > EAGER {
            return receiver.fetch(self.rank(from), &message, into, folding).await;
        }
        transfer::place(into, &message, folding);
        received::recycle(self.engine(), message);
        Ok(())
    }

    /// Sends and receives concurrently. `own` is a local copy, made while the sends are in flight.
    pub(super) async fn exchange(
        &self,
        sends: Vec<(usize, &[u8])>,
        fetches: Vec<(usize, &mut [u8])>,
        own: Option<(&mut [u8], &[u8])>,
    ) -> Result<()> {
        let fetching = async {
            if let Some((into, bytes)) = own {
                into.copy_from_slice(bytes);
            }
            let mut receiver = BulkReceiver::new(self.call);
            for (from, into) in fetches {
                self.fetch(&mut receiver, from, into, None).await?;
            }
            receiver.finish().await
        };
        try_join(self.send_slices(sends), fetching).await
    }

    /// The same slice for each other member.
    pub(super) fn to_all<'b>(&self, bytes: &'b [u8]) -> Vec<(usize, &'b [u8])> {
        self.others().into_iter().rev().map(|index| (index, bytes)).collect()
    }

    /// Each other member's block of `all`.
    pub(super) fn to_each<'b>(&self, all: &'b [u8]) -> Vec<(usize, &'b [u8])> {
        let len = all.len() / self.size;
        self.others().into_iter().rev().map(|index| (index, &all[index * len..][..len])).collect()
    }

    /// Splits `all` into this member's block and the others', in the order of
    /// [`others`](Self::others).
    pub(super) fn split_blocks<'b>(
        &self,
        mut all: &'b mut [u8],
        len_of: impl Fn(usize) -> usize,
    ) -> (&'b mut [u8], Vec<(usize, &'b mut [u8])>) {
        let next_block =
            |index| (index, all.split_off_mut(..len_of(index)).expect("the blocks fit"));
        let mut blocks: Vec<_> = (0..self.size).map(next_block).collect();
        blocks.rotate_left(self.me);
        let (_, mine) = blocks.remove(0);
        blocks.reverse();
        (mine, blocks)
    }

    /// This member's parent and children in a binomial tree, the largest subtree first.
    pub(super) fn tree(&self, root: usize) -> (Option<usize>, Vec<usize>) {
        let size = self.size;
        let index = self.before(root);
        let span = if index == 0 { size.next_power_of_two() } else { 1 << index.trailing_zeros() };
        let distances =
            (0..span.ilog2()).rev().map(|bit| 1 << bit).filter(|distance| index + distance < size);
        (
            (index > 0).then(|| self.before(span)),
            distances.map(|distance| self.after(distance)).collect(),
        )
    }
}
