//! A turn: the task in which an actor handles the packets that wait for it.

use std::any::Any;

use super::Actor;
use super::cell::{Claim, Packet};
use super::container::Updates;
use super::context::{ActorContext, BufferedSenders};
use super::framing::{Framing, Layout, Packer};
use super::group_state::{self, GroupHandle, PacketInfo};
use super::packet::{AskId, Purpose};
use crate::base::codec::{self, Format, PLAIN_BYTES};
use crate::base::error::{Panic, catch};
use crate::base::vectorise::{self, GROUP, prefetch};
use crate::engine::{encoding, received, returned_errors, unobserved};
use crate::{Error, Value};

const LOOK_AHEAD: u32 = vectorise::LOOK_AHEAD as u32;

/// Messages of at most so many bytes are decoded a group at a time.
const SMALL: usize = 16;

pub(super) trait AnyActor: Any + Send {
    fn handle_all(&mut self, packet_run: &mut PacketRun<'_>, senders: &mut BufferedSenders);
}

pub(super) fn take_turn(mut claim: Claim) {
    let (mut senders, mut credits) = (BufferedSenders::default(), Vec::new());
    let engine = claim.group.part.engine().clone();
    for Packet { packet_header, bytes, group, credit } in claim.take_packets() {
        let layout = packet_header.layout(&bytes);
        let (bytes, scope) = bytes.open();
        let mut packet_run = PacketRun {
            group: &group,
            source: group.part.team.group().rank_of(packet_header.source as usize),
            index: packet_header.actor as usize,
            unread: &bytes,
            layout,
            left: packet_header.count,
            ask: match packet_header.purpose() {
                Purpose::Requests(ask) | Purpose::ConfirmedUpdates(ask) => Some(ask),
                _ => None,
            },
            responses: Packer::default(),
            encoded: Vec::new(),
            may_group: true,
        };
        let mut run = |actor: &mut dyn AnyActor| match packet_header.purpose() {
            Purpose::ConfirmedUpdates(_) => packet_run.apply_and_confirm(actor),
            _ => actor.handle_all(&mut packet_run, &mut senders),
        };
        match &group.part.view {
            None => run(claim.actor()),
            Some(view) => view(claim.actor(), &mut run),
        }
        packet_run.finish();
        drop(scope);
        received::recycle(&engine, bytes);
        credits.push(credit);
    }
    // What the turn has sent must be counted before its packets count as finished.
    drop((senders, claim));
    drop(credits);
}

/// One packet, as it is being handled.
pub(super) struct PacketRun<'a> {
    group: &'a GroupHandle,
    /// The sender's rank.
    source: usize,
    index: usize,
    unread: &'a [u8],
    layout: Layout,
    /// The messages in `unread`.
    left: u32,
    may_group: bool,
    ask: Option<AskId>,
    /// Replies that have not been sent.
    responses: Packer,
    /// Room for the latest reply.
    encoded: Vec<u8>,
}

impl<A: Actor> AnyActor for A {
    fn handle_all(&mut self, packet_run: &mut PacketRun<'_>, senders: &mut BufferedSenders) {
        let mut cx =
            ActorContext::new(packet_run.group, senders, packet_run.index, packet_run.source);
        while packet_run.left > 0 {
            let mut phase = Phase::Decoding;
            let outcome = catch(|| match packet_run.ask {
                None => packet_run
                    .run(self, &mut cx, &mut phase, |packet_run, reply| packet_run.discard(reply)),
                Some(_) => packet_run.run(self, &mut cx, &mut phase, |packet_run, reply| {
                    packet_run.respond_with(reply)
                }),
            });
            let panicked = |panic| packet_run.panicked(phase, panic);
            match outcome.map_err(panicked).flatten() {
                Ok(()) => {}
                Err(_) if phase == Phase::DecodingGroup => packet_run.may_group = false,
                Err(error) => packet_run.fail(error),
            }
        }
    }
}

/// Prefetches the place of the message that `decode` gives, and returns whether the actor named one.
/// A failure here is reported when the message is decoded again, to be handled.
#[inline(always)]
fn fetch_place<A: Actor>(actor: &A, decode: impl FnOnce() -> crate::Result<A::Message>) -> bool {
    let fetch = || actor.place_of(&decode().ok()?).map(|place| prefetch(place));
    !std::mem::needs_drop::<A::Message>() && matches!(catch(fetch), Ok(Some(())))
}

