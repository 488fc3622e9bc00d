//! The batch being filled for each destination.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::{self, HEADER, Header, Kind, PREFIX, RequestId, Tag};
use super::traffic_stats::{TrafficStats, TrafficType};
use super::{CreditClass, Engine};
use crate::codec::{self, PLAIN_BYTES, Value};
use crate::objects::WORLD;
use crate::team::CountPath;
use crate::{Result, Team};

/// Where a record goes, and as what.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// A world rank.
    pub(crate) pe: usize,
    pub(crate) team: &'a Team,
    pub(crate) tag: Tag,
    /// What each record is charged beyond its bytes.
    pub(crate) weight: u64,
}

/// Whether a record was taken. Only those of `Kind::Send` are ever turned away.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)] // With an `Error` beside it, a word comes back in registers.
pub(crate) enum Admission {
    Taken,
    /// The sender must wait for credit.
    NoRoom,
    /// The sender has had the thread for a whole batch, and should let it receive.
    YieldFirst,
}

#[derive(Default)]
pub(super) struct Outbox {
    buffer: Vec<u8>,
    run: OpenRun,
    pub(super) traffic_stats: TrafficStats,
}

/// The run at the end of the buffer, which further records may join. The default is none.
#[derive(Default)]
struct OpenRun {
    tag: Tag,
    object: u64,
    /// The team, unless it is the world.
    team: Option<Team>,
    header_at: usize,
    count: u32,
    /// The count at which its credit is used up.
    most: u32,
    weight: u64,
}

thread_local! {
    /// Where this thread encodes a record before it locks an outbox.
    static STAGING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A longer staging buffer goes back to the pool.
const LONGEST_STAGING: usize = 64 << 10;

/// Whether a record may still be turned away.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Admitted {
    NotYet,
    Already,
}

impl Engine {
    /// Adds `value`, after `request` if there is one, to the batch for `route.pe`. If that fails,
    /// the batch is left as it was.
    #[inline(always)]
    pub(crate) fn append<T: Value>(
        &self,
        route: Route<'_>,
        request: Option<RequestId>,
        value: &T,
    ) -> Result<Admission> {
        let mut scratch = [0; PLAIN_BYTES];
        let id = request.map(|id| id.0.to_ne_bytes());
        let value_at = PREFIX + id.map_or(0, |id| id.len());
        if let Some(len) = codec::encode_plain(value, &self.shapes, &mut scratch, value_at)
            && len <= self.limits.max_message
        {
            scratch[..PREFIX].copy_from_slice(&frame::prefix(len - PREFIX, false));
            if let Some(id) = id {
                scratch[PREFIX..value_at].copy_from_slice(&id);
            }
            return self.add_record(
                route,
                self.limits.batch,
                Admitted::NotYet,
                #[inline(always)]
                |outbox| outbox.buffer.extend_from_slice(&scratch[..len]),
            );
        }
        self.append_staged(route.team, (route.pe, route.tag), route.weight, request, value)
    }

    /// Encodes with no lock held, since a `Serialize` may take any time, or send in turn. Like
    /// `open_run`, it takes the route in registers.
    fn append_staged<T: Value>(
        &self,
        team: &Team,
        (pe, tag): (usize, Tag),
        weight: u64,
        request: Option<RequestId>,
        value: &T,
    ) -> Result<Admission> {
        if let Some(departure) = self.departure(pe) {
            return Err(departure.clone());
        }
        // Asked first, so that no value is encoded twice.
        if tag.kind() == Kind::Send
            && let Err(refusal) = self.admit_send(pe)
        {
            return Ok(refusal);
        }
        let mut staged = STAGING.try_with(Cell::take).unwrap_or_default();
        staged.clear();
        staged.extend_from_slice(&[0; HEADER + PREFIX]);
        if let Some(id) = request {
            staged.extend_from_slice(&id.0.to_ne_bytes());
        }
        // However low the limit, a caller must hear of its handler's failure.
        let is_failure = tag == Tag::new(Kind::Failure, 0);
        let longest = if is_failure { usize::MAX } else { self.limits.max_message };
        let has_trailer =
            self.encode_within(longest, &mut staged, pe, value)?.append_if_needed(pe, &mut staged);
        self.add_staged(Route { pe, team, tag, weight }, staged, has_trailer)
    }

