//! The subset of a team that runs an algorithm within a call.

use super::call::Call;
use super::movement::DIRECT_TEAM;
use crate::base::copy_bytes;
use crate::base::futures::try_join;
use crate::base::items::{Staging, loaded};
use crate::engine::Engine;
use crate::engine::frame::CreditClass;
use crate::engine::hosts::Hosts;
use crate::engine::received::{self, RecvBuf};
use crate::transfer::pipeline::pieces;
use crate::transfer::{self, BulkReceiver, Channel, Folding, READY_TO_SEND_LEN, Step};
use crate::{Result, Value};

/// The most that a member is sent unasked by all the others together, unless they are very many.
const EAGER_BYTES: usize = 1 << 20;

/// The bytes of a staged call's own block that are copied at a time.
const STAGED_COPY: usize = 1 << 20;

/// Participants address each other by index, from 0.
pub(super) struct Participants<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) members: Members<'a>,
    pub(super) size: usize,
    /// This PE's index.
    pub(super) me: usize,
    /// The longest slice that is sent unasked.
    eager_limit: usize,
    /// Only for an algorithm that writes each byte of the call's output once, with its final value.
    pub(super) staging: Option<&'a dyn Staging>,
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
    pub(super) fn new(call: &'a Call<'a>, members: Members<'a>, size: usize, me: usize) -> Self {
        let room = call.team.engine().limits.window(CreditClass::Eager) as usize;
        Self {
            call,
            members,
            size,
            me,
            eager_limit: transfer::eager_limit(room.min(EAGER_BYTES / size)),
            staging: None,
        }
    }

    /// The same members, for a pipeline. Each send waits for its receiver, or else the first member would
    /// run ahead and fill the others' memory.
    pub(super) fn in_step(&self) -> Self {
        Self { eager_limit: READY_TO_SEND_LEN, ..*self }
    }

    pub(super) fn staged(&self, staging: Option<&'a dyn Staging>) -> Self {
        Self { staging, ..*self }
    }

    pub(super) fn engine(&self) -> &'a Engine {
        self.call.team.engine()
    }

    pub(super) fn rank(&self, index: usize) -> usize {
        self.members.rank(index)
    }

    pub(super) fn are_few_on_one_host(&self) -> bool {
        let hosts = self.call.team.group().hosts();
        self.size <= DIRECT_TEAM
            && (1..self.size)
                .all(|index| hosts.host_of(self.rank(index)) == hosts.host_of(self.rank(0)))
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
        self.call.send(self.rank(to), Step::Data, bytes);
    }

    pub(super) fn receive(&self, from: usize) -> impl Future<Output = Result<RecvBuf>> + Send {
        self.call.receive(self.rank(from), Step::Data)
    }

    /// The other indices, from this PE's backwards, so that the PEs do not all start with the same
    /// peer.
    pub(super) fn others(&self) -> Vec<usize> {
        (1..self.size).map(|distance| self.before(distance)).collect()
    }

    pub(super) fn is_eager(&self, len: usize) -> bool {
        len <= self.eager_limit
    }

    /// Sends each listed member its slice, which that member must [fetch](Self::fetch).
    pub(super) fn send_slices(
        &self,
        sends: Vec<(usize, &[u8])>,
    ) -> impl Future<Output = Result<()>> {
        self.send_items(sends, None)
    }

    /// As `send_slices`. If the receivers fold items of `folded_size` bytes, each chunk has whole ones.
    pub(super) async fn send_items(
        &self,
        mut sends: Vec<(usize, &[u8])>,
        folded_size: Option<usize>,
    ) -> Result<()> {
        let item_size = folded_size.unwrap_or(1);
        for (to, _) in &mut sends {
            *to = self.rank(*to);
        }
        let (team, mut pes) = (self.call.team.group(), Vec::new());
        // Receivers of the same slice can share one copy of each chunk.
        for same in sends.chunk_by(|(_, one), (_, next)| std::ptr::eq(*one, *next)) {
            pes.clear();
            pes.extend(same.iter().map(|&(rank, _)| team.pe_of(rank)));
            let bytes = same[0].1;
            if !self.is_eager(bytes.len()) {
                self.call.transmit(
                    &pes,
                    Step::Data,
                    false,
                    &transfer::ready_to_send(
                        self.engine(),
                        bytes,
                        self.staging.is_some(),
                        folded_size.is_some(),
                    ),
                );
                continue;
            }
            loaded(self.staging, bytes).await;
            for chunk in transfer::chunks(self.engine(), pes[0], bytes, item_size) {
                self.call.transmit(&pes, Step::Data, false, chunk);
            }
        }
        sends.retain(|(_, bytes)| !self.is_eager(bytes.len()));
        transfer::serve(self.call, sends, item_size, self.staging).await
    }

    pub(super) async fn fetch(
        &self,
        receiver: &mut BulkReceiver<'_, Call<'a>>,
        from: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let first = self.receive(from).await?;
        // The sender chooses by its own settings. A first chunk is longer than this, unless it is the only one.
        if first.len() == READY_TO_SEND_LEN && into.len() > READY_TO_SEND_LEN {
            return receiver.fetch(self.rank(from), &first, into, folding).await;
        }
        let (start, rest) = into.split_at_mut(first.len());
        transfer::place(start, &first, folding);
        received::recycle(self.engine(), first);
        transfer::receive_chunks(self.call, self.rank(from), rest, folding).await?;
        receiver.note_received(into);
        Ok(())
    }

    /// Sends and receives concurrently. `own` is a local copy, made while the sends are in flight.
    pub(super) async fn exchange(
        &self,
        sends: Vec<(usize, &[u8])>,
        fetches: Vec<(usize, &mut [u8])>,
        mut own: Option<(&mut [u8], &[u8])>,
    ) -> Result<()> {
        // Only a lone stream between two members leaves each a core for its copy.
        let is_busy = self.size > 2 || !sends.is_empty();
        let fetching = async {
            // A staged block is copied last, since it is still being loaded.
            if let Some((into, bytes)) = own.take_if(|_| self.staging.is_none()) {
                self.call.agreed().await?;
                copy_bytes(into, bytes);
            }
            let mut receiver = BulkReceiver::new(self.call, is_busy);
            receiver.staging = self.staging;
            for (from, into) in fetches {
                self.fetch(&mut receiver, from, into, None).await?;
            }
            if let (Some((into, bytes)), Some(staging)) = (own, self.staging) {
                self.call.agreed().await?;
                copy_staged(into, bytes, staging).await;
            }
            receiver.finish().await
        };
        try_join(self.send_slices(sends), fetching).await
    }

    /// Sends `mine` to all the others, takes their blocks, and copies `mine` to `own` if there is one.
    pub(super) async fn all_gather(
        &self,
        mine: &[u8],
        mut others: Vec<(usize, &mut [u8])>,
        mut own: Option<&mut [u8]>,
    ) -> Result<()> {
        let longest = others.iter().map(|(_, block)| block.len()).fold(mine.len(), usize::max);
        let segment_len = self.shared_segment_len().unwrap_or(longest);
        // No member gets more than a segment ahead, since each waits for all.
        for segment in pieces(0..longest, segment_len, 1) {
            let within = |len: usize| segment.start.min(len)..segment.end.min(len);
            let mine_now = &mine[within(mine.len())];
            let fetches = others.iter_mut().map(|(from, block)| {
                let range = within(block.len());
                (*from, &mut block[range])
            });
            let copy = own.as_deref_mut().map(|own| (&mut own[within(mine.len())], mine_now));
            self.exchange(self.to_all(mine_now), fetches.collect(), copy).await?;
        }
        Ok(())
    }

    /// If several receivers can share one copy of a slice, the length of the segments in which it is sent unasked.
    /// All members agree on this, whatever their settings.
    pub(super) fn shared_segment_len(&self) -> Option<usize> {
        (self.size > 2 && self.are_few_on_one_host())
            .then(|| transfer::eager_limit(EAGER_BYTES / self.size))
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

async fn copy_staged(into: &mut [u8], bytes: &[u8], staging: &dyn Staging) {
    for range in pieces(0..bytes.len(), STAGED_COPY, 1) {
        let (into, bytes) = (&mut into[range.clone()], &bytes[range]);
        loaded(Some(staging), bytes).await;
        copy_bytes(into, bytes);
        staging.note_received(into);
    }
}
