//! A send or receive request of a tagged transfer.
//!
//! A short slice is sent [eagerly](eager), if there is credit. Any other is announced by a ready-to-send, and the
//! matching receive then fetches it through the [bulk path](crate::transfer).

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use lamellae::newer_std::pop_front_if;

use super::matching::{CANCEL, MatchQueues, PostedRecv, Queues, RequestKey, RequestState};
use super::message::{self, Rest, TaggedMsg};
use super::service::{P2pService, READY_TO_SEND, RENDEZVOUS_STEP};
use super::{Envelope, Pair, Received, eager};
use crate::base::codec;
use crate::base::completion::NO_KEY;
use crate::base::copy_bytes;
use crate::base::items::Staging;
use crate::base::records::Subject;
use crate::base::type_mark::TypeMark;
use crate::base::wakers::WakeOnDrop;
use crate::engine::frame::Header;
use crate::engine::received::{self, RecvBuf};
use crate::engine::waits::Wait;
use crate::engine::{credit, departure, link};
use crate::transfer::{self, BulkReceiver, Channel, LOWEST_EAGER_LIMIT, Step};
use crate::{Error, ErrorKind, Result, Team};

/// If it is dropped unfinished, a send is cancelled, and a receive leaves its message to the next.
pub(super) struct Rendezvous<'a> {
    team: Cow<'a, Team>,
    /// `NO_KEY` once the request is closed.
    id: RequestKey,
    /// The message whose data a receive is still taking.
    fetching: Option<Box<TaggedMsg>>,
    is_send: bool,
    ended: bool,
    wait: Wait,
}

impl<'a> Rendezvous<'a> {
    /// Sends a message. Returns a rendezvous if the receiver has to fetch `bytes`.
    ///
    /// The envelope comes as its fields, which stay in registers. Copying a whole one would stall store forwarding.
    #[inline]
    #[track_caller]
    pub(super) fn post_send(
        team: &'a Team,
        to: usize,
        (tag, len): (u64, usize),
        item: TypeMark,
        bytes: &[u8],
        is_staged: bool,
    ) -> Result<Option<Box<Self>>> {
        let pe = team.to_world(to)?;
        if let Some(departure) = team.engine().departure(pe) {
            return Err(departure.clone());
        }
        let is_short = bytes.len() <= LOWEST_EAGER_LIMIT;
        if is_short && eager::try_send(team, pe, Envelope { tag, len, item }, bytes) {
            return Ok(None);
        }
        Ok(Self::send_or_announce(team, pe, (tag, len), item, bytes, is_staged))
    }

    #[inline(never)]
    #[track_caller]
    fn send_or_announce(
        team: &'a Team,
        pe: usize,
        (tag, len): (u64, usize),
        item: TypeMark,
        bytes: &[u8],
        is_staged: bool,
    ) -> Option<Box<Self>> {
        let envelope = Envelope { tag, len, item };
        if eager::try_send(team, pe, envelope, bytes) {
            return None;
        }
        let request = RequestState { peer: Some((pe, None)), ..RequestState::default() };
        let id = MatchQueues::of(team.group()).0.lock().requests.open(request);
        let (engine, header) = (team.engine(), Header::alone(READY_TO_SEND, team.id(), 0));
        P2pService::of(engine).open_sends.fetch_add(1, Relaxed);
        P2pService::of(engine).count_sent(pe);
        let head = Pair(Pair(header, envelope), id);
        link::transmit(
            engine,
            pe,
            &[bytemuck::bytes_of(&head), &transfer::ready_to_send(engine, bytes, is_staged, false)],
        );
        link::request_order(engine);
        Some(Box::new(Self::new(team, id, true)))
    }

    /// Begins a receive. It is inlined so that the value is built in its future, and not copied there.
    #[inline(always)]
    #[track_caller]
    pub(super) fn post_receive(team: &'a Team, source: Option<usize>, tag: u64) -> Result<Self> {
        Ok(Self::new(team, Self::open_receive(team, source, tag)?, false))
    }

