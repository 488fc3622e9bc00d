//! The writing end of a spool: encoding messages, growing tapes, and pausing for credit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use super::framing::{Framing, Prefix};
use super::hub::{Group, Hop, Hub};
use super::spool::Spool;
use super::tape::{Nib, Pen};
use crate::codec::{self, Format, PLAIN_BYTES, Shapes};
use crate::engine::Role;
use crate::objects::Trailer;
use crate::stall::{Subject, Wait};
use crate::{Result, Value};

/// A tape starts short and grows each time it fills, so a sender that sends little costs little.
const FIRST_TAPE: usize = 256;
const GROWTH: usize = 4;

/// What a sender writes before it lets its thread handle what has come in.
const STINT: usize = 16 << 10;

pub(super) struct Outlet {
    pen: Pen,
    pub(super) spool: Arc<Spool>,
    /// The hop that must have room before the next write.
    pause: Option<Hop>,
    /// The bytes of the tapes that have filled in this stint.
    written: usize,
    /// Whether the latest pause was only the end of a stint.
    has_yielded: bool,
    lengths: Lengths,
    encoded: Vec<u8>,
}

/// Which plain messages can go straight onto a tape. Neither field allows any at first.
#[derive(Clone, Copy)]
struct Lengths {
    /// While all messages have had one length: that length.
    uniform: usize,
    /// Once they have differed: those shorter than this, after a prefix.
    prefixed_below: usize,
}

const NO_LENGTH: usize = usize::MAX;

