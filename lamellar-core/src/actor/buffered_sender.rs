//! The writing side of a buffer set: encoding messages, growing buffers, and waiting for credit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use lamellae::newer_std::cold_path;

use super::buffer_set::BufferSet;
use super::framing::{Framing, Prefix};
use super::group_state::{ActorGroupState, GroupHandle, Hop};
use super::send_buffer::{Cursor, Producer};
use super::service::ActorService;
use super::stage;
use crate::base::codec::{self, Format, PLAIN_BYTES, Shapes};
use crate::base::records::Subject;
use crate::base::selection;
use crate::engine::objects::trailer::Trailer;
use crate::engine::run_queue::Role;
use crate::engine::waits::Wait;
use crate::engine::{credit, encoding};
use crate::{Result, Value};

/// A buffer starts short and grows each time it fills, so a sender that sends little costs little.
const FIRST_BUFFER: usize = 256;
const GROWTH: usize = 4;

/// The bytes that a sender writes before it lets its thread handle what has come in.
const YIELD_BUDGET: usize = 16 << 10;

pub(super) struct BufferedSender {
    producer: Producer,
    pub(super) buffer_set: Arc<BufferSet>,
    /// The hop that must have room before the next write.
    pause: Option<Hop>,
    /// The bytes of the buffers that have filled since the sender last yielded.
    written: usize,
    /// Whether the latest pause was only a yield, and no wait for credit.
    has_yielded: bool,
    lengths: Lengths,
    /// Whether a long buffer has filled, in a group with so few actors that a stage is quicker.
    may_stage: bool,
    encoded: Vec<u8>,
}

/// Which plain messages can be written straight to a buffer. Neither field allows any at first.
#[derive(Clone, Copy)]
struct Lengths {
    /// While all messages have had one length: that length.
    uniform: usize,
    /// Once they have differed: those shorter than this, after a prefix.
    prefixed_below: usize,
}

const NO_LENGTH: usize = usize::MAX;