    fn open_receive(team: &Team, source: Option<usize>, tag: u64) -> Result<RequestKey> {
        team.engine().check_process()?;
        let source = source.map(|rank| team.to_world(rank)).transpose()?;
        Ok(MatchQueues::of(team.group()).post_receive(source, tag))
    }

    #[inline]
    #[track_caller]
    fn new(team: &'a Team, id: RequestKey, is_send: bool) -> Self {
        Self {
            team: Cow::Borrowed(team),
            id,
            fetching: None,
            is_send,
            ended: false,
            wait: Wait::new(),
        }
    }

    /// Moves a request that has just been posted to a value that keeps its team alive.
    #[track_caller]
    pub(super) fn into_owned(mut self) -> Rendezvous<'static> {
        let (team, id) =
            (Cow::Owned((*self.team).clone()), std::mem::replace(&mut self.id, NO_KEY));
        Rendezvous {
            team,
            id,
            fetching: None,
            is_send: self.is_send,
            ended: false,
            wait: Wait::new(),
        }
    }

    /// Waits for the message of a receive. If that has all its data, and that is of `item`s and fits
    /// `room`, it completes the receive under the same lock. Otherwise it gives `None`, and the message
    /// is to be [taken](Self::take_message).
    pub(super) fn poll_whole(
        &mut self,
        waker: &Waker,
        item: TypeMark,
        (room, room_items): (&mut [u8], usize),
    ) -> Poll<Result<Option<Received>>> {
        let (id, engine, mut _waker) = (self.id, self.team.engine(), None);
        // Returning this from `take` would stall store forwarding.
        let mut taken = None;
        let take = |queues: &mut Queues| {
            let request = queues.request(id);
            let message = request.message.as_mut()?;
            let is_plain = message.rest.is_none()
                && message.envelope.item == item
                && message.envelope.len <= room_items;
            let Some(into) = room.get_mut(..message.contents.len()).filter(|_| is_plain) else {
                return Some(());
            };

            copy_bytes(into, &message.contents);
            taken = Some((message.source, message.envelope.len, into.len()));
            received::recycle_in_place(engine, &mut message.contents);
            (request.message, request.recv) = (None, None);
            _waker = queues.requests.close_unchanged(id);
            Some(())
        };
        ready!(self.poll_request(waker, true, take))?;
        let Some((source, len, bytes)) = taken else { return Poll::Ready(Ok(None)) };
        // An answer often follows at once.
        link::prepare(engine, source);
        credit::release_eager(engine, source, message::cost(bytes));
        self.id = NO_KEY;
        Poll::Ready(Ok(Some(Received { source: self.team.group().rank_of(source), len })))
    }

    /// Waits for the message of a receive of `item`s, which have the type `name`.
    pub(super) async fn take_message(
        &mut self,
        item: TypeMark,
        name: &str,
    ) -> Result<(Received, TaggedMsg)> {
        let take = |queues: &mut Queues| {
            let request = queues.request(self.id);
            let message = request.message.take()?;
            (request.recv, request.peer) = (None, Some((message.source, message.sender())));
            Some(message)
        };
        let message = poll_fn(|cx| self.poll_request(cx.waker(), true, take)).await?;
        let (Envelope { tag, len, item: sent }, pe) = (message.envelope, message.source);
        if sent != item {
            let text = format!(
                "PE {pe} sent {len} × {sent} with tag {tag}, but the receive is for {name}"
            );
            return Err(self.refuse(message, Error::on_pe(ErrorKind::Mismatch, pe, text)));
        }
        Ok((Received { source: self.team.group().rank_of(pe), len }, message))
    }

    /// Completes a receive. `into` has the length of the message's data.
    pub(super) async fn take_data(
        &mut self,
        message: TaggedMsg,
        into: &mut [u8],
        staging: Option<&dyn Staging>,
    ) -> Result<()> {
        let message = self.fetching.insert(Box::new(message));
        let taken = match message.rest.as_deref() {
            None => {
                copy_bytes(into, &message.contents);
                Ok(())
            }
            Some(Rest::Stream { .. }) => self.take_stream(into).await,
            Some(Rest::Rendezvous(_)) => self.fetch(into, staging).await,
        };
        if let Some(message) = self.fetching.take() {
            message.release(self.team.engine(), Some(self.team.group()));
        }
        self.ended = true;
        taken
    }

    async fn take_stream(&mut self, mut into: &mut [u8]) -> Result<()> {
        let mut place = |chunk: &[u8]| {
            copy_bytes(into.split_off_mut(..chunk.len()).expect("the chunk fits"), chunk);
            into.is_empty()
        };
        let message = self.fetching.as_deref().expect("there is a message");
        let Some(Rest::Stream { key, taken, .. }) = message.rest.as_deref() else {
            unreachable!("it is a stream")
        };
        let (id, name) = (self.id, (message.source, *key));
        let mut is_full = place(&message.contents);
        for chunk in taken {
            is_full = place(chunk);
        }
        let next = |queues: &mut Queues| {
            let stream = queues.streams.get_mut(&name).expect("the stream lasts until its release");
            stream.receive = id;
            stream.chunks.pop_front()
        };
        while !is_full {
            let chunk = poll_fn(|cx| self.poll_request(cx.waker(), true, next)).await?;
            is_full = place(&chunk);
            if let Some(Rest::Stream { taken, .. }) =
                self.fetching.as_mut().and_then(|it| it.rest.as_deref_mut())
            {
                taken.push(chunk);
            }
        }
        Ok(())
    }

    async fn fetch(&self, into: &mut [u8], staging: Option<&dyn Staging>) -> Result<()> {
        let message = self.fetching.as_ref().expect("there is a ready-to-send");
        let sender = self.team.group().rank_of(message.source);
        let is_sending = P2pService::of(self.team.engine()).open_sends.load(Relaxed) > 0;
        let mut receiver = BulkReceiver::new(self, is_sending);
        receiver.staging = staging;
        receiver.fetch(sender, &message.contents, into, None).await?;
        receiver.finish().await?;
        self.send(sender, Step::Confirmation, &[]);
        Ok(())
    }

    /// Completes a send that has announced `bytes`.
    pub(super) async fn serve(
        mut self,
        to: usize,
        bytes: &[u8],
        staging: Option<Arc<dyn Staging>>,
    ) -> Result<()> {
        let next = |queues: &mut Queues| {
            let request = queues.request(self.id);
            let (step, from, range) = request.steps.pop_front()?;
            request.peer = request.peer.map(|(pe, _)| (pe, Some(from)));
            Some((step == Step::Request as u32).then_some(range))
        };
        // A sender does not spin, since it may be joined with a receive that has data to take.
        while let Some(range) = poll_fn(|cx| self.poll_request(cx.waker(), false, next)).await? {
            transfer::serve_request(&self, to, &range, bytes, 1, staging.as_deref()).await;
        }
        self.ended = true;
        Ok(())
    }

    /// Discards `message`, and fails its sender with `error` if that is waiting.
    #[cold]
    pub(super) fn refuse(&mut self, message: TaggedMsg, error: Error) -> Error {
        if let Some(sender) = message.sender() {
            self.cancel(Some((message.source, Some(sender))), &error);
        }
        message.release(self.team.engine(), Some(self.team.group()));
        self.ended = true;
        error
    }

    fn cancel(&self, peer: Option<(usize, Option<RequestKey>)>, error: &Error) {
        self.send_step(peer, CANCEL, &codec::encode_own(error));
    }

    fn send_step(&self, peer: Option<(usize, Option<RequestKey>)>, step: u32, bytes: &[u8]) {
        let Some((pe, theirs)) = peer else { return };
        let header = Header::alone(RENDEZVOUS_STEP, self.team.id(), step);
        let (engine, head) =
            (self.team.engine(), Pair(header, [theirs.unwrap_or(NO_KEY), self.id]));
        P2pService::of(engine).count_sent(pe);
        link::transmit_data(engine, &[pe], bytemuck::bytes_of(&head), bytes);
        // A receive that follows a barrier must not take a slice that was withdrawn before it.
        link::request_order(engine);
    }

    /// Waits until `ready` gives a value, or it never can.
    #[inline(always)]
    fn poll_request<T>(
        &self,
        waker: &Waker,
        may_spin: bool,
        mut ready: impl FnMut(&mut Queues) -> Option<T>,
    ) -> Poll<Result<T>> {
        let engine = self.team.engine();
        engine.check_process()?;
        let queues = MatchQueues::of(self.team.group());
        let mut poll = |waker: Option<&Waker>| {
            let queues = &mut *queues.0.lock();
            match (ready(queues), waker) {
                (Some(value), _) => Poll::Ready(Ok(value)),
                (None, None) => Poll::Pending,
                (None, Some(waker)) => self.wait_or_fail(queues, waker).map(Err),
            }
        };
        let is_near = || {
            let awaited = queues.0.lock().request(self.id).awaited_pe();
            awaited.is_some_and(|pe| engine.transport.is_running(pe))
        };
        let poll =
            if may_spin { engine.poll_busily(waker, &is_near, poll) } else { poll(Some(waker)) };
        if poll.is_pending() {
            engine.about_to_wait();
        } else {
            self.wait.end(engine);
        }
        poll
    }

    /// Registers `waker`, and gives the reason if the request can never complete.
    fn wait_or_fail(&self, queues: &mut Queues, waker: &Waker) -> Poll<Error> {
        let (team, engine) = (self.team.group(), self.team.engine());
        let completion = queues.requests.get(self.id).expect("the request is open");
        let request = &completion.state;
        match (request.peer, request.recv) {
            (Some((with, _)), _) => self.wait.on(engine, Subject::Transfer { with }),
            (None, Some(PostedRecv { source: from, tag, .. })) => {
                self.wait.on(engine, Subject::TaggedMsg { from, tag });
            }
            (None, None) => {}
        }
        let failure = match request.awaited_pe() {
            Some(pe) => request.cancelled.clone().or_else(|| departure::failure_of(engine, pe)),
            None => team.failed_member().cloned(),
        };
        completion.register(waker);
        failure.map_or(Poll::Pending, Poll::Ready)
    }

    #[inline(never)]
    fn close(&mut self) {
        if self.team.engine().is_forked() {
            return;
        }
        self.wait.end(self.team.engine());
        if self.is_send {
            P2pService::of(self.team.engine()).open_sends.fetch_sub(1, Relaxed);
        }
        let mut woken = WakeOnDrop::default();
        let (is_fetching, fetching) = (self.fetching.is_some(), self.fetching.take().map(|it| *it));
        let request =
            MatchQueues::of(self.team.group()).0.lock().close(self.id, fetching, &mut woken).state;
        if !self.ended && !is_fetching && request.peer.is_some() {
            let pe = self.team.engine().my_pe;
            let text = format!("PE {pe} dropped its side of a transfer unfinished");
            self.cancel(request.peer, &Error::on_pe(ErrorKind::Mismatch, pe, text));
        }
    }
}

/// A rendezvous has two sides, so ranks mean nothing to it.
impl Channel for Rendezvous<'_> {
    fn team(&self) -> &Team {
        &self.team
    }

    fn send(&self, _: usize, step: Step, bytes: &[u8]) {
        let peer = MatchQueues::of(self.team.group()).0.lock().request(self.id).peer;
        self.send_step(peer, step as u32, bytes);
    }

    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, RecvBuf)>> {
        let next = |queues: &mut Queues| {
            pop_front_if(&mut queues.request(self.id).steps, |(arrived, ..)| {
                *arrived == step as u32
            })
        };
        self.poll_request(waker, true, next)
            .map_ok(|(.., bytes)| (from.expect("a rendezvous names its peer"), bytes))
    }
}

impl Drop for Rendezvous<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.id != NO_KEY {
            self.close();
        }
    }
}