/// Takes the next message from `unread`, whether or not it can be decoded.
#[inline(always)]
fn decode_one<M: Value>(layout: Layout, unread: &mut &[u8]) -> crate::Result<M> {
    let (format, bytes) = layout.take(unread);
    codec::decode_as(format, bytes)
}

/// The next messages, of `len` bytes each. The window's fixed length spares the decoders their tests
/// of it, so more cache misses fit in the processor.
#[inline(always)]
fn decode_group<M: Value>(window: &[u8; GROUP * SMALL], len: usize) -> Option<[M; GROUP]> {
    #[inline(always)]
    fn next<M: Value>(unread: &mut &[u8], len: usize) -> Option<M> {
        codec::decode_next(unread, len).ok()
    }
    let at = &mut &window[..];
    Some([
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
        next(at, len)?,
    ])
}

/// Which user code is running, so that a panic can be reported rightly.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A failure is reported only when its message is decoded again, alone.
    DecodingGroup,
    Decoding,
    Handling,
}

/// The position in a packet, kept in registers and written back even in a panic. Stores in the loop
/// would limit how many of the actor's cache misses the processor overlaps.
struct TurnPosition<'a, 'b> {
    packet_run: &'b mut PacketRun<'a>,
    /// Out of date within a group, whose messages have one length.
    unread: &'a [u8],
    left: u32,
    phase: Phase,
    last_phase: &'b mut Phase,
}

impl Drop for TurnPosition<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        let packet_run = &mut *self.packet_run;
        packet_run.unread = match packet_run.layout {
            Layout::Fixed(_, len) => {
                &packet_run.unread[(packet_run.left - self.left) as usize * len..]
            }
            Layout::Prefixed => self.unread,
        };
        packet_run.left = self.left;
        *self.last_phase = self.phase;
    }
}

