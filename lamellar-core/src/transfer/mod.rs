//! The bulk path: moving a long slice between PEs, in bounded memory.
//!
//! The sender of a borrowed slice announces its address in a ready-to-send. Where the transport can,
//! the receiver pulls the bytes straight from there. A future can be forgotten and its slice freed, so a
//! pull counts only once the sender has confirmed it from a later poll. Otherwise the receiver asks
//! for a few pieces at a time, and the sender sends each from a poll.
//!
//! Regions need no sender's consent, and use only the [pipeline].

pub(crate) mod pipeline;

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, Waker};

use pipeline::pieces;

use crate::base::futures::yield_now;
use crate::engine::credit::REQUEST_WEIGHT;
use crate::engine::received::{self, RecvBuf};
use crate::{Result, Team};

/// The longest slice that is cheaper to send eagerly.
pub(crate) const EAGER: usize = 16 << 10;

/// A pull into scratch memory, which should stay in the second-level cache. Shorter ones lose
/// more to system calls than they gain.
const STAGED_PULL: usize = 512 << 10;
/// A pull into place. Between two, the thread does its other work.
const DIRECT_PULL: usize = 4 << 20;
const PAGE: usize = 4096;
const LONGEST_PIECE: usize = 64 << 10;
const PIECES_AHEAD: usize = 4;
/// More than any header.
const HEADROOM: usize = 128;

/// What a message is for. Each has its own order.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Bytes, or a ready-to-send.
    Data,
    /// The range of bytes that a receiver wants. An empty one says that it has pulled them all.
    Request,
    Confirmation,
}

/// A private channel among the members of a team.
pub(crate) trait Channel: Sync + Sized {
    fn team(&self) -> &Team;

    /// Sends at once, and never waits.
    fn send(&self, to: usize, step: Step, parts: &[&[u8]]);

    /// Takes the next message from `from`, or from anyone, and says whose it is.
    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, RecvBuf)>>;

    #[inline]
    fn receive(&self, from: usize, step: Step) -> impl Future<Output = Result<RecvBuf>> + Send {
        poll_fn(move |cx| {
            self.poll_receive(Some(from), step, cx.waker()).map_ok(|(_, bytes)| bytes)
        })
    }
}

/// What a sender sends in place of a long slice.
pub(crate) fn ready_to_send(bytes: &[u8]) -> [u8; size_of::<usize>()] {
    bytes.as_ptr().expose_provenance().to_ne_bytes()
}

/// Answers the receivers of slices that have been announced, at most one to each rank.
pub(crate) async fn serve(channel: &impl Channel, mut sends: Vec<(usize, &[u8])>) -> Result<()> {
    while !sends.is_empty() {
        let only = (sends.len() == 1).then(|| sends[0].0);
        let (receiver, request) =
            poll_fn(|cx| channel.poll_receive(only, Step::Request, cx.waker())).await?;
        let index = sends
            .iter()
            .position(|&(to, _)| to == receiver)
            .expect("only a ready-to-send is answered");
        if serve_request(channel, receiver, &request, sends[index].1) {
            sends.swap_remove(index);
        }
    }
    Ok(())
}

/// Answers one request for `bytes`, and returns whether it is the receiver's last.
pub(crate) fn serve_request(
    channel: &impl Channel,
    receiver: usize,
    request: &[u8],
    bytes: &[u8],
) -> bool {
    let [start, end]: [usize; 2] = bytemuck::pod_read_unaligned(request);
    let step = if start == end { Step::Confirmation } else { Step::Data };
    channel.send(receiver, step, &[&bytes[start..end]]);
    end == bytes.len()
}

/// Combines the items of one byte slice into another.
#[derive(Clone, Copy)]
pub(crate) struct Folding<'a> {
    pub(crate) item_size: usize,
    pub(crate) fold: &'a (dyn Fn(&mut [u8], &[u8]) + Sync),
}

/// Fetches one slice after another. Nothing that it fetched counts before it has finished.
pub(crate) struct BulkReceiver<'a, L> {
    channel: &'a L,
    unconfirmed: Vec<usize>,
    scratch: Vec<u8>,
}

impl<'a, L: Channel> BulkReceiver<'a, L> {
    pub(crate) fn new(channel: &'a L) -> Self {
        Self { channel, unconfirmed: Vec::new(), scratch: Vec::new() }
    }

    /// Copies or folds the slice that `from` has announced into `into`, which is as long.
    pub(crate) async fn fetch(
        &mut self,
        from: usize,
        ready_to_send: &[u8],
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let (len, engine) = (into.len(), self.channel.team().engine());
        let item_size = folding.map_or(1, |folding| folding.item_size);
        let address: usize = bytemuck::pod_read_unaligned(ready_to_send);

        let mut pulled = 0;
        let pull_len = if folding.is_some() { STAGED_PULL } else { DIRECT_PULL };
        for range in pieces(0..len, pull_len, item_size) {
            if !engine.rdma
                || !self.pull(from, address + range.start, &mut into[range.clone()], folding)
            {
                break;
            }
            pulled = range.end;
            if pulled < len && pulled / DIRECT_PULL > range.start / DIRECT_PULL {
                yield_now().await;
            }
        }
        if pulled == len {
            self.request(from, len..len);
            self.unconfirmed.push(from);
            return Ok(());
        }

        // The sender's answers confirm whatever was pulled before.
        let piece_len = LONGEST_PIECE.min(engine.limits.max_batch - HEADROOM);
        let ranges = pieces(pulled..len, piece_len, item_size).map(|range| ((), range));
        let request = |(), range| {
            self.request(from, range);
            Ok(self.channel.receive(from, Step::Data))
        };
        let store = |piece: RecvBuf, range| {
            place(&mut into[range], &piece, folding);
            received::recycle(engine, piece);
            Ok(())
        };
        let window = PIECES_AHEAD * (piece_len + REQUEST_WEIGHT as usize);
        pipeline::run(ranges, window, request, store).await
    }

    fn pull(
        &mut self,
        from: usize,
        address: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> bool {
        let team = self.channel.team();
        let (engine, pe) = (team.engine(), team.group().pe_of(from));
        let Some(Folding { fold, .. }) = folding else {
            return engine.transport.pull(pe, address, into);
        };
        if self.scratch.is_empty() {
            self.scratch = engine.pool.take_scratch();
        }
        self.scratch.resize(self.scratch.len().max(into.len() + PAGE), 0);
        // Some processors copy several times slower if the two ends lie differently in their pages.
        let start = address.wrapping_sub(self.scratch.as_ptr().addr()) % PAGE;
        let staged = &mut self.scratch[start..][..into.len()];
        let is_pulled = engine.transport.pull(pe, address, staged);
        if is_pulled {
            fold(into, staged);
        }
        is_pulled
    }

    fn request(&self, from: usize, range: Range<usize>) {
        self.channel.send(from, Step::Request, &[bytemuck::bytes_of(&[range.start, range.end])]);
    }

    pub(crate) async fn finish(self) -> Result<()> {
        self.channel.team().engine().pool.give_scratch(self.scratch);
        for sender in self.unconfirmed {
            self.channel.receive(sender, Step::Confirmation).await?;
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn place(into: &mut [u8], bytes: &[u8], folding: Option<Folding<'_>>) {
    match folding {
        Some(Folding { fold, .. }) => fold(into, bytes),
        None => into.copy_from_slice(bytes),
    }
}
