//! An actor's turn at the bundles that wait for it.

use std::any::Any;

use super::Actor;
use super::bundle::{InquiryId, Purpose};
use super::context::{ActorContext, Outlets};
use super::framing::{Framing, Layout, Packer};
use super::hub::{Consignment, Group};
use super::shard::{Bundle, Claim};
use crate::codec::{Format, PLAIN_BYTES};
use crate::error::catch;
use crate::vectorise::{GROUP, prefetch};
use crate::{Error, Value, codec};

/// More messages than the processor can have cache misses in flight.
const LOOK_AHEAD: u32 = 64;

/// Messages of at most so many bytes are decoded a group at a time.
const SMALL: usize = 16;

pub(super) trait AnyActor: Any + Send {
    fn handle_all(&mut self, round: &mut Round<'_>, outlets: &mut Outlets);
}

pub(super) fn take_turn(mut claim: Claim) {
    let (mut outlets, mut tickets) = (Outlets::default(), Vec::new());
    let engine = claim.group.part.engine().clone();
    for Bundle { label, bytes, group, ticket } in claim.take_bundles() {
        let layout = label.layout(&bytes);
        let (bytes, scope) = bytes.open();
        let mut round = Round {
            group: &group,
            source: group.part.team.state().rank_of(label.source as usize),
            index: label.actor as usize,
            unread: &bytes,
            layout,
            left: label.count,
            inquiry: match label.purpose() {
                Purpose::Questions(inquiry) => Some(inquiry),
                _ => None,
            },
            answers: Packer::default(),
            encoded: Vec::new(),
            may_group: true,
        };
        claim.actor().handle_all(&mut round, &mut outlets);
        round.finish();
        drop(scope);
        engine.recycle(bytes);
        tickets.push(ticket);
    }
    // What the turn sets off must be counted before its bundles are finished.
    drop((outlets, claim));
    drop(tickets);
}

/// One bundle, as it is being handled.
pub(super) struct Round<'a> {
    group: &'a Group,
    /// The sender's rank.
    source: usize,
    index: usize,
    unread: &'a [u8],
    layout: Layout,
    /// The messages in `unread`.
    left: u32,
    may_group: bool,
    inquiry: Option<InquiryId>,
    /// Replies that have not been sent.
    answers: Packer,
    /// Room for the latest reply.
    encoded: Vec<u8>,
}

impl<A: Actor> AnyActor for A {
    fn handle_all(&mut self, round: &mut Round<'_>, outlets: &mut Outlets) {
        let mut cx = ActorContext::new(round.group, outlets, round.index, round.source);
        while round.left > 0 {
            let mut phase = Phase::Decoding;
            let outcome = catch(|| match round.inquiry {
                None => round.run(self, &mut cx, &mut phase, |round, reply| round.discard(reply)),
                Some(_) => {
                    round.run(self, &mut cx, &mut phase, |round, reply| round.answer_with(reply))
                }
            });
            let hub = &round.group.part;
            let panicked = |panic| {
                let what =
                    if phase == Phase::Decoding { "decoding a message for" } else { "the actor" };
                Error::panicked(
                    format_args!("{what} `{}`", hub.actor_name),
                    hub.engine().my_pe,
                    panic,
                )
            };
            match outcome.map_err(panicked).flatten() {
                Ok(()) => {}
                Err(_) if phase == Phase::DecodingGroup => round.may_group = false,
                Err(error) => round.fail(error),
            }
        }
    }
}

/// Starts to load the place of the message that `decode` gives. Returns whether the actor named
/// one. Whatever goes wrong here is reported when the message's turn comes.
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

/// Which user code a round is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A failure is reported only when its message is decoded again, alone.
    DecodingGroup,
    Decoding,
    Handling,
}

/// A round's progress, kept in registers and written back even in a panic. Stores in the loop would
/// limit how many of the actor's cache misses the processor overlaps.
struct Bookmark<'a, 'b> {
    round: &'b mut Round<'a>,
    /// Out of date within a group, whose messages have one length.
    unread: &'a [u8],
    left: u32,
    phase: Phase,
    last_phase: &'b mut Phase,
}

impl Drop for Bookmark<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        let round = &mut *self.round;
        round.unread = match round.layout {
            Layout::Fixed(_, len) => &round.unread[(round.left - self.left) as usize * len..],
            Layout::Prefixed => self.unread,
        };
        round.left = self.left;
        *self.last_phase = self.phase;
    }
}

