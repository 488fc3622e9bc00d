//! An actor's turn at the bundles that wait for it.

use std::any::Any;

use super::Actor;
use super::bundle::{InquiryId, Purpose};
use super::context::{ActorContext, Outlets};
use super::hub::{Consignment, Group};
use super::shard::{Bundle, Claim};
use crate::error::catch;
use crate::vectorise::{GROUP, prefetch};
use crate::{Error, ErrorKind, Value, codec};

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
        let (bytes, scope) = bytes.open();
        let mut round = Round {
            group: &group,
            source: group.part.team.state().rank_of(label.source as usize),
            index: label.actor as usize,
            unread: &bytes,
            left: label.count,
            inquiry: match label.purpose() {
                Purpose::Questions(inquiry) => Some(inquiry),
                _ => None,
            },
            answers: Vec::new(),
            answered: 0,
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
    /// The messages in `unread`.
    left: u32,
    may_group: bool,
    inquiry: Option<InquiryId>,
    /// Replies that have not been sent, and their number.
    answers: Vec<u8>,
    answered: u32,
}

impl<A: Actor> AnyActor for A {
    fn handle_all(&mut self, round: &mut Round<'_>, outlets: &mut Outlets) {
        let mut cx = ActorContext::new(round.group, outlets, round.index, round.source);
        while round.left > 0 {
            let mut phase = Phase::Decoding;
            let outcome = catch(|| match round.inquiry {
                None => round.run(self, &mut cx, &mut phase, |_, reply| drop(reply)),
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
                Err(error) if phase == Phase::Decoding => round.lose_the_rest(&error),
                Err(error) => round.fail(1, error),
            }
        }
    }
}

/// Starts to load the place of the next message in `ahead`. Returns whether the actor named one.
/// Whatever goes wrong here is reported when the message's turn comes.
#[inline(always)]
fn fetch_place<A: Actor>(actor: &A, ahead: &mut &[u8]) -> bool {
    let fetch = || actor.place_of(&codec::decode_next(ahead).ok()?).map(|place| prefetch(place));
    !std::mem::needs_drop::<A::Message>() && matches!(catch(fetch), Ok(Some(())))
}

/// The next messages, each with what follows it.
#[inline(always)]
fn decode_group<M: Value>(mut unread: &[u8]) -> Option<[(M, &[u8]); GROUP]> {
    #[inline(always)]
    fn next<'a, M: Value>(unread: &mut &'a [u8]) -> Option<(M, &'a [u8])> {
        Some((codec::decode_next(unread).ok()?, unread))
    }
    let at = &mut unread;
    Some([next(at)?, next(at)?, next(at)?, next(at)?, next(at)?, next(at)?, next(at)?, next(at)?])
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
    unread: &'a [u8],
    left: u32,
    phase: Phase,
    last_phase: &'b mut Phase,
}

impl Drop for Bookmark<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.round.unread, self.round.left) = (self.unread, self.left);
        *self.last_phase = self.phase;
    }
}

