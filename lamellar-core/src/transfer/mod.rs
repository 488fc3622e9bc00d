//! The bulk path: moving a long slice between PEs, in bounded memory.
//!
//! Data travels in chunks, so that the receiver copies or folds one while the sender copies the next.
//! A slice up to an eager limit is sent unasked. For a longer one the sender announces its address in a
//! ready-to-send, and the receiver asks for a few ranges at a time, which the sender sends from a poll.
//!
//! That takes two copies, on two cores. Where one copy [proves quicker](crate::engine::pull_costs), the
//! receiver pulls the bytes straight from that address, if the transport can. A future can be
//! forgotten and its slice freed, so a pull counts only once the sender has confirmed it from a later poll.
//!
//! Regions and arrays need no sender's consent, and use only the [pipeline].

pub mod pipeline;

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, Waker};

use bytemuck::{Pod, Zeroable};
use lamellae::copy::{PAGE, is_slow_distance};
use pipeline::pieces;

use crate::base::copy_bytes;
use crate::base::futures::yield_now;
use crate::base::items::{Staging, loaded};
use crate::base::time::now;
use crate::engine::Engine;
use crate::engine::frame::CreditClass;
use crate::engine::pull_costs::Class;
use crate::engine::received::{self, RecvBuf};
use crate::{Result, Team};

/// The eager limit lies between these. Above the higher, asking first adds little.
pub(crate) const LOWEST_EAGER_LIMIT: usize = 16 << 10;
const HIGHEST_EAGER_LIMIT: usize = 512 << 10;

/// The bytes of one pull. Between two, the thread does its other work.
const PULL: usize = 4 << 20;
/// The bytes that are pulled into scratch memory and then folded, while they are still cached.
const FOLDED_PULL: usize = 128 << 10;
/// The most bytes and chunks in one request, and the most requests in flight.
/// More chunks would exhaust the staging blocks of a sender with two receivers, and spill to its heap.
const RANGE: usize = 512 << 10;
const RANGE_CHUNKS: usize = 8;
const RANGES_AHEAD: usize = 3;

/// More than any header.
const HEADROOM: usize = 128;

/// The longest slice that is sent unasked, if a receiver has `room` for that.
#[inline]
pub(crate) fn eager_limit(room: usize) -> usize {
    room.clamp(LOWEST_EAGER_LIMIT, HIGHEST_EAGER_LIMIT)
}

fn longest_chunk(engine: &Engine, pe: usize) -> usize {
    engine.transport.staged_len(pe).unwrap_or(engine.limits.max_batch - HEADROOM).min(RANGE)
}

/// Cuts `bytes` into chunks of whole items, for the PE `pe`. There is always at least one.
pub(crate) fn chunks<'a>(
    engine: &Engine,
    pe: usize,
    bytes: &'a [u8],
    item_size: usize,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let len = (longest_chunk(engine, pe) / item_size).max(1) * item_size;
    (0..bytes.len().max(1))
        .step_by(len)
        .map(move |start| &bytes[start..bytes.len().min(start + len)])
}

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
    fn send(&self, to: usize, step: Step, bytes: &[u8]);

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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct ReadyToSend {
    /// 0 for staged bytes, which cannot be pulled since they are still to be loaded.
    address: usize,
    /// Whether the sender would pull in an exchange. If only one of two PEs did, both would be slow.
    would_pull: u8,
}

pub(crate) const READY_TO_SEND_LEN: usize = size_of::<ReadyToSend>();

pub(crate) fn ready_to_send(
    engine: &Engine,
    bytes: &[u8],
    is_staged: bool,
    is_folded: bool,
) -> [u8; READY_TO_SEND_LEN] {
    let class = Class { len: bytes.len(), is_folded, is_exchange: true };
    bytemuck::must_cast(ReadyToSend {
        address: if is_staged { 0 } else { bytes.as_ptr().expose_provenance() },
        would_pull: engine.pull_costs.favours_pull(class).into(),
    })
}