impl PacketRun<'_> {
    /// Handles messages until one fails. Calling this again goes on with the next.
    #[inline(never)]
    fn run<A: Actor>(
        &mut self,
        actor: &mut A,
        cx: &mut ActorContext<'_, A>,
        last_phase: &mut Phase,
        mut take_reply: impl FnMut(&mut Self, A::Reply),
    ) -> crate::Result<()> {
        let (unread, left, layout) = (self.unread, self.left, self.layout);
        let mut at =
            TurnPosition { packet_run: self, unread, left, phase: Phase::Decoding, last_phase };
        let mut ahead = unread;
        let mut is_looking_ahead = left as usize > GROUP
            && (0..left.min(LOOK_AHEAD))
                .all(|_| fetch_place(actor, || decode_one(layout, &mut ahead)));
        let is_small = !std::mem::needs_drop::<A::Message>() && size_of::<A::Message>() <= SMALL;
        if let Layout::Fixed(Format::Positional, len) = layout
            && is_small
            && at.packet_run.may_group
        {
            while at.left as usize >= GROUP
                && let Some(window) = at.unread.first_chunk()
            {
                is_looking_ahead = is_looking_ahead
                    && at.left >= LOOK_AHEAD + GROUP as u32
                    && (0..GROUP)
                        .all(|_| fetch_place(actor, || codec::decode_next(&mut ahead, len)));
                at.phase = Phase::DecodingGroup;
                let Some(group) = decode_group(window, len) else { break };
                at.unread = &at.unread[GROUP * len..];
                for message in group {
                    (at.left, at.phase) = (at.left - 1, Phase::Handling);
                    take_reply(at.packet_run, actor.handle(message, cx));
                }
            }
        }
        while at.left > 0 {
            is_looking_ahead = is_looking_ahead
                && at.left > LOOK_AHEAD
                && fetch_place(actor, || decode_one(layout, &mut ahead));
            (at.left, at.phase) = (at.left - 1, Phase::Decoding);
            let message = decode_one(layout, &mut at.unread)?;
            at.phase = Phase::Handling;
            let reply = actor.handle(message, cx);
            take_reply(at.packet_run, reply);
        }
        Ok(())
    }

    fn panicked(&self, phase: Phase, panic: Panic) -> Error {
        let state = &self.group.part;
        let what = if phase == Phase::Decoding { "decoding a message for" } else { "the actor" };
        Error::panicked(format_args!("{what} `{}`", state.actor_name), state.engine().my_pe, panic)
    }

    fn apply_and_confirm(&mut self, actor: &mut dyn Any) {
        let apply = self.group.part.apply_updates.expect("only a container is sent such updates");
        let mut updates = Updates { unread: self.unread, layout: self.layout, left: self.left };
        while let Err(error) = catch(|| apply(actor, &mut updates))
            .map_err(|panic| self.panicked(Phase::Handling, panic))
            .flatten()
        {
            self.fail(error);
        }
        self.send(Purpose::Responses, 1, Framing::Uniform, &[]);
    }

    /// Takes the reply to an update.
    #[inline(always)]
    fn discard<R: Value>(&self, reply: R) {
        if codec::is_err(&reply) {
            let group_state = &self.group.part;
            returned_errors::report_err(
                group_state.engine(),
                group_state.team.group(),
                group_state.responder(self.index),
                &reply,
            );
        }
    }

    /// Sends the reply to a request. A panic in the reply's `Drop` must not become a second response.
    #[inline]
    fn respond_with<R: Value>(&mut self, reply: R) {
        self.respond(&reply);
        if let Err(panic) = catch(|| drop(reply)) {
            let (team, engine) = (self.group.part.team.group(), self.group.part.engine());
            unobserved::note_failure(
                engine,
                team,
                Error::panicked("dropping a reply", engine.my_pe, panic),
            );
        }
    }

    #[inline]
    fn respond<R: Value>(&mut self, reply: &R) {
        let (group_state, mut scratch) = (&self.group.part, [0; PLAIN_BYTES]);
        match codec::encode_plain(reply, &group_state.engine().shapes, &mut scratch, 0) {
            Some(len) if len <= group_state.engine().limits.max_message => {
                self.responses.push(Format::Positional, &scratch[..len]);
            }
            _ => self.respond_slowly(reply),
        }
        if self.responses.bytes.len() >= group_state.longest_buffer {
            self.send_responses();
        }
    }

    #[inline(never)]
    fn respond_slowly<R: Value>(&mut self, reply: &R) {
        let group_state = &self.group.part;
        let asker = group_state.team.group().pe_of(self.source);
        self.encoded.clear();
        match encoding::encode_onto(group_state.engine(), &mut self.encoded, asker, reply) {
            Ok(trailer)
                if trailer.refs.is_empty() && self.encoded.len() < group_state.longest_buffer =>
            {
                self.responses.push(trailer.format, &self.encoded);
            }
            Ok(trailer) => {
                self.send_responses();
                trailer.append(asker, &mut self.encoded);
                self.send(Purpose::Responses, 1, Framing::WithTrailer, &self.encoded);
            }
            Err(error) => self.fail(error),
        }
    }

    fn send_responses(&mut self) {
        if let count @ 1.. = self.responses.count {
            self.send(Purpose::Responses, count, self.responses.framing(), &self.responses.bytes);
            self.responses.clear();
        }
    }

    fn send(&self, purpose: fn(AskId) -> Purpose, count: u32, framing: Framing, bytes: &[u8]) {
        let purpose = purpose(self.ask.expect("only requests get responses"));
        let (rank, actor) = (self.source, self.index);
        group_state::send_packet(
            self.group,
            PacketInfo { rank, actor, purpose, count, framing, is_free: true },
            bytes,
        );
    }

    /// Reports the failure of the latest message: to its asker, or else to `quiesce`.
    #[cold]
    fn fail(&mut self, error: Error) {
        let (team, engine) = (self.group.part.team.group(), self.group.part.engine());
        let error = if error.pe().is_some() { error } else { error.with_pe(engine.my_pe) };
        if self.ask.is_none() {
            return unobserved::note_failed_message(engine, team, team.pe_of(self.source), error);
        }
        self.send_responses();
        let encoded = codec::encode_own(&error);
        self.send(Purpose::Failure, 1, Framing::Uniform, &encoded);
    }

    fn finish(mut self) {
        self.send_responses();
        self.group.part.engine().pool.give(self.encoded);
    }
}
