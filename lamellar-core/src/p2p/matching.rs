//! Matching tagged messages with posted receives, and passing later steps to their requests.
//!
//! As in MPI, each tag has a queue of unexpected messages and a queue of posted receives.

use std::collections::VecDeque;

use lamellae::Lease;

use super::Envelope;
use super::message::{Rest, Stream, Streams, TaggedMsg};
use super::service::{FIRST_CHUNK, NEXT_CHUNK, READY_TO_SEND, WHOLE};
use super::unmatched::{ByTag, Unmatched, insert_in_order, take_first};
use crate::Error;
use crate::base::codec;
use crate::base::completion::{Completion, Key, KeyedCompletions};
use crate::base::lock::Lock;
use crate::base::wakers::WakeOnDrop;
use crate::engine::Engine;
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::service::Frame;

/// Names a send or receive request, on the PE that made it.
pub(super) type RequestKey = Key;

/// The step that ends a rendezvous early, with an error.
pub(super) const CANCEL: u32 = u32::MAX;

/// A receive. Its source is a world rank, or any.
#[derive(Clone, Copy)]
pub(super) struct PostedRecv {
    pub(super) source: Option<usize>,
    pub(super) tag: u64,
    /// Its place among the team's receives on this PE.
    order: u64,
}

impl PostedRecv {
    #[inline]
    fn fits(self, sender: usize) -> bool {
        self.source.is_none_or(|source| source == sender)
    }
}

/// A send or receive that has not completed.
#[derive(Default)]
pub(super) struct RequestState {
    /// The other PE's world rank and, once that is known, its request.
    pub(super) peer: Option<(usize, Option<RequestKey>)>,
    /// A receive's message, from its match until its future takes it.
    pub(super) message: Option<TaggedMsg>,
    pub(super) recv: Option<PostedRecv>,
    /// Each with the request that sent it, since one send may hear from several receives in turn.
    pub(super) steps: VecDeque<(u32, RequestKey, RecvBuf)>,
    pub(super) cancelled: Option<Error>,
}

impl RequestState {
    /// The world rank of the other side, unless it may be any.
    pub(super) fn awaited_pe(&self) -> Option<usize> {
        self.peer.map(|(pe, _)| pe).or(self.recv.and_then(|recv| recv.source))
    }
}

#[derive(Default)]
pub(crate) struct MatchQueues(pub(super) Lock<Queues>);

#[derive(Default)]
pub(super) struct Queues {
    pub(super) requests: KeyedCompletions<RequestState>,
    pub(super) streams: Streams,
    by_tag: ByTag,
    /// Numbers the messages and receives, in order.
    serial: u64,
}

impl Queues {
    #[inline]
    pub(super) fn request(&mut self, id: RequestKey) -> &mut RequestState {
        &mut self.requests.get(id).expect("the request is open").state
    }

    #[inline]
    fn post_receive(&mut self, source: Option<usize>, tag: u64) -> RequestKey {
        self.serial += 1;
        let recv = PostedRecv { source, tag, order: self.serial };
        let id = self.requests.open_unchanged();
        self.request(id).recv = Some(recv);
        // The newest receive needs no search for its place.
        match self.by_tag.get(tag) {
            Unmatched { messages, receives } if messages.is_empty() => {
                receives.push_back((id, recv))
            }
            _ => self.match_receive(id, &mut WakeOnDrop::default()),
        }
        id
    }

    /// Gives the receive `id` the oldest message that fits, or lets it wait.
    fn match_receive(&mut self, id: RequestKey, woken: &mut WakeOnDrop) {
        let Some(recv) = self.request(id).recv else { return };
        let Unmatched { messages, receives } = self.by_tag.get(recv.tag);
        match take_first(messages, |message| recv.fits(message.source)) {
            Some(message) => self.hand_over(id, message, woken),
            None => insert_in_order(receives, (id, recv), |(_, recv)| recv.order),
        }
    }

