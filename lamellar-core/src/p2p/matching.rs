//! Matching tagged messages with posted receives, and passing later steps to their requests.
//!
//! As in MPI, each tag has a queue of unexpected messages and a queue of posted receives.

use std::collections::VecDeque;

use super::Envelope;
use crate::base::IdMap;
use crate::base::codec;
use crate::base::completion::{Completion, Key, KeyedCompletions};
use crate::base::lock::Lock;
use crate::base::wakers::WakeOnDrop;
use crate::engine::frame::{CreditClass, Header};
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{Engine, credit, unobserved};
use crate::{Error, ErrorKind};

/// Names a send or receive request, on the PE that made it.
pub(super) type RequestKey = Key;

/// The step that ends a rendezvous early, with an error.
pub(super) const CANCEL: u32 = u32::MAX;

/// The credit that a message with `len` bytes of data takes.
pub(super) fn cost(len: usize) -> u64 {
    (len + size_of::<TaggedMsg>()) as u64
}

pub(super) struct TaggedMsg {
    /// A world rank.
    pub(super) source: usize,
    pub(super) envelope: Envelope,
    /// The data, or a ready-to-send.
    pub(super) contents: RecvBuf,
    /// The send request, if `contents` is a ready-to-send.
    pub(super) sender: Option<RequestKey>,
    /// Its place among all the team's messages to this PE.
    arrival: u64,
}

impl TaggedMsg {
    /// Drops a message that no receive will take, and reports that unless a member has failed.
    fn discard(self, engine: &Engine, team: &Group) {
        self.release_credit(engine);
        if team.failed_member().is_none() {
            let (Envelope { tag, len, item }, pe, to) = (self.envelope, self.source, engine.my_pe);
            let text =
                format!("PE {pe} sent {len} × {item} with tag {tag}, which PE {to} never received");
            unobserved::note_failure(engine, team, Error::on_pe(ErrorKind::Mismatch, pe, text));
        }
    }

    /// Tells the sender that the message no longer waits here.
    pub(super) fn release_credit(&self, engine: &Engine) {
        if self.sender.is_none() {
            credit::release(engine, self.source, CreditClass::Eager, cost(self.contents.len()));
        }
    }
}

/// A receive. Its source is a world rank, or any.
#[derive(Clone, Copy)]
pub(super) struct PostedRecv {
    pub(super) source: Option<usize>,
    pub(super) tag: u64,
    /// Its place among the team's receives on this PE.
    order: u64,
}

