//! A send or receive request of a tagged transfer.
//!
//! A short slice is sent eagerly, if there is credit. Any other is announced by a ready-to-send, and the
//! matching receive then fetches it through the [bulk path](crate::transfer).

use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::matching::{self, CANCEL, MatchQueues, PostedRecv, RequestKey, RequestState, TaggedMsg};
use super::service::{P2pService, RENDEZVOUS_STEP, TAGGED_MSG};
use super::{Envelope, Received};
use crate::base::codec;
use crate::base::completion::{Completion, NO_KEY};
use crate::base::records::Subject;
use crate::base::type_mark::TypeMark;
use crate::base::wakers::WakeOnDrop;
use crate::engine::frame::Header;
use crate::engine::received::{self, RecvBuf};
use crate::engine::waits::Wait;
use crate::engine::{credit, departure, link};
use crate::transfer::{self, BulkReceiver, Channel, EAGER, Step};
use crate::{Error, ErrorKind, Result, Team};

/// If it is dropped unfinished, a send is cancelled, and a receive leaves its message to the next.
pub(super) struct Rendezvous {
    team: Team,
    id: RequestKey,
    /// The ready-to-send whose data a receive is fetching.
    fetching: Option<TaggedMsg>,
    ended: bool,
    wait: Wait,
}

impl Rendezvous {
    /// Sends a message. Returns a rendezvous if the receiver has to fetch `bytes`.
    #[track_caller]
    pub(super) fn post_send(
        team: &Team,
        to: usize,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Result<Option<Self>> {
        let (engine, pe) = (team.engine(), team.to_world(to)?);
        if let Some(departure) = engine.departure(pe) {
            return Err(departure.clone());
        }
        let send = |is_ready_to_send: bool, contents: &[&[u8]]| {
            let header = Header::alone(TAGGED_MSG, team.id(), is_ready_to_send.into());
            P2pService::of(engine).count_sent(pe);
            link::transmit_after(
                engine,
                pe,
                [header.as_bytes(), bytemuck::bytes_of(&envelope)],
                contents,
            );
        };
        if bytes.len() <= EAGER && credit::try_charge_eager(engine, pe, matching::cost(bytes.len()))
        {
            send(false, &[bytes]);
            return Ok(None);
        }
        let id = MatchQueues::of(team.group())
            .0
            .lock()
            .requests
            .open(RequestState { peer: Some((pe, None)), ..RequestState::default() });
        send(true, &[&id.to_ne_bytes(), &transfer::ready_to_send(bytes)]);
        Ok(Some(Self { team: team.clone(), id, fetching: None, ended: false, wait: Wait::new() }))
    }

    /// Begins a receive.
    #[track_caller]
    pub(super) fn post_receive(team: &Team, source: Option<usize>, tag: u64) -> Result<Self> {
        team.engine().check_process()?;
        let source = source.map(|rank| team.to_world(rank)).transpose()?;
        let mut woken = WakeOnDrop::default();
        let id = MatchQueues::of(team.group()).0.lock().post_receive(source, tag, &mut woken);
        Ok(Self { team: team.clone(), id, fetching: None, ended: false, wait: Wait::new() })
    }

    /// Waits for the message of a receive of `T`s.
    pub(super) async fn matched<T: 'static>(&self) -> Result<(Received, TaggedMsg)> {
        let take_message = |request: &mut RequestState| {
            let message = request.message.take()?;
            (request.recv, request.peer) =
                (None, message.sender.map(|sender| (message.source, Some(sender))));
            Some(message)
        };
        let message = poll_fn(|cx| self.poll_request(cx.waker(), take_message)).await?;
        message.release_credit(self.team.engine());
        let (Envelope { tag, len, item }, pe) = (message.envelope, message.source);
        if item != TypeMark::of::<T>() {
            let wanted = std::any::type_name::<T>();
            let text = format!(
                "PE {pe} sent {len} × {item} with tag {tag}, but the receive is for {wanted}"
            );
            return Err(self.refuse(Error::on_pe(ErrorKind::Mismatch, pe, text)));
        }
        Ok((Received { source: self.team.group().rank_of(pe), len }, message))
    }

    /// Completes a receive. `into` has the length of the message's data.
    pub(super) async fn take(mut self, message: TaggedMsg, into: &mut [u8]) -> Result<()> {
        if message.sender.is_none() {
            into.copy_from_slice(&message.contents);
            received::recycle(self.team.engine(), message.contents);
            return Ok(());
        }
        self.fetching = Some(message);
        let fetched = self.fetch(into).await;
        (self.fetching, self.ended) = (None, true);
        fetched
    }