    /// Gives `message` to the oldest receive that it fits, or lets it wait.
    fn match_message(&mut self, message: TaggedMsg, woken: &mut WakeOnDrop) {
        let Unmatched { messages, receives } = self.by_tag.get(message.envelope.tag);
        match take_first(receives, |(_, recv)| recv.fits(message.source)) {
            Some((id, _)) => self.hand_over(id, message, woken),
            None => insert_in_order(messages, message, |message| message.arrival),
        }
    }

    fn hand_over(&mut self, id: RequestKey, message: TaggedMsg, woken: &mut WakeOnDrop) {
        let request = self.requests.get(id).expect("a posted receive is open");
        request.state.message = Some(message);
        woken.add(request.take_waker());
    }

    /// Closes a request. A message that it never took, or was still `fetching`, goes to the next receive.
    pub(super) fn close(
        &mut self,
        id: RequestKey,
        fetching: Option<TaggedMsg>,
        woken: &mut WakeOnDrop,
    ) -> Completion<RequestState> {
        let mut closed = self.requests.close(id);
        let request = &mut closed.state;
        let fetching = fetching.filter(|_| request.cancelled.is_none());
        if let Some(message) = request.message.take().or(fetching) {
            self.match_message(message, woken);
        } else if let Some(recv) = request.recv {
            self.by_tag.get(recv.tag).receives.retain(|(other, _)| *other != id);
        }
        closed
    }

    /// Withdraws the ready-to-send of a send that was dropped before any receive had taken it.
    fn withdraw(&mut self, source: usize, sender: RequestKey, woken: &mut WakeOnDrop) {
        let is_it =
            |message: &TaggedMsg| (message.source, message.sender()) == (source, Some(sender));
        self.by_tag.extract(is_it);
        let Some(id) = self.requests.find(|request| request.message.as_ref().is_some_and(is_it))
        else {
            return;
        };
        self.request(id).message = None;
        self.match_receive(id, woken);
    }
}

/// Handles any frame of a transfer. The frame has no group if its team has ended.
#[inline(always)]
pub(super) fn accept(engine: &Engine, frame: &Frame<'_>, staged: Option<Lease>) {
    let &Frame { source, header, mut body, group } = frame;
    let (WHOLE, Some(team)) = (header.tag.kind(), group) else {
        return accept_other(engine, frame, staged);
    };
    let envelope: Envelope = split(&mut body);
    let mut woken = WakeOnDrop::default();
    let queues = &mut *MatchQueues::of(team).0.lock();
    queues.serial += 1;
    let arrival = queues.serial;
    let message = || TaggedMsg { source, envelope, contents: RecvBuf::EMPTY, rest: None, arrival };
    let Unmatched { messages, receives } = queues.by_tag.get(envelope.tag);
    let message = match take_first(receives, |(_, recv)| recv.fits(source)) {
        Some((id, _)) => {
            let request = queues.requests.get(id).expect("a posted receive is open");
            woken.add(request.take_waker());
            request.state.message.get_or_insert_with(message)
        }
        None => {
            messages.push_back(message());
            messages.back_mut().expect("it has just been added")
        }
    };
    received::keep_in(&mut message.contents, engine, body, staged);
}

#[inline(never)]
fn accept_other(engine: &Engine, frame: &Frame<'_>, staged: Option<Lease>) {
    let &Frame { source, header, mut body, group } = frame;
    let kind = header.tag.kind();
    if !matches!(kind, WHOLE | FIRST_CHUNK | READY_TO_SEND) {
        return accept_later_frame(engine, *frame, staged);
    }
    let envelope = split(&mut body);
    let rest = match kind {
        WHOLE => None,
        READY_TO_SEND => Some(Box::new(Rest::Rendezvous(split(&mut body)))),
        _ => Some(Box::new(Rest::Stream {
            key: split(&mut body),
            len: header.count as usize,
            taken: Vec::new(),
        })),
    };
    let contents = received::keep(engine, body, staged);
    let mut message = TaggedMsg { source, envelope, contents, rest, arrival: 0 };
    let Some(team) = group else { return message.discard(engine, None) };
    let mut woken = WakeOnDrop::default();
    let mut queues = MatchQueues::of(team).0.lock();
    if let Some(Rest::Stream { key, .. }) = message.rest.as_deref() {
        queues.streams.insert((source, *key), Stream::default());
    }
    queues.serial += 1;
    message.arrival = queues.serial;
    queues.match_message(message, &mut woken);
}