/// Answers the receivers of slices that have been announced, at most one to each rank.
pub(crate) async fn serve(
    channel: &impl Channel,
    mut sends: Vec<(usize, &[u8])>,
    item_size: usize,
    staging: Option<&dyn Staging>,
) -> Result<()> {
    while !sends.is_empty() {
        let only = (sends.len() == 1).then(|| sends[0].0);
        let (receiver, request) =
            poll_fn(|cx| channel.poll_receive(only, Step::Request, cx.waker())).await?;
        let index = sends
            .iter()
            .position(|&(to, _)| to == receiver)
            .expect("only a ready-to-send is answered");
        if serve_request(channel, receiver, &request, sends[index].1, item_size, staging).await {
            sends.swap_remove(index);
        }
    }
    Ok(())
}

/// Answers one request for `bytes`, and returns whether it is the receiver's last.
pub(crate) async fn serve_request(
    channel: &impl Channel,
    receiver: usize,
    request: &[u8],
    bytes: &[u8],
    item_size: usize,
    staging: Option<&dyn Staging>,
) -> bool {
    let [start, end]: [usize; 2] = bytemuck::pod_read_unaligned(request);
    loaded(staging, &bytes[start..end]).await;
    let step = if start == end { Step::Confirmation } else { Step::Data };
    let (engine, pe) = (channel.team().engine(), channel.team().group().pe_of(receiver));
    for chunk in chunks(engine, pe, &bytes[start..end], item_size) {
        channel.send(receiver, step, chunk);
    }
    end == bytes.len()
}

/// Combines the items of one byte slice into another.
#[derive(Clone, Copy)]
pub(crate) struct Folding<'a> {
    pub(crate) item_size: usize,
    /// Whether `fold` is the runtime's own, and so may be given pulled bytes that turn out not to count.
    pub(crate) is_builtin: bool,
    pub(crate) fold: &'a (dyn Fn(&mut [u8], &[u8]) + Sync),
}

/// Copies or folds the next chunks from `from` into `into`, until it is full.
pub(crate) async fn receive_chunks(
    channel: &impl Channel,
    from: usize,
    mut into: &mut [u8],
    folding: Option<Folding<'_>>,
) -> Result<()> {
    while !into.is_empty() {
        let chunk = channel.receive(from, Step::Data).await?;
        place(into.split_off_mut(..chunk.len()).expect("the chunk fits"), &chunk, folding);
        received::recycle(channel.team().engine(), chunk);
    }
    Ok(())
}

/// Fetches one slice after another. Nothing that it fetched counts before it has finished.
pub(crate) struct BulkReceiver<'a, L> {
    channel: &'a L,
    is_busy: bool,
    unconfirmed: Vec<usize>,
    /// It is told of what arrives from now on, which must thus be final.
    pub(crate) staging: Option<&'a dyn Staging>,
}

impl<'a, L: Channel> BulkReceiver<'a, L> {
    /// `is_busy` says that this PE or the senders have other slices to copy meanwhile.
    pub(crate) fn new(channel: &'a L, is_busy: bool) -> Self {
        Self { channel, is_busy, unconfirmed: Vec::new(), staging: None }
    }

    /// Copies or folds the slice that `from` has announced into `into`, which is as long.
    pub(crate) async fn fetch(
        &mut self,
        from: usize,
        ready_to_send: &[u8],
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let ReadyToSend { address, would_pull } = bytemuck::pod_read_unaligned(ready_to_send);
        let len = into.len();
        let class = Class { len, is_folded: folding.is_some(), is_exchange: self.is_busy };
        let (engine, pe) = (self.channel.team().engine(), self.channel.team().group().pe_of(from));
        let has_one_core = pe == engine.my_pe || engine.transport.shares_core(pe) == Some(true);
        let can_pull = engine.rdma
            && address != 0
            && match folding {
                Some(folding) => folding.is_builtin,
                None => !is_slow_distance(address, into.as_ptr().addr()),
            };
        let start = (can_pull && !has_one_core).then(now);
        let is_quicker = has_one_core || engine.pull_costs.favours_pull(class);
        let may_pull = can_pull && is_quicker && (would_pull != 0 || !self.is_busy);
        let pulled = if may_pull { self.pull(from, address, into, folding).await } else { 0 };
        if pulled == len {
            self.request(from, len..len);
            self.unconfirmed.push(from);
        } else {
            self.take_chunks(from, pulled, into, folding).await?;
        }
        if let Some(start) = start {
            engine.pull_costs.record(class, pulled == len, now() - start);
        }
        Ok(())
    }