    async fn fetch(&self, into: &mut [u8]) -> Result<()> {
        let message = self.fetching.as_ref().expect("there is a ready-to-send");
        let sender = self.team.group().rank_of(message.source);
        let mut receiver = BulkReceiver::new(self);
        receiver.fetch(sender, &message.contents, into, None).await?;
        receiver.finish().await?;
        self.send(sender, Step::Confirmation, &[]);
        Ok(())
    }

    /// Completes a send that has announced `bytes`.
    pub(super) async fn serve(mut self, to: usize, bytes: &[u8]) -> Result<()> {
        let next = |request: &mut RequestState| {
            let (step, from, range) = request.steps.pop_front()?;
            request.peer = request.peer.map(|(pe, _)| (pe, Some(from)));
            Some((step == Step::Request as u32).then_some(range))
        };
        while let Some(range) = poll_fn(|cx| self.poll_request(cx.waker(), next)).await? {
            transfer::serve_request(&self, to, &range, bytes);
        }
        self.ended = true;
        Ok(())
    }

    /// Fails the other side, if it is waiting, with `error`.
    pub(super) fn refuse(&self, error: Error) -> Error {
        let peer = self.with_request(|request| request.state.peer.take());
        self.cancel(peer, &error);
        error
    }

    fn cancel(&self, peer: Option<(usize, Option<RequestKey>)>, error: &Error) {
        self.send_step(peer, CANCEL, &[&codec::encode_own(error)]);
    }

    fn send_step(&self, peer: Option<(usize, Option<RequestKey>)>, step: u32, parts: &[&[u8]]) {
        let Some((pe, theirs)) = peer else { return };
        let (engine, keys) = (self.team.engine(), [theirs.unwrap_or(NO_KEY), self.id]);
        let header = Header::alone(RENDEZVOUS_STEP, self.team.id(), step);
        P2pService::of(engine).count_sent(pe);
        link::transmit_after(engine, pe, [header.as_bytes(), bytemuck::bytes_of(&keys)], parts);
    }

    fn with_request<T>(&self, access: impl FnOnce(&mut Completion<RequestState>) -> T) -> T {
        let mut queues = MatchQueues::of(self.team.group()).0.lock();
        access(queues.requests.get(self.id).expect("the request is open"))
    }

    /// Waits until `ready` gives a value, or it never can.
    fn poll_request<T>(
        &self,
        waker: &Waker,
        ready: impl FnOnce(&mut RequestState) -> Option<T>,
    ) -> Poll<Result<T>> {
        let (team, engine) = (self.team.group(), self.team.engine());
        engine.check_process()?;
        let poll = self.with_request(|completion| {
            let request = &mut completion.state;
            if let Some(value) = ready(request) {
                self.wait.end(engine);
                return Poll::Ready(Ok(value));
            }
            match (request.peer, request.recv) {
                (Some((with, _)), _) => self.wait.on(engine, Subject::Transfer { with }),
                (None, Some(PostedRecv { source: from, tag, .. })) => {
                    self.wait.on(engine, Subject::TaggedMsg { from, tag });
                }
                (None, None) => {}
            }
            let source = request.recv.and_then(|recv| recv.source);
            let failure = match request.peer.map(|(pe, _)| pe).or(source) {
                Some(pe) => request.cancelled.clone().or_else(|| departure::failure_of(engine, pe)),
                None => team.failed_member().cloned(),
            };
            completion.register(waker);
            failure.map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
        });
        if poll.is_pending() {
            engine.about_to_wait();
        }
        poll
    }
}

/// A rendezvous has two sides, so ranks mean nothing to it.
impl Channel for Rendezvous {
    fn team(&self) -> &Team {
        &self.team
    }

    fn send(&self, _: usize, step: Step, parts: &[&[u8]]) {
        self.send_step(self.with_request(|request| request.state.peer), step as u32, parts);
    }

    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, RecvBuf)>> {
        let next = |request: &mut RequestState| {
            request.steps.pop_front_if(|(arrived, ..)| *arrived == step as u32)
        };
        self.poll_request(waker, next)
            .map_ok(|(.., bytes)| (from.expect("a rendezvous names its peer"), bytes))
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        if self.team.engine().is_forked() {
            return;
        }
        self.wait.end(self.team.engine());
        let mut woken = WakeOnDrop::default();
        let is_fetching = self.fetching.is_some();
        let queues = MatchQueues::of(self.team.group());
        let request = queues.0.lock().close(self.id, self.fetching.take(), &mut woken).state;
        if !self.ended && !is_fetching && request.peer.is_some() {
            let pe = self.team.engine().my_pe;
            let text = format!("PE {pe} dropped its side of a transfer unfinished");
            self.cancel(request.peer, &Error::on_pe(ErrorKind::Mismatch, pe, text));
        }
    }
}