impl BufferedSender {
    pub(super) fn new(group: &GroupHandle) -> Self {
        let producer = Producer::new(group.part.num_actors());
        Self {
            buffer_set: Arc::new(BufferSet::new(group, producer.buffers())),
            producer,
            pause: None,
            written: 0,
            has_yielded: false,
            may_stage: false,
            lengths: Lengths { uniform: NO_LENGTH, prefixed_below: 0 },
            encoded: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn group_state(&self) -> &ActorGroupState {
        &self.buffer_set.group.part
    }

    /// Ordinary code must wait for this before each [`push`](Self::push).
    #[inline(always)]
    pub(super) fn poll_ready(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if self.pause.is_none() { Poll::Ready(Ok(())) } else { self.poll_pause(waker) }
    }

    /// As `poll_ready`, for a write that may be the last one, after which nothing would wait for
    /// credit.
    #[inline(always)]
    pub(super) fn poll_ready_for(&mut self, to: usize, waker: &Waker) -> Poll<Result<()>> {
        ready!(self.poll_ready(waker))?;
        if self.producer.is_unused(to) {
            self.pause = Some(self.buffer_set.hop_to(to));
        }
        self.poll_ready(waker)
    }

    /// What a writer waits for after `poll_ready` was pending.
    fn obstacle(&self) -> Option<Subject> {
        self.pause.filter(|_| !self.has_yielded).map(|hop| Subject::Credit { on: hop.pe })
    }

    #[cold]
    fn poll_pause(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let BufferSet { group, is_streaming, .. } = &*self.buffer_set;
        let engine = group.part.engine();
        if let Some(hop) = self.pause.filter(|_| Role::current() != Role::Handler) {
            is_streaming.store(true, Relaxed);
            self.has_yielded = self.written >= YIELD_BUDGET && engine.driver.is_current();
            if self.has_yielded {
                self.written = 0;
                waker.wake_by_ref();
                return Poll::Pending;
            }
            let room = credit::poll_credit(engine, hop.pe, hop.class, waker);
            group.part.check_members()?;
            ready!(room);
        }
        is_streaming.store(false, Relaxed);
        self.pause = None;
        Poll::Ready(Ok(()))
    }

    /// Adds a message for the actor `to`. It never waits.
    #[inline(always)]
    pub(super) fn push<M: Value>(&mut self, to: usize, message: &M) -> Result<()> {
        let shapes = &self.buffer_set.group.part.engine().shapes;
        if !write_plain(&mut self.producer.cursor(), shapes, self.lengths, to, message) {
            self.push_slowly(to, message)?;
        }
        self.ensure_listed()
    }

    /// Adds messages until one needs more than a write, and returns whether there may be more.
    ///
    /// Each is written before the next is taken, so that none waits on a slow iterator.
    #[inline(always)]
    pub(super) fn push_some<M: Value>(
        &mut self,
        messages: &mut impl Iterator<Item = (usize, M)>,
    ) -> Result<bool> {
        if const { size_of::<M>() == stage::MESSAGE_BYTES }
            && self.may_stage
            && self.lengths.uniform == stage::MESSAGE_BYTES
            && messages.size_hint().1.is_none_or(|most| most >= stage::LEN)
        {
            return self.stage_some(messages);
        }
        let (mut cursor, buffer_set, lengths) =
            (self.producer.cursor(), &*self.buffer_set, self.lengths);
        let shapes = &buffer_set.group.part.engine().shapes;
        for (to, message) in messages {
            if !write_plain(&mut cursor, shapes, lengths, to, &message) {
                cold_path();
                self.push_slowly(to, &{ message })?;
            } else if buffer_set.flag.is_watched() {
                continue;
            }
            return self.ensure_listed().map(|()| true);
        }
        Ok(false)
    }

    /// As `push_some`, through the [stage].
    #[inline(always)]
    fn stage_some<M: Value>(
        &mut self,
        messages: &mut impl Iterator<Item = (usize, M)>,
    ) -> Result<bool> {
        let Some(have_room) = self.prepare_to_stage() else { return Ok(true) };
        let (staging, buffer_set) = (self.producer.staging(), &*self.buffer_set);
        let (stage, shapes) = (&*staging.stage, &buffer_set.group.part.engine().shapes);
        for at in 0..stage::LEN {
            let Some((to, message)) = messages.next() else { return Ok(false) };
            let mut scratch = [0; PLAIN_BYTES];
            let len = codec::encode_plain(&message, shapes, &mut scratch, 0);
            if len != Some(stage::MESSAGE_BYTES)
                || to >= u64::BITS as usize
                || have_room >> to & 1 == 0
            {
                cold_path();
                drop(staging);
                return self.push(to, &{ message }).map(|()| true);
            }
            stage.push(at, to, *scratch.first_chunk().expect("it is longer"));
            if !buffer_set.flag.is_watched() {
                break;
            }
        }
        drop(staging);
        self.ensure_listed().map(|()| true)
    }

    /// A bit for each actor whose buffer has room for a whole stage. If one that is in use has not, this
    /// sends it, and returns `None` so that the caller waits for its credit.
    #[inline(never)]
    fn prepare_to_stage(&mut self) -> Option<u64> {
        const ROOM: usize = stage::LEN * stage::MESSAGE_BYTES;
        let mut have_room = 0;
        for to in 0..self.group_state().num_actors() {
            if self.producer.room(to) >= ROOM {
                have_room |= 1 << to;
            } else if !self.producer.is_unused(to) {
                self.restart(to, 4 * ROOM);
                self.may_stage = self.producer.room(to) >= 4 * ROOM;
                return None;
            }
        }
        Some(have_room)
    }

    #[inline(always)]
    fn ensure_listed(&mut self) -> Result<()> {
        if !self.buffer_set.flag.is_watched() {
            self.pause = self.buffer_set.watch()?.or(self.pause);
        }
        Ok(())
    }

    #[inline(never)]
    fn push_slowly<M: Value>(&mut self, to: usize, message: &M) -> Result<()> {
        let group_state = &*self.buffer_set.group.part;
        let rank = group_state.rank_of(to)?;
        self.encoded.clear();
        let pe = group_state.team.group().pe_of(rank);
        let trailer = encoding::encode_onto(group_state.engine(), &mut self.encoded, pe, message)?;
        if trailer.refs.is_empty() {
            self.write_encoded(to, trailer.format);
        } else {
            self.send_with_handles(to, pe, trailer);
        }
        Ok(())
    }

    #[inline]
    fn write_encoded(&mut self, to: usize, format: Format) {
        let len = self.encoded.len();
        let prefix = Prefix::new(format, len);
        let prefix = if self.stays_uniform(format, len) { &[] } else { prefix.as_bytes() };
        if self.producer.cursor().write(to, prefix, &self.encoded) {
            return;
        }
        self.restart(to, prefix.len() + len);
        if !self.producer.cursor().write(to, prefix, &self.encoded) {
            if format == Format::Described {
                self.encoded.splice(..0, prefix.iter().copied());
                return self.send_alone(to, Framing::Prefixed);
            }
            self.send_alone(to, Framing::Uniform);
        }
    }

    /// Takes note of the next message's length, and returns whether it needs no prefix.
    #[inline]
    fn stays_uniform(&mut self, format: Format, len: usize) -> bool {
        if self.lengths.prefixed_below > 0 {
            return false;
        }
        if format == Format::Positional && [len, NO_LENGTH].contains(&self.lengths.uniform) {
            self.lengths.uniform = len;
            return true;
        }
        self.buffer_set.begin_prefixes();
        let prefixed_below = self.group_state().engine().limits.max_message.saturating_add(1);
        self.lengths = Lengths { uniform: NO_LENGTH, prefixed_below };
        false
    }

    fn send_with_handles(&mut self, to: usize, pe: usize, trailer: Trailer) {
        trailer.append(pe, &mut self.encoded);
        self.restart(to, self.encoded.len());
        self.send_alone(to, Framing::WithTrailer);
    }

    /// Sends what the buffer for `to` holds, and makes room there for `len` bytes if it can.
    fn restart(&mut self, to: usize, len: usize) {
        let (buffer_set, group_state) = (&*self.buffer_set, &*self.buffer_set.group.part);
        buffer_set.is_free.store(Role::current() == Role::Handler, Relaxed);
        self.producer.restart(
            to,
            &|to, count, bytes| buffer_set.send_packet(to, count, bytes),
            |buffer| {
                self.written += buffer.capacity();
                self.may_stage |= buffer.capacity() >= YIELD_BUDGET
                    && selection::is_quickest_for(group_state.num_actors());
                grow(group_state, buffer, len);
                group_state.longest_buffer
            },
        );
        self.pause = Some(buffer_set.hop_to(to));
    }

    /// A message that holds handles, or that is too long for any buffer, is a packet by itself.
    fn send_alone(&mut self, to: usize, framing: Framing) {
        self.buffer_set.send_packet_as(framing, to, 1, &self.encoded);
        self.written += self.encoded.len();
        self.buffer_set.group.part.engine().pool.give(std::mem::take(&mut self.encoded));
    }
}

#[inline(always)]
fn write_plain<M: Value>(
    cursor: &mut Cursor<'_>,
    shapes: &Shapes,
    lengths: Lengths,
    to: usize,
    message: &M,
) -> bool {
    let mut scratch = [0; PLAIN_BYTES];
    let Some(len) = codec::encode_plain(message, shapes, &mut scratch, 0) else { return false };
    if len == lengths.uniform {
        return cursor.write(to, &[], &scratch[..len]);
    }
    len < lengths.prefixed_below
        && cursor.write(to, Prefix::new(Format::Positional, len).as_bytes(), &scratch[..len])
}

/// Replaces a short buffer by a longer one, while the PE's budget allows.
fn grow(group_state: &ActorGroupState, buffer: &mut Vec<u8>, record_len: usize) {
    let (engine, capacity) = (group_state.engine(), buffer.capacity());
    let is_affordable =
        ActorService::of(engine).buffered_bytes.load(Relaxed) < engine.limits.send_buffer_budget();
    let wanted = if is_affordable { (GROWTH * capacity).max(record_len) } else { 0 };
    let wanted = wanted.max(FIRST_BUFFER).min(group_state.longest_buffer);
    if wanted > capacity {
        engine.pool.give(std::mem::replace(buffer, engine.pool.take(wanted)));
        ActorService::of(engine).buffered_bytes.fetch_add(buffer.capacity() - capacity, Relaxed);
    }
}

impl Drop for BufferedSender {
    fn drop(&mut self) {
        let (buffer_set, engine) = (&self.buffer_set, self.buffer_set.group.part.engine());
        for to in self.producer.used() {
            self.producer.restart(
                to,
                &|to, count, bytes| buffer_set.send_packet(to, count, bytes),
                |buffer| {
                    ActorService::of(engine).buffered_bytes.fetch_sub(buffer.capacity(), Relaxed);
                    engine.pool.give(std::mem::take(buffer));
                    0
                },
            );
        }
        // Unlisted only after the flush, so that a `quiesce` on another thread misses nothing.
        buffer_set.unlist();
    }
}

/// One call's use of a sender. Stall reports show it while it waits.
pub(super) struct Writer<'a> {
    pub(super) buffered_sender: &'a mut BufferedSender,
    wait: Wait,
}

impl<'a> Writer<'a> {
    #[inline]
    #[track_caller]
    pub(super) fn new(buffered_sender: &'a mut BufferedSender) -> Self {
        Self { buffered_sender, wait: Wait::new() }
    }

    #[cold]
    pub(super) fn wait_for<T>(&self, subject: Subject) -> Poll<T> {
        self.wait.on(self.buffered_sender.group_state().engine(), subject);
        Poll::Pending
    }

    #[inline]
    pub(super) fn wait_for_credit<T>(&self) -> Poll<T> {
        self.buffered_sender.obstacle().map_or(Poll::Pending, |subject| self.wait_for(subject))
    }

    #[inline]
    pub(super) fn note_progress(&self) {
        self.wait.end(self.buffered_sender.group_state().engine());
    }
}

impl Drop for Writer<'_> {
    #[inline]
    fn drop(&mut self) {
        self.note_progress();
    }
}