fn accept_later_frame(engine: &Engine, frame: Frame<'_>, staged: Option<Lease>) {
    let Frame { source, header, mut body, group: Some(team) } = frame else { return };
    if header.tag.kind() == NEXT_CHUNK {
        let key = split(&mut body);
        MatchQueues::of(team).accept_chunk(source, key, received::keep(engine, body, staged));
    } else {
        let keys = split(&mut body);
        MatchQueues::of(team).accept_step(
            source,
            header.count,
            keys,
            received::keep(engine, body, staged),
        );
    }
}

#[inline(always)]
fn split<T: bytemuck::Pod>(bytes: &mut &[u8]) -> T {
    crate::engine::frame::read(bytes.split_off(..size_of::<T>()).expect("the head is whole"))
}

impl MatchQueues {
    #[inline]
    pub(super) fn of(team: &Group) -> &Self {
        team.slot()
    }

    pub(super) fn post_receive(&self, source: Option<usize>, tag: u64) -> RequestKey {
        self.0.lock().post_receive(source, tag)
    }

    fn accept_chunk(&self, source: usize, key: u64, chunk: RecvBuf) {
        let mut woken = WakeOnDrop::default();
        let Queues { streams, requests, .. } = &mut *self.0.lock();
        if let Some(stream) = streams.get_mut(&(source, key)) {
            stream.chunks.push_back(chunk);
            woken.add(requests.get(stream.receive).and_then(Completion::take_waker));
        }
    }

    /// A step names the request that it is for, or `NO_KEY`, and its own.
    fn accept_step(&self, source: usize, step: u32, [to, from]: [RequestKey; 2], bytes: RecvBuf) {
        let mut woken = WakeOnDrop::default();
        let queues = &mut *self.0.lock();
        if step == CANCEL {
            let error = codec::decode(&bytes).unwrap_or_else(|error| error);
            // A send may not know which receive has matched it.
            let is_peer = |request: &RequestState| request.peer == Some((source, Some(from)));
            let id = if queues.requests.get(to).is_some() {
                Some(to)
            } else {
                queues.requests.find(is_peer)
            };
            let Some(request) = id.and_then(|id| queues.requests.get(id)) else {
                return queues.withdraw(source, from, &mut woken);
            };
            request.state.cancelled = Some(error);
            woken.add(request.take_waker());
        } else if let Some(request) = queues.requests.get(to) {
            request.state.steps.push_back((step, from, bytes));
            woken.add(request.take_waker());
        }
    }

    pub(crate) fn wake_all(&self) {
        let mut woken = WakeOnDrop::default();
        self.0.lock().requests.wake_all(&mut woken);
    }
}

/// Discards the messages that wait for a receive, since none will come.
pub(super) fn discard_unreceived(team: &Group, engine: &Engine) {
    let messages = MatchQueues::of(team).0.lock().by_tag.extract(|_| true);
    for message in messages {
        message.discard(engine, Some(team));
    }
}

pub(crate) fn has_unreceived_slices(engine: &Engine) -> bool {
    let has_messages = |team: &Group| {
        MatchQueues::of(team).0.lock().by_tag.messages().any(|messages| !messages.is_empty())
    };
    engine.objects.groups().iter().any(|team| has_messages(team))
}

/// Makes a failure of each slice that waits for a receive, since this PE is leaving.
pub(crate) fn note_unreceived_slices(engine: &Engine) {
    for team in engine.objects.groups() {
        discard_unreceived(&team, engine);
    }
}