    /// `staged` starts with room for a header, so that a long record can be a batch with no copy.
    fn add_staged(
        &self,
        route: Route<'_>,
        mut staged: Vec<u8>,
        has_trailer: bool,
    ) -> Result<Admission> {
        let (prefix, record) = staged[HEADER..].split_at_mut(PREFIX);
        prefix.copy_from_slice(&frame::prefix(record.len(), has_trailer));
        let fills_batch = staged.len() >= self.limits.batch;
        if fills_batch {
            self.seal(route.pe, &mut self.peers[route.pe].outbox.lock());
        }
        let added = self.add_record(route, self.limits.batch, Admitted::Already, |outbox| {
            if fills_batch && outbox.buffer.len() == HEADER {
                std::mem::swap(&mut outbox.buffer, &mut staged);
            } else {
                self.extend_batch(outbox, &[&staged[HEADER..]]);
            }
        });
        if staged.capacity() > LONGEST_STAGING {
            self.pool.give(staged);
        } else {
            let _thread_has_ended = STAGING.try_with(|spare| spare.set(staged));
        }
        added
    }

    /// Adds a request of the runtime's own.
    pub(crate) fn append_bytes(
        &self,
        route: Route<'_>,
        id: RequestId,
        [first, second]: [&[u8]; 2],
    ) -> Result<Admission> {
        let id = id.0.to_ne_bytes();
        let prefix = frame::prefix(id.len() + first.len() + second.len(), false);
        self.add_record(route, self.limits.batch, Admitted::NotYet, |outbox| {
            self.extend_batch(outbox, &[&prefix, &id, first, second]);
        })
    }

    #[inline(always)]
    fn extend_batch(&self, outbox: &mut Outbox, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum();
        if outbox.buffer.capacity() - outbox.buffer.len() < len {
            // If there is no memory, appending aborts like any other allocation.
            let _ = self.pool.grow(&mut outbox.buffer, len);
        }
        for part in parts {
            outbox.buffer.extend_from_slice(part);
        }
    }