impl Round<'_> {
    /// Handles each message, until one fails. It can then go on with the next.
    #[inline(never)]
    fn run<A: Actor>(
        &mut self,
        actor: &mut A,
        cx: &mut ActorContext<'_, A>,
        last_phase: &mut Phase,
        mut take_reply: impl FnMut(&mut Self, A::Reply),
    ) -> crate::Result<()> {
        let (unread, left, layout) = (self.unread, self.left, self.layout);
        let mut at = Bookmark { round: self, unread, left, phase: Phase::Decoding, last_phase };
        let mut ahead = unread;
        let mut is_looking_ahead = left > LOOK_AHEAD
            && (0..LOOK_AHEAD).all(|_| fetch_place(actor, || decode_one(layout, &mut ahead)));
        let is_small = !std::mem::needs_drop::<A::Message>() && size_of::<A::Message>() <= SMALL;
        if let Layout::Fixed(Format::Positional, len) = layout
            && is_small
            && at.round.may_group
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
                    take_reply(at.round, actor.handle(message, cx));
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
            take_reply(at.round, reply);
        }
        Ok(())
    }

    /// Takes the reply to an update.
    #[inline(always)]
    fn discard<R: Value>(&self, reply: R) {
        if codec::is_err(&reply) {
            let hub = &self.group.part;
            hub.engine().report_err(hub.team.state(), hub.responder(self.index), &reply);
        }
    }

    /// A panic in the reply's `Drop` must not pass for a second answer.
    #[inline]
    fn answer_with<R: Value>(&mut self, reply: R) {
        self.answer(&reply);
        if let Err(panic) = catch(|| drop(reply)) {
            let (team, engine) = (self.group.part.team.state(), self.group.part.engine());
            engine.note_failure(team, Error::panicked("dropping a reply", engine.my_pe, panic));
        }
    }

    #[inline]
    fn answer<R: Value>(&mut self, reply: &R) {
        let (hub, mut scratch) = (&self.group.part, [0; PLAIN_BYTES]);
        match codec::encode_plain(reply, &hub.engine().shapes, &mut scratch, 0) {
            Some(len) if len <= hub.engine().max_message() => {
                self.answers.push(Format::Positional, &scratch[..len]);
            }
            _ => self.answer_slowly(reply),
        }
        if self.answers.bytes.len() >= hub.longest_tape {
            self.send_answers();
        }
    }

    #[inline(never)]
    fn answer_slowly<R: Value>(&mut self, reply: &R) {
        let hub = &self.group.part;
        let asker = hub.team.state().pe_of(self.source);
        self.encoded.clear();
        match hub.engine().encode_onto(&mut self.encoded, asker, reply) {
            Ok(trailer) if trailer.holds.is_empty() && self.encoded.len() < hub.longest_tape => {
                self.answers.push(trailer.format, &self.encoded);
            }
            Ok(trailer) => {
                self.send_answers();
                trailer.append(asker, &mut self.encoded);
                self.send(Purpose::Answers, 1, Framing::WithTrailer, &self.encoded);
            }
            Err(error) => self.fail(error),
        }
    }

    fn send_answers(&mut self) {
        if let count @ 1.. = self.answers.count {
            self.send(Purpose::Answers, count, self.answers.framing(), &self.answers.bytes);
            self.answers.clear();
        }
    }

    fn send(&self, purpose: fn(InquiryId) -> Purpose, count: u32, framing: Framing, bytes: &[u8]) {
        let purpose = purpose(self.inquiry.expect("only questions are answered"));
        let (rank, actor) = (self.source, self.index);
        self.group.ship(Consignment { rank, actor, purpose, count, framing, is_free: true }, bytes);
    }

    /// Reports what became of the latest message.
    #[cold]
    fn fail(&mut self, error: Error) {
        let (team, engine) = (self.group.part.team.state(), self.group.part.engine());
        let error = if error.pe().is_some() { error } else { error.with_pe(engine.my_pe) };
        if self.inquiry.is_none() {
            return engine.note_failed_message(team, team.pe_of(self.source), error);
        }
        self.send_answers();
        let encoded = codec::to_bytes(&error).expect("an error can be encoded");
        self.send(Purpose::Failure, 1, Framing::Uniform, &encoded);
    }

    fn finish(mut self) {
        self.send_answers();
        self.group.part.engine().pool.give(self.encoded);
    }
}
