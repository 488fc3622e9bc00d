//! Moving a long borrowed slice to a PE that is ready for it, in bounded memory.
//!
//! The sender offers the slice's address. Where the transport can, the receiver pulls the bytes
//! straight from there. A future can be forgotten and its slice freed, so a pull counts only once
//! the sender has confirmed it from a later poll. Otherwise the receiver asks for a few pieces at a
//! time, and the sender sends each from a poll.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::task::{Poll, Waker};

use crate::engine::received::{self, RecvBuf};
use crate::{Result, Team};

/// The longest slice that is cheaper to send unasked.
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
    /// Bytes, or an offer.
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

/// Answers the receivers of slices that have been offered, at most one to each rank.
pub(crate) async fn serve(channel: &impl Channel, mut sends: Vec<(usize, &[u8])>) -> Result<()> {
    while !sends.is_empty() {
        let only = (sends.len() == 1).then(|| sends[0].0);
        let (receiver, request) =
            poll_fn(|cx| channel.poll_receive(only, Step::Request, cx.waker())).await?;
        let index =
            sends.iter().position(|&(to, _)| to == receiver).expect("only an offer is answered");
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

    /// Copies or folds the slice that `from` has offered into `into`, which is as long.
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
        let expected =
            pieces(pulled..len, LONGEST_PIECE.min(engine.limits.max_batch - HEADROOM), item_size);
        let mut unrequested = expected.clone();
        unrequested.by_ref().take(PIECES_AHEAD).for_each(|range| self.request(from, range));
        for range in expected {
            let piece = self.channel.receive(from, Step::Data).await?;
            unrequested.next().into_iter().for_each(|range| self.request(from, range));
            place(&mut into[range], &piece, folding);
            received::recycle(engine, piece);
        }
        Ok(())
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

/// Cuts `whole` into ranges of whole items, each of about `len` bytes.
pub(crate) fn pieces(
    whole: Range<usize>,
    len: usize,
    item_size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone + Send {
    let (len, end) = ((len / item_size).max(1) * item_size, whole.end);
    whole.step_by(len).map(move |start| start..end.min(start + len))
}

async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs two futures side by side, until both succeed or one fails.
pub(crate) async fn both(
    first: impl Future<Output = Result<()>>,
    second: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let (mut first_done, mut second_done) = (false, false);
    poll_fn(|cx| {
        first_done = first_done || first.as_mut().poll(cx)?.is_ready();
        second_done = second_done || second.as_mut().poll(cx)?.is_ready();
        if first_done && second_done { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}