    /// Adds a packet of actors' updates, which has its length in its label. Statistics show it as
    /// `count` of `name`.
    pub(crate) fn append_packet(
        &self,
        route: Route<'_>,
        (name, count): (&'static str, u32),
        parts: [&[u8]; 2],
    ) -> Result<Admission> {
        let (len, batch) =
            (parts[0].len() + parts[1].len(), self.batch_len(CreditClass::of(route.tag)));
        let mut outbox = self.peers[route.pe].outbox.lock();
        if outbox.buffer.len() + len > batch {
            self.seal(route.pe, &mut outbox);
        }
        drop(outbox);
        // The batch leaves now if another like this would not fit.
        self.add_record(route, batch.saturating_sub(len), Admitted::Already, |outbox| {
            self.extend_batch(outbox, &parts);
            outbox.traffic_stats.count(TrafficType::Named(name), count, len);
        })
    }

    /// The batch leaves if it then has `full` bytes.
    #[inline(always)]
    fn add_record(
        &self,
        route: Route<'_>,
        full: usize,
        admitted: Admitted,
        write: impl FnOnce(&mut Outbox),
    ) -> Result<Admission> {
        let outbox = &mut *self.peers[route.pe].outbox.lock();
        if outbox.run.tag != route.tag || outbox.run.object != route.team.id() {
            std::hint::cold_path();
            // A departure flushes the open run, so this need not be asked for each record.
            if let Some(departure) = self.departure(route.pe) {
                return Err(departure.clone());
            }
            match self.open_run(outbox, route.pe, route.team, route.tag, route.weight, admitted) {
                Admission::Taken => {}
                refused => return Ok(refused),
            }
        }
        write(outbox);
        outbox.run.count += 1;
        if outbox.buffer.len() >= full || outbox.run.count == outbox.run.most {
            self.end_full_run(route.pe, outbox, full);
        }
        Ok(Admission::Taken)
    }

    /// The credit that an ordinary `send` to `pe` has, or why it must wait.
    #[inline]
    fn admit_send(&self, pe: usize) -> Result<u64, Admission> {
        let yield_due = &self.peers[pe].yield_due;
        if yield_due.load(Relaxed) {
            yield_due.store(false, Relaxed);
            if self.driver.is_current() {
                return Err(Admission::YieldFirst);
            }
        }
        match self.room(pe, CreditClass::Credited) {
            0 => Err(Admission::NoRoom),
            room => Ok(room),
        }
    }

    /// It takes a route's fields singly, so that callers need not lay one out in memory.
    fn open_run(
        &self,
        outbox: &mut Outbox,
        pe: usize,
        team: &Team,
        tag: Tag,
        weight: u64,
        admitted: Admitted,
    ) -> Admission {
        self.close_run(pe, outbox);
        let mut most = u32::MAX;
        if tag.kind() == Kind::Send {
            let room = match admitted {
                Admitted::NotYet => self.admit_send(pe),
                Admitted::Already => Ok(self.room(pe, CreditClass::Credited).max(1)),
            };
            match room {
                Ok(room) => most = room.div_ceil(weight).try_into().unwrap_or(most),
                Err(refusal) => return refusal,
            }
        }
        if outbox.buffer.capacity() == 0 {
            outbox.buffer = self.pool.take(self.limits.batch);
        }
        if !self.unflushed.contains(pe) {
            self.unflushed.insert(pe);
            self.driver.tick_soon();
        }

        let header_at = outbox.buffer.len();
        outbox.buffer.extend_from_slice(&[0; HEADER]);
        outbox.run = OpenRun {
            tag,
            object: team.id(),
            team: (team.id() != WORLD).then(|| team.clone()),
            header_at,
            count: 0,
            most,
            weight,
        };
        Admission::Taken
    }

    /// Writes the open run's header, and counts its records as sent.
    #[inline]
    fn close_run(&self, pe: usize, outbox: &mut Outbox) {
        if outbox.run.tag == Tag::default() {
            return;
        }
        let run = std::mem::take(&mut outbox.run);
        let (header, body) = outbox.buffer[run.header_at..].split_at_mut(HEADER);
        header.copy_from_slice(Header::new(run.tag, run.object, run.count, body.len()).as_bytes());
        let team = run.team.as_ref().map_or(&self.world, Team::state);
        team.count_sent(pe, CountPath::Batched, run.count);
        // The handlers need the team, so the run counts as a handle to it.
        run.team
            .iter()
            .filter(|_| run.tag.kind().runs_handlers() || run.tag.kind() == Kind::Packets)
            .for_each(|team| team.hold().acquire_for(pe));
        self.charge(pe, run.tag, body.len() as u64 + u64::from(run.count) * run.weight);
        let traffic_type = match run.tag.kind() {
            Kind::Packets => return,
            kind if kind.runs_handlers() => TrafficType::Message(team.handler(run.tag.handler())),
            Kind::Reply | Kind::Failure => TrafficType::Named("(replies)"),
            _ => TrafficType::Named("(accesses to memory)"),
        };
        outbox.traffic_stats.count(traffic_type, run.count, body.len());
    }

    #[inline(never)]
    fn end_full_run(&self, pe: usize, outbox: &mut Outbox, full: usize) {
        if outbox.buffer.len() >= full {
            self.seal(pe, outbox);
            self.peers[pe].yield_due.store(true, Relaxed);
        } else {
            self.close_run(pe, outbox);
        }
    }

    /// Sends the batch, and leaves the outbox empty.
    fn seal(&self, pe: usize, outbox: &mut Outbox) {
        self.close_run(pe, outbox);
        if outbox.buffer.is_empty() {
            return;
        }
        if outbox.buffer.len() > self.limits.max_batch {
            self.transmit_owned(pe, std::mem::take(&mut outbox.buffer));
        } else {
            self.transmit(pe, &[&outbox.buffer]);
            outbox.buffer.clear();
        }
        outbox.traffic_stats.count_batch();
    }

    /// Sends every batch that is not being written to at this moment.
    #[inline]
    pub(crate) fn flush(&self) {
        self.buffer_sets.flush();
        self.unflushed.for_each(|pe| self.try_flush(pe, false));
    }

    /// As `flush`, on behalf of senders that have not waited for a while.
    pub(super) fn flush_overdue(&self) {
        self.buffer_sets.tick();
        self.unflushed.for_each(|pe| self.try_flush(pe, true));
    }

    pub(super) fn try_flush(&self, pe: usize, overdue: bool) {
        // A batch that another thread is adding to stays listed, for the next flush or tick.
        if let Some(mut outbox) = self.peers[pe].outbox.try_lock() {
            self.seal(pe, &mut outbox);
            self.peers[pe].yield_due.store(overdue, Relaxed);
            self.unflushed.remove(pe);
        }
    }

    /// Sends every batch. Afterwards, whatever was appended before has been counted as sent.
    pub(crate) fn flush_all(&self) {
        self.buffer_sets.flush_all();
        self.unflushed.for_each(|pe| self.seal(pe, &mut self.peers[pe].outbox.lock()));
    }
}