impl Outlet {
    pub(super) fn new(group: &Group) -> Self {
        let pen = Pen::new(group.part.num_actors());
        Self {
            spool: Arc::new(Spool::new(group, pen.tapes())),
            pen,
            pause: None,
            written: 0,
            has_yielded: false,
            lengths: Lengths { uniform: NO_LENGTH, prefixed_below: 0 },
            encoded: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn hub(&self) -> &Hub {
        &self.spool.group.part
    }

    /// Ordinary code must wait for this before each [`push`](Self::push).
    #[inline(always)]
    pub(super) fn poll_ready(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if self.pause.is_none() { Poll::Ready(Ok(())) } else { self.poll_pause(waker) }
    }

    /// As `poll_ready`, for a write that may be the outlet's last, after which nothing would wait.
    #[inline(always)]
    pub(super) fn poll_ready_for(&mut self, to: usize, waker: &Waker) -> Poll<Result<()>> {
        ready!(self.poll_ready(waker))?;
        if self.pen.is_unused(to) {
            self.pause = Some(self.spool.hop_to(to));
        }
        self.poll_ready(waker)
    }

    /// What a writer waits for after `poll_ready` was pending.
    fn obstacle(&self) -> Option<Subject> {
        self.pause.filter(|_| !self.has_yielded).map(|hop| Subject::Room { on: hop.pe })
    }

    #[cold]
    fn poll_pause(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let Spool { group, is_streaming, .. } = &*self.spool;
        let engine = group.part.engine();
        if let Some(hop) = self.pause.filter(|_| Role::current() != Role::Handler) {
            is_streaming.store(true, Relaxed);
            self.has_yielded = self.written >= STINT && engine.driver.is_current();
            if self.has_yielded {
                self.written = 0;
                waker.wake_by_ref();
                return Poll::Pending;
            }
            let room = engine.poll_room(hop.pe, hop.lane, waker);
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
        let shapes = &self.spool.group.part.engine().shapes;
        if !write_plain(&mut self.pen.nib(), shapes, self.lengths, to, message) {
            self.push_slowly(to, message)?;
        }
        self.see_that_it_is_watched()
    }

    /// Adds messages until one needs more than a write, and returns whether there may be more.
    #[inline(always)]
    pub(super) fn push_some<M: Value>(
        &mut self,
        messages: &mut impl Iterator<Item = (usize, M)>,
    ) -> Result<bool> {
        let (mut nib, spool, lengths) = (self.pen.nib(), &*self.spool, self.lengths);
        let shapes = &spool.group.part.engine().shapes;
        for (to, message) in messages {
            if !write_plain(&mut nib, shapes, lengths, to, &message) {
                std::hint::cold_path();
                self.push_slowly(to, &{ message })?;
            } else if spool.flag.is_watched() {
                continue;
            }
            return self.see_that_it_is_watched().map(|()| true);
        }
        Ok(false)
    }

    #[inline(always)]
    fn see_that_it_is_watched(&mut self) -> Result<()> {
        if !self.spool.flag.is_watched() {
            self.pause = self.spool.watch()?.or(self.pause);
        }
        Ok(())
    }

    #[inline(never)]
    fn push_slowly<M: Value>(&mut self, to: usize, message: &M) -> Result<()> {
        let hub = &*self.spool.group.part;
        let rank = hub.rank_of(to)?;
        self.encoded.clear();
        let pe = hub.team.state().pe_of(rank);
        let trailer = hub.engine().encode_onto(&mut self.encoded, pe, message)?;
        if trailer.holds.is_empty() {
            self.write_encoded(to, trailer.format);
        } else {
            self.ship_with_handles(to, pe, trailer);
        }
        Ok(())
    }

    #[inline]
    fn write_encoded(&mut self, to: usize, format: Format) {
        let len = self.encoded.len();
        let prefix = Prefix::new(format, len);
        let prefix = if self.stays_uniform(format, len) { &[] } else { prefix.as_bytes() };
        if self.pen.nib().write(to, prefix, &self.encoded) {
            return;
        }
        self.rewind(to, prefix.len() + len);
        if !self.pen.nib().write(to, prefix, &self.encoded) {
            if format == Format::Described {
                self.encoded.splice(..0, prefix.iter().copied());
                return self.ship_alone(to, Framing::Prefixed);
            }
            self.ship_alone(to, Framing::Uniform);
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
        self.spool.begin_prefixes();
        let prefixed_below = self.hub().engine().max_message().saturating_add(1);
        self.lengths = Lengths { uniform: NO_LENGTH, prefixed_below };
        false
    }

    fn ship_with_handles(&mut self, to: usize, pe: usize, trailer: Trailer) {
        trailer.append(pe, &mut self.encoded);
        self.rewind(to, self.encoded.len());
        self.ship_alone(to, Framing::WithTrailer);
    }

    /// Sends what is on a tape, and makes room there for `len` bytes if it can.
    fn rewind(&mut self, to: usize, len: usize) {
        let (spool, hub) = (&*self.spool, &*self.spool.group.part);
        spool.is_free.store(Role::current() == Role::Handler, Relaxed);
        self.pen.rewind(to, &|to, count, bytes| spool.ship(to, count, bytes), |buffer| {
            self.written += buffer.capacity();
            grow(hub, buffer, len);
            hub.longest_tape
        });
        self.pause = Some(spool.hop_to(to));
    }

    /// A message that holds handles, or that no tape could hold, is a bundle by itself.
    fn ship_alone(&mut self, to: usize, framing: Framing) {
        self.spool.ship_as(framing, to, 1, &self.encoded);
        self.written += self.encoded.len();
        self.spool.group.part.engine().pool.give(std::mem::take(&mut self.encoded));
    }
}

#[inline(always)]
fn write_plain<M: Value>(
    nib: &mut Nib<'_>,
    shapes: &Shapes,
    lengths: Lengths,
    to: usize,
    message: &M,
) -> bool {
    let mut scratch = [0; PLAIN_BYTES];
    let Some(len) = codec::encode_plain(message, shapes, &mut scratch, 0) else { return false };
    if len == lengths.uniform {
        return nib.write(to, &[], &scratch[..len]);
    }
    len < lengths.prefixed_below
        && nib.write(to, Prefix::new(Format::Positional, len).as_bytes(), &scratch[..len])
}

/// Gives a tape a longer buffer, while it is short and the PE's budget allows.
fn grow(hub: &Hub, buffer: &mut Vec<u8>, record_len: usize) {
    let (engine, capacity) = (hub.engine(), buffer.capacity());
    let is_affordable = engine.spools.bytes.load(Relaxed) < engine.tape_budget();
    let wanted = if is_affordable { (GROWTH * capacity).max(record_len) } else { 0 };
    let wanted = wanted.max(FIRST_TAPE).min(hub.longest_tape);
    if wanted > capacity {
        engine.pool.give(std::mem::replace(buffer, engine.pool.take(wanted)));
        engine.spools.bytes.fetch_add(buffer.capacity() - capacity, Relaxed);
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        let (spool, engine) = (&self.spool, self.spool.group.part.engine());
        for to in 0..spool.group.part.num_actors() {
            if self.pen.is_unused(to) {
                continue;
            }
            self.pen.rewind(to, &|to, count, bytes| spool.ship(to, count, bytes), |buffer| {
                engine.spools.bytes.fetch_sub(buffer.capacity(), Relaxed);
                engine.pool.give(std::mem::take(buffer));
                0
            });
        }
        // Only now, so that a `quiesce` on another thread misses nothing.
        spool.unlist();
    }
}

/// One call's use of an outlet, which stall reports show while it waits.
pub(super) struct Writer<'a> {
    pub(super) outlet: &'a mut Outlet,
    wait: Wait,
}

impl<'a> Writer<'a> {
    #[inline]
    #[track_caller]
    pub(super) fn new(outlet: &'a mut Outlet) -> Self {
        Self { outlet, wait: Wait::new() }
    }

    #[cold]
    pub(super) fn wait_for<T>(&self, subject: Subject) -> Poll<T> {
        self.wait.on(self.outlet.hub().engine(), subject);
        Poll::Pending
    }

    #[inline]
    pub(super) fn wait_for_room<T>(&self) -> Poll<T> {
        self.outlet.obstacle().map_or(Poll::Pending, |subject| self.wait_for(subject))
    }

    #[inline]
    pub(super) fn note_progress(&self) {
        self.wait.end(self.outlet.hub().engine());
    }
}

impl Drop for Writer<'_> {
    #[inline]
    fn drop(&mut self) {
        self.note_progress();
    }
}
