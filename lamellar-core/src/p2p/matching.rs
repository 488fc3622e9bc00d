//! Matching messages with receives, and sorting the steps of rendezvouss.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use super::Envelope;
use crate::base::codec;
use crate::base::lock::Lock;
use crate::base::wakers::WakeOnDrop;
use crate::engine::frame::{CreditClass, Header};
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{Engine, credit, unobserved};
use crate::{Error, ErrorKind};

/// Names one side of a rendezvous, on the PE that holds it. Later rendezvouss have higher numbers.
pub(super) type RendezvousId = u64;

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
    /// The data, or an offer.
    pub(super) contents: RecvBuf,
    /// The sender's side of the rendezvous, if `contents` is an offer.
    pub(super) sender: Option<RendezvousId>,
    /// Its place among all the team's messages to this PE.
    arrival: u64,
}

impl TaggedMsg {
    /// Gives up on a receive for it, and reports that unless it follows from a member's failure.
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
}

impl PostedRecv {
    fn fits(self, message: &TaggedMsg) -> bool {
        self.source.is_none_or(|source| source == message.source)
    }
}

/// One side of a rendezvous.
#[derive(Default)]
pub(super) struct RequestState {
    /// The other side's world rank and, once that is known, its id.
    pub(super) peer: Option<(usize, Option<RendezvousId>)>,
    /// A receive's message, from its match until its future takes it.
    pub(super) message: Option<TaggedMsg>,
    pub(super) recv: Option<PostedRecv>,
    /// Each with the side that sent it, since one send may hear from several receives in turn.
    pub(super) steps: VecDeque<(u32, RendezvousId, RecvBuf)>,
    pub(super) cancelled: Option<Error>,
    pub(super) waker: Option<Waker>,
}

/// What waits under one tag. No message here fits any receive here.
#[derive(Default)]
struct Unmatched {
    messages: VecDeque<TaggedMsg>,
    receives: VecDeque<(RendezvousId, PostedRecv)>,
}

#[derive(Default)]
pub(crate) struct MatchQueues(pub(super) Lock<Queues>);

#[derive(Default)]
pub(super) struct Queues {
    pub(super) requests: BTreeMap<RendezvousId, RequestState>,
    by_tag: BTreeMap<u64, Unmatched>,
    serial: u64,
}

impl Queues {
    pub(super) fn open(&mut self, request: RequestState) -> RendezvousId {
        self.serial += 1;
        self.requests.insert(self.serial, request);
        self.serial
    }

    fn under<T>(&mut self, tag: u64, change: impl FnOnce(&mut Unmatched) -> T) -> T {
        let unmatched = self.by_tag.entry(tag).or_default();
        let result = change(unmatched);
        if unmatched.messages.is_empty() && unmatched.receives.is_empty() {
            self.by_tag.remove(&tag);
        }
        result
    }

    /// Gives the receive `id` the oldest message that fits, or lets it wait.
    pub(super) fn match_receive(
        &mut self,
        id: RendezvousId,
        recv: PostedRecv,
        woken: &mut WakeOnDrop,
    ) {
        let found = self.under(recv.tag, |unmatched| {
            let found = unmatched.messages.iter().position(|message| recv.fits(message));
            if found.is_none() {
                let at = unmatched.receives.partition_point(|(earlier, _)| *earlier < id);
                unmatched.receives.insert(at, (id, recv));
            }
            unmatched.messages.remove(found?)
        });
        found.into_iter().for_each(|message| self.hand_over(id, message, woken));
    }

    /// Gives `message` to the oldest receive that it fits, or lets it wait.
    fn match_message(&mut self, message: TaggedMsg, woken: &mut WakeOnDrop) {
        let found = self.under(message.envelope.tag, |unmatched| {
            if let Some(index) = unmatched.receives.iter().position(|(_, recv)| recv.fits(&message))
            {
                return unmatched.receives.remove(index).map(|(id, _)| (id, message));
            }
            let at =
                unmatched.messages.partition_point(|earlier| earlier.arrival < message.arrival);
            unmatched.messages.insert(at, message);
            None
        });
        found.into_iter().for_each(|(id, message)| self.hand_over(id, message, woken));
    }

    fn hand_over(&mut self, id: RendezvousId, message: TaggedMsg, woken: &mut WakeOnDrop) {
        let request = self.requests.get_mut(&id).expect("a waiting receive has a side");
        request.message = Some(message);
        woken.add(request.waker.take());
    }

    /// Closes a side. A message that it never took, or was still `fetching`, goes to the next receive.
    pub(super) fn close(
        &mut self,
        id: RendezvousId,
        fetching: Option<TaggedMsg>,
        woken: &mut WakeOnDrop,
    ) -> RequestState {
        let mut request = self.requests.remove(&id).expect("a side is closed once");
        match (
            request.message.take().or(fetching.filter(|_| request.cancelled.is_none())),
            request.recv,
        ) {
            (Some(message), _) => self.match_message(message, woken),
            (None, Some(recv)) => self
                .under(recv.tag, |unmatched| unmatched.receives.retain(|(other, _)| *other != id)),
            (None, None) => {}
        }
        request
    }

    /// Withdraws the offer of a send that was dropped before any receive had taken it.
    fn withdraw(&mut self, source: usize, sender: RendezvousId, woken: &mut WakeOnDrop) {
        let is_it =
            |message: &TaggedMsg| (message.source, message.sender) == (source, Some(sender));
        self.by_tag
            .values_mut()
            .for_each(|unmatched| unmatched.messages.retain(|message| !is_it(message)));
        let matched = self.requests.iter_mut().find_map(|(&id, request)| {
            request.message.take_if(|message| is_it(message)).and(Some((id, request.recv?)))
        });
        matched.into_iter().for_each(|(id, recv)| self.match_receive(id, recv, woken));
    }
}

/// `header.count` is 1 if the message holds an offer. There is no team if it has ended.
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

fn split_id(bytes: &mut &[u8]) -> RendezvousId {
    bytemuck::pod_read_unaligned(
        bytes.split_off(..size_of::<RendezvousId>()).expect("an id is there"),
    )
}

impl MatchQueues {
    pub(super) fn of(team: &Group) -> &Self {
        team.slot()
    }

    /// A step's body starts with the ids of the receiving side, or 0, and of the sending side.
    pub(crate) fn accept_step(&self, engine: &Engine, source: usize, step: u32, mut body: &[u8]) {
        let (to, from) = (split_id(&mut body), split_id(&mut body));
        let bytes = received::copy(engine, body);
        let mut woken = WakeOnDrop::default();
        let queues = &mut *self.0.lock();
        if step == CANCEL {
            let error = codec::decode(&bytes).unwrap_or_else(|error| error);
            // A send may not know which receive has its offer.
            let request = match queues.requests.contains_key(&to) {
                true => queues.requests.get_mut(&to),
                false => queues
                    .requests
                    .values_mut()
                    .find(|request| request.peer == Some((source, Some(from)))),
            };
            let Some(request) = request else { return queues.withdraw(source, from, &mut woken) };
            request.cancelled = Some(error);
            woken.add(request.waker.take());
        } else if let Some(request) = queues.requests.get_mut(&to) {
            request.steps.push_back((step, from, bytes));
            woken.add(request.waker.take());
        }
    }

    pub(crate) fn wake_all(&self) {
        let mut woken = WakeOnDrop::default();
        self.0.lock().requests.values_mut().for_each(|request| woken.add(request.waker.take()));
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