impl Round<'_> {
    /// Handles each message, until one cannot be decoded. After a panic it can go on.
    #[inline(never)]
    fn run<A: Actor>(
        &mut self,
        actor: &mut A,
        cx: &mut ActorContext<'_, A>,
        last_phase: &mut Phase,
        mut take_reply: impl FnMut(&mut Self, A::Reply),
    ) -> crate::Result<()> {
        let (unread, left) = (self.unread, self.left);
        let mut at = Bookmark { round: self, unread, left, phase: Phase::Decoding, last_phase };
        let mut ahead = unread;
        let mut is_looking_ahead =
            left > LOOK_AHEAD && (0..LOOK_AHEAD).all(|_| fetch_place(actor, &mut ahead));
        let is_small = !std::mem::needs_drop::<A::Message>() && size_of::<A::Message>() <= SMALL;
        let groups = is_small && at.round.may_group;
        // One test of the length spares the decoders theirs, and more misses fit in the processor.
        while groups && at.left as usize >= GROUP && at.unread.len() >= GROUP * SMALL {
            is_looking_ahead = is_looking_ahead
                && at.left >= LOOK_AHEAD + GROUP as u32
                && (0..GROUP).all(|_| fetch_place(actor, &mut ahead));
            at.phase = Phase::DecodingGroup;
            let Some(group) = decode_group(at.unread) else { break };
            for (message, unread) in group {
                (at.unread, at.left, at.phase) = (unread, at.left - 1, Phase::Handling);
                take_reply(at.round, actor.handle(message, cx));
            }
        }
        while at.left > 0 {
            is_looking_ahead =
                is_looking_ahead && at.left > LOOK_AHEAD && fetch_place(actor, &mut ahead);
            at.phase = Phase::Decoding;
            let message = codec::decode_next(&mut at.unread)?;
            (at.left, at.phase) = (at.left - 1, Phase::Handling);
            let reply = actor.handle(message, cx);
            take_reply(at.round, reply);
        }
        Ok(())
    }

    /// A panic in the reply's `Drop` must not pass for a second answer.
    #[inline]
    fn answer_with<R: Value>(&mut self, reply: R) {
        self.answer(&reply);
        if let Err(panic) = catch(|| drop(reply)) {
            self.fail(
                0,
                Error::panicked("dropping a reply", self.group.part.engine().my_pe, panic),
            );
        }
    }

    #[inline]
    fn answer<R: Value>(&mut self, reply: &R) {
        let (hub, start) = (&self.group.part, self.answers.len());
        let asker = hub.team.state().pe_of(self.source);
        match hub.engine().encode_onto(&mut self.answers, asker, reply) {
            Ok(false) => {
                self.answered += 1;
                if self.answers.len() >= hub.longest_tape {
                    self.send_answers();
                }
            }
            Ok(true) => {
                let alone = self.answers.split_off(start);
                self.send_answers();
                self.send(Purpose::Answers, 1, true, &alone);
            }
            Err(error) => self.fail(1, error),
        }
    }

    fn send_answers(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.answered) {
            self.send(Purpose::Answers, count, false, &self.answers);
            self.answers.clear();
        }
    }

    fn send(&self, purpose: fn(InquiryId) -> Purpose, count: u32, has_handles: bool, bytes: &[u8]) {
        let purpose = purpose(self.inquiry.expect("only questions are answered"));
        let (rank, actor) = (self.source, self.index);
        self.group
            .ship(Consignment { rank, actor, purpose, count, has_handles, is_free: true }, bytes);
    }

    /// Reports what became of the next `count` messages.
    #[cold]
    fn fail(&mut self, count: u32, error: Error) {
        let hub = &self.group.part;
        if self.inquiry.is_none() || count == 0 {
            let (team, engine) = (hub.team.state(), hub.engine());
            return engine.note_failed_message(team, team.pe_of(self.source), error);
        }
        self.send_answers();
        let encoded = codec::to_bytes(&error).expect("an error can be encoded");
        self.send(Purpose::Failure, count, false, &encoded);
    }

    /// With no headers, there is no telling where the next message starts.
    #[cold]
    fn lose_the_rest(&mut self, cause: &Error) {
        let (lost, actor) = (std::mem::take(&mut self.left), self.index);
        self.unread = &[];
        let message =
            format!("{cause}; so {lost} of the messages for actor {actor} were not handled");
        self.fail(lost, Error::on_pe(cause.kind(), self.group.part.engine().my_pe, message));
    }

    fn finish(mut self) {
        self.send_answers();
        let hub = &self.group.part;
        if !self.unread.is_empty() {
            let message = format!(
                "the messages of `{}` write more than they read, so some were misread",
                hub.actor_name
            );
            self.fail(0, Error::on_pe(ErrorKind::Codec, hub.engine().my_pe, message));
        }
        hub.engine().pool.give(self.answers);
    }
}
