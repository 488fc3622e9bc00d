//! Sending a series of requests to actors, and putting their responses back in order.
//!
//! One actor's responses come in the order of its requests. So the asker only remembers which actor
//! it asked each time, and neither requests nor responses carry a number.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;

use super::Actor;
use super::buffered_sender::{BufferedSender, Writer};
use super::framing::Layout;
use super::packet::AskId;
use super::pending_asks::{self, Responses};
use crate::base::records::Subject;
use crate::base::sparse_table::SparseTable;
use crate::engine::flush_list::Buffered;
use crate::engine::{received, returned_errors};
use crate::{Error, Result};

/// The requests in flight before anything is known about the size of their responses.
const FIRST_WINDOW: usize = 64;
const LARGEST_WINDOW: usize = 1 << 15;
/// The window is sized so that the responses in flight take about this much.
const RESPONSE_BYTES: usize = 1 << 20;

pub(super) struct Asking<'a, A, I> {
    writer: Writer<'a>,
    id: AskId,
    requests: I,
    has_asked_all: bool,
    /// Why the next request could not be asked. It is yielded in its turn, and ends the stream.
    refusal: Option<Error>,
    /// The actors whose responses are due, in order.
    asked: VecDeque<u32>,
    /// The most requests in flight.
    window: usize,
    /// Whether the window is being filled, as it is each time that it is half empty.
    is_filling: bool,
    arrived: SparseTable<VecDeque<Responses>>,
    /// The actor that gave the latest response.
    pub(super) latest_actor: usize,
    actor: PhantomData<fn(A)>,
}

// Nothing in it is ever pinned.
impl<A, I> Unpin for Asking<'_, A, I> {}

impl<'a, A: Actor, I: Iterator<Item = (usize, A::Message)>> Asking<'a, A, I> {
    #[track_caller]
    pub(super) fn new(buffered_sender: &'a mut BufferedSender, requests: I) -> Self {
        let id = pending_asks::open_ask(buffered_sender.group_state());
        buffered_sender.buffer_set.turn_to(Some(id));
        Self {
            arrived: SparseTable::new(buffered_sender.group_state().num_actors()),
            writer: Writer::new(buffered_sender),
            id,
            requests,
            has_asked_all: false,
            refusal: None,
            asked: VecDeque::new(),
            window: FIRST_WINDOW,
            is_filling: true,
            latest_actor: 0,
            actor: PhantomData,
        }
    }

    /// Sends requests until the window is full, or the sender must wait for credit.
    #[inline(never)]
    fn poll_fill(&mut self, waker: &Waker) -> Poll<Result<()>> {
        while self.asked.len() < self.window {
            if self.writer.buffered_sender.poll_ready(waker)?.is_pending() {
                return self.writer.wait_for_credit();
            }
            self.writer.note_progress();
            let Some((to, message)) = self.requests.next() else {
                self.has_asked_all = true;
                break;
            };
            self.writer.buffered_sender.push(to, &message)?;
            self.asked.push_back(to as u32);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(super) fn poll_response(&mut self, waker: &Waker) -> Poll<Option<Result<A::Reply>>> {
        if !self.has_asked_all && (self.is_filling || self.asked.len() <= self.window / 2) {
            self.is_filling = true;
            if let Err(error) = ready!(self.poll_fill(waker)) {
                (self.refusal, self.has_asked_all) = (Some(error), true);
            }
            self.is_filling = false;
            self.writer.buffered_sender.buffer_set.flush();
        }
        let Some(&actor) = self.asked.front() else {
            return Poll::Ready(self.refusal.take().map(Err));
        };
        while self.arrived[actor as usize].is_empty() {
            if let Err(error) = ready!(self.poll_arrivals(actor as usize, waker)) {
                self.asked.clear();
                (self.refusal, self.has_asked_all) = (None, true);
                return Poll::Ready(Some(Err(error)));
            }
        }
        self.asked.pop_front();
        self.latest_actor = actor as usize;
        Poll::Ready(Some(self.read(actor as usize)))
    }

    #[inline(never)]
    fn poll_arrivals(&mut self, awaited: usize, waker: &Waker) -> Poll<Result<()>> {
        let (mut bytes, mut count) = (0, 0);
        let group_state = self.writer.buffered_sender.group_state();
        let Poll::Ready(arrived) = pending_asks::poll_responses(group_state, self.id, waker) else {
            let from = group_state.team.group().pe_of(awaited / group_state.cells.len());
            return self.writer.wait_for(Subject::Response { from });
        };
        self.writer.note_progress();
        for responses in arrived? {
            bytes += responses.body.as_ref().map_or(0, |body| body.len());
            count += responses.left as usize;
            self.arrived[responses.actor].push_back(responses);
        }
        let fitting = RESPONSE_BYTES / (bytes / count + 1);
        self.window = fitting.clamp(2, LARGEST_WINDOW.min(4 * self.window));
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn read(&mut self, actor: usize) -> Result<A::Reply> {
        let (queue, engine) =
            (&mut self.arrived[actor], self.writer.buffered_sender.group_state().engine());
        let responses = queue.front_mut().expect("a response has arrived");
        responses.left -= 1;
        let read = |layout: Layout, mut unread: &[u8]| {
            let (format, reply) = layout.take(&mut unread);
            (received::decode_bytes(engine, format, reply), unread.len())
        };
        if let (1.., Ok(bytes)) = (responses.left, &responses.body) {
            let (reply, unread) = read(responses.layout, &bytes[responses.at..]);
            responses.at = bytes.len() - unread;
            return reply;
        }
        let Responses { body, layout, at, .. } = queue.pop_front().expect("it is there");
        let (bytes, _handles) = body?.open();
        let (reply, _) = read(layout, &bytes[at..]);
        received::recycle(engine, bytes);
        reply
    }
}

impl<A: Actor, I: Iterator<Item = (usize, A::Message)>> Stream for Asking<'_, A, I> {
    type Item = Result<A::Reply>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_response(cx.waker())
    }
}

impl<A, I> Drop for Asking<'_, A, I> {
    fn drop(&mut self) {
        self.writer.buffered_sender.buffer_set.turn_to(None);
        let group_state = self.writer.buffered_sender.group_state();
        let unread = self.arrived.iter().filter(|(_, responses)| !responses.is_empty());
        let actors: Vec<_> = unread.map(|(actor, _)| actor).collect();
        let unread = actors.into_iter().flat_map(|actor| std::mem::take(&mut self.arrived[actor]));
        pending_asks::close_ask(group_state, self.id, unread);
        if let Some(refusal) = self.refusal.take() {
            returned_errors::note_unawaited(
                group_state.engine(),
                group_state.team.group(),
                refusal,
            );
        }
    }
}