    /// Asks for all but the first `pulled` bytes.
    async fn take_chunks(
        &self,
        from: usize,
        pulled: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let (engine, pe) = (self.channel.team().engine(), self.channel.team().group().pe_of(from));
        // The sender's answers confirm whatever was pulled before.
        // A sender may keep all that its receivers have asked for, so each stays near its share of the budget.
        let (chunk_len, share) =
            (longest_chunk(engine, pe), engine.limits.window(CreditClass::Eager) as usize);
        let range_len = (RANGE.min(share) / chunk_len).clamp(1, RANGE_CHUNKS) * chunk_len;
        let ranges =
            pieces(pulled..into.len(), range_len, folding.map_or(1, |folding| folding.item_size));
        let mut unrequested = ranges.clone();
        for range in unrequested.by_ref().take((share / range_len).clamp(2, RANGES_AHEAD)) {
            self.request(from, range);
        }
        for range in ranges {
            receive_chunks(self.channel, from, &mut into[range.clone()], folding).await?;
            self.note_received(&into[range]);
            if let Some(range) = unrequested.next() {
                self.request(from, range);
            }
        }
        Ok(())
    }

    /// Returns how many bytes it could pull.
    async fn pull(
        &self,
        from: usize,
        address: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> usize {
        let (engine, pe) = (self.channel.team().engine(), self.channel.team().group().pe_of(from));

        for range in pieces(0..into.len(), PULL, folding.map_or(1, |folding| folding.item_size)) {
            if range.start > 0 {
                yield_now().await;
            }
            let (start, into) = (range.start, &mut into[range]);
            let pulled = match folding {
                Some(folding) => pull_and_fold(engine, pe, address + start, into, folding),
                None if engine.transport.pull(pe, address + start, into) => into.len(),
                None => 0,
            };
            if pulled < into.len() {
                return start + pulled;
            }
            self.note_received(into);
        }
        into.len()
    }

    pub(crate) fn note_received(&self, bytes: &[u8]) {
        if let Some(staging) = self.staging {
            staging.note_received(bytes);
        }
    }

    fn request(&self, from: usize, range: Range<usize>) {
        self.channel.send(from, Step::Request, bytemuck::bytes_of(&[range.start, range.end]));
    }

    pub(crate) async fn finish(self) -> Result<()> {
        for sender in self.unconfirmed {
            self.channel.receive(sender, Step::Confirmation).await?;
        }
        Ok(())
    }
}

/// Folds the bytes at `address` on `pe` into `into`, and returns how many it could pull.
fn pull_and_fold(
    engine: &Engine,
    pe: usize,
    address: usize,
    into: &mut [u8],
    folding: Folding<'_>,
) -> usize {
    // A transport that cannot pull should cost no scratch memory.
    if !engine.transport.pull(pe, address, &mut [0]) {
        return 0;
    }
    let (mut scratch, mut pulled) = (engine.pool.take(FOLDED_PULL + PAGE), 0);
    for range in pieces(0..into.len(), FOLDED_PULL, folding.item_size) {
        // On Zen 3 the kernel's copy is up to ten times slower to a place in a page just past its source's, which
        // is where `malloc` puts a long block if the source starts a page. So the copy keeps the source's place.
        let source = address + range.start;
        scratch.resize(PAGE + range.len(), 0);
        let start = source.wrapping_sub(scratch.as_ptr().addr()) % PAGE;
        let copy = &mut scratch[start..][..range.len()];
        if !engine.transport.pull(pe, source, copy) {
            break;
        }
        pulled = range.end;
        (folding.fold)(&mut into[range], copy);
    }
    engine.pool.give(scratch);
    pulled
}

#[inline]
pub(crate) fn place(into: &mut [u8], bytes: &[u8], folding: Option<Folding<'_>>) {
    match folding {
        Some(Folding { fold, .. }) => fold(into, bytes),
        None => copy_bytes(into, bytes),
    }
}