impl PostedRecv {
    fn fits(self, message: &TaggedMsg) -> bool {
        self.source.is_none_or(|source| source == message.source)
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

/// What waits under one tag. No message here fits any receive here.
#[derive(Default)]
struct Unmatched {
    messages: VecDeque<TaggedMsg>,
    receives: VecDeque<(RequestKey, PostedRecv)>,
}

#[derive(Default)]
pub(crate) struct MatchQueues(pub(super) Lock<Queues>);

#[derive(Default)]
pub(super) struct Queues {
    pub(super) requests: KeyedCompletions<RequestState>,
    by_tag: IdMap<u64, Unmatched>,
    /// Numbers the messages and receives, in order.
    serial: u64,
}

impl Queues {
    pub(super) fn post_receive(
        &mut self,
        source: Option<usize>,
        tag: u64,
        woken: &mut WakeOnDrop,
    ) -> RequestKey {
        self.serial += 1;
        let recv = PostedRecv { source, tag, order: self.serial };
        let id = self.requests.open(RequestState { recv: Some(recv), ..RequestState::default() });
        self.match_receive(id, recv, woken);
        id
    }

    fn with_tag<T>(&mut self, tag: u64, change: impl FnOnce(&mut Unmatched) -> T) -> T {
        let unmatched = self.by_tag.entry(tag).or_default();
        let result = change(unmatched);
        if unmatched.messages.is_empty() && unmatched.receives.is_empty() {
            self.by_tag.remove(&tag);
        }
        result
    }

    /// Gives the receive `id` the oldest message that fits, or lets it wait.
    fn match_receive(&mut self, id: RequestKey, recv: PostedRecv, woken: &mut WakeOnDrop) {
        let found = self.with_tag(recv.tag, |unmatched| {
            let found = unmatched.messages.iter().position(|message| recv.fits(message));
            if found.is_none() {
                let at = unmatched.receives.partition_point(|(_, other)| other.order < recv.order);
                unmatched.receives.insert(at, (id, recv));
            }
            unmatched.messages.remove(found?)
        });
        if let Some(message) = found {
            self.hand_over(id, message, woken);
        }
    }

    /// Gives `message` to the oldest receive that it fits, or lets it wait.
    fn match_message(&mut self, message: TaggedMsg, woken: &mut WakeOnDrop) {
        let found = self.with_tag(message.envelope.tag, |unmatched| {
            if let Some(index) = unmatched.receives.iter().position(|(_, recv)| recv.fits(&message))
            {
                return unmatched.receives.remove(index).map(|(id, _)| (id, message));
            }
            let at =
                unmatched.messages.partition_point(|earlier| earlier.arrival < message.arrival);
            unmatched.messages.insert(at, message);
            None
        });
        if let Some((id, message)) = found {
            self.hand_over(id, message, woken);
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
            self.with_tag(recv.tag, |unmatched| {
                unmatched.receives.retain(|(other, _)| *other != id)
            });
        }
        closed
    }

    /// Withdraws the ready-to-send of a send that was dropped before any receive had taken it.
    fn withdraw(&mut self, source: usize, sender: RequestKey, woken: &mut WakeOnDrop) {
        let is_it =
            |message: &TaggedMsg| (message.source, message.sender) == (source, Some(sender));
        for unmatched in self.by_tag.values_mut() {
            unmatched.messages.retain(|message| !is_it(message));
        }
        let Some(id) = self.requests.find(|request| request.message.as_ref().is_some_and(is_it))
        else {
            return;
        };
        let request = &mut self.requests.get(id).expect("it has just been found").state;
        request.message = None;
        if let Some(recv) = request.recv {
            self.match_receive(id, recv, woken);
        }
    }
}

/// `header.count` is 1 if the message holds a ready-to-send. There is no team if it has ended.
pub(super) fn accept_message(
    engine: &Engine,
    team: Option<&Group>,
    source: usize,
    header: Header,
    body: &[u8],
) {
    let (envelope, mut contents) = body.split_at(size_of::<Envelope>());
    let sender = (header.count == 1).then(|| split_id(&mut contents));
    let envelope = bytemuck::pod_read_unaligned(envelope);
    let message = TaggedMsg {
        source,
        envelope,
        contents: received::copy(engine, contents),
        sender,
        arrival: 0,
    };
    let Some(team) = team else { return message.discard(engine, &engine.world) };
    let mut woken = WakeOnDrop::default();
    let mut queues = MatchQueues::of(team).0.lock();
    queues.serial += 1;
    let arrival = queues.serial;
    queues.match_message(TaggedMsg { arrival, ..message }, &mut woken);
}

fn split_id(bytes: &mut &[u8]) -> RequestKey {
    bytemuck::pod_read_unaligned(
        bytes.split_off(..size_of::<RequestKey>()).expect("an id is there"),
    )
}

impl MatchQueues {
    pub(super) fn of(team: &Group) -> &Self {
        team.slot()
    }

    /// A step's body starts with the keys of the request that it is for, or `NO_KEY`, and of its own.
    pub(crate) fn accept_step(&self, engine: &Engine, source: usize, step: u32, mut body: &[u8]) {
        let (to, from) = (split_id(&mut body), split_id(&mut body));
        let bytes = received::copy(engine, body);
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
    let mut messages = Vec::new();
    MatchQueues::of(team).0.lock().by_tag.retain(|_, unmatched| {
        messages.extend(unmatched.messages.drain(..));
        !unmatched.receives.is_empty()
    });
    for message in messages {
        message.discard(engine, team);
    }
}

pub(crate) fn has_unreceived_slices(engine: &Engine) -> bool {
    let has_messages = |unmatched: &Unmatched| !unmatched.messages.is_empty();
    engine
        .objects
        .groups()
        .iter()
        .any(|team| MatchQueues::of(team).0.lock().by_tag.values().any(has_messages))
}

/// Makes a failure of each slice that waits for a receive, since this PE is leaving.
pub(crate) fn note_unreceived_slices(engine: &Engine) {
    for team in engine.objects.groups() {
        discard_unreceived(&team, engine);
    }
}
