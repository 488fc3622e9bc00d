//! The writing end of a spool: encoding messages, growing tapes, and pausing for credit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use super::hub::{Group, Hop, Hub};
use super::spool::Spool;
use super::tape::{Nib, Pen};
use crate::codec::{self, PLAIN_BYTES};
use crate::engine::Role;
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
    longest_plain: usize,
    encoded: Vec<u8>,
}

impl Outlet {
    pub(super) fn new(group: &Group) -> Self {
        let pen = Pen::new(group.part.num_actors());
        Self {
            spool: Arc::new(Spool::new(group, pen.tapes())),
            pen,
            pause: None,
            written: 0,
            has_yielded: false,
            longest_plain: group.part.engine().max_message(),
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
        if !write_plain(&mut self.pen.nib(), self.longest_plain, to, message) {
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
        let (mut nib, spool, longest) = (self.pen.nib(), &*self.spool, self.longest_plain);
        for (to, message) in messages {
            if !write_plain(&mut nib, longest, to, &message) {
                std::hint::cold_path();
                self.push_slowly(to, &{ message })?;
            } else if spool.is_watched() {
                continue;
            }
            return self.see_that_it_is_watched().map(|()| true);
        }
        Ok(false)
    }

    #[inline(always)]
    fn see_that_it_is_watched(&mut self) -> Result<()> {
        if !self.spool.is_watched() {
            self.pause = self.spool.watch()?.or(self.pause);
        }
        Ok(())
    }

    #[inline(never)]
    fn push_slowly<M: Value>(&mut self, to: usize, message: &M) -> Result<()> {
        let hub = &*self.spool.group.part;
        let rank = hub.rank_of(to)?;
        self.encoded.clear();
        let has_handles =
            hub.engine().encode_onto(&mut self.encoded, hub.team.state().pe_of(rank), message)?;
        if has_handles || !self.pen.nib().write(to, &self.encoded) {
            self.rewind_and_write(to, has_handles);
        }
        Ok(())
    }

    /// A message that holds handles, or that no tape could hold, is a bundle by itself.
    fn rewind_and_write(&mut self, to: usize, has_handles: bool) {
        let (spool, len) = (&*self.spool, self.encoded.len());
        let (hub, is_free) = (&*spool.group.part, Role::current() == Role::Handler);
        spool.is_free.store(is_free, Relaxed);
        self.pen.rewind(to, &|to, count, bytes| spool.ship(to, count, false, bytes), |buffer| {
            self.written += buffer.capacity();
            grow(hub, buffer, len);
            hub.longest_tape
        });
        if has_handles || !self.pen.nib().write(to, &self.encoded) {
            spool.ship(to, 1, has_handles, &self.encoded);
            self.written += len;
            hub.engine().pool.give(std::mem::take(&mut self.encoded));
        }
        self.pause = Some(spool.hop_to(to));
    }
}

#[inline(always)]
fn write_plain<M: Value>(nib: &mut Nib<'_>, longest: usize, to: usize, message: &M) -> bool {
    let mut scratch = [0; PLAIN_BYTES];
    codec::encode_plain(message, &mut scratch, 0)
        .is_some_and(|len| len <= longest && nib.write(to, &scratch[..len]))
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
            self.pen.rewind(
                to,
                &|to, count, bytes| spool.ship(to, count, false, bytes),
                |buffer| {
                    engine.spools.bytes.fetch_sub(buffer.capacity(), Relaxed);
                    engine.pool.give(std::mem::take(buffer));
                    0
                },
            );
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
