//! The batch being filled for each destination.

use super::frame::{self, HEADER, Header, Kind, PREFIX, RequestId, Tag};
use super::tally::{Tally, Topic};
use super::{Engine, Lane};
use crate::codec::{self, PLAIN_BYTES, Value};
use crate::objects::WORLD;
use crate::team::Way;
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
    yield_due: bool,
    pub(super) tally: Tally,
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

impl Outbox {
    /// Starts a record, and returns where.
    #[inline]
    fn begin_record(&mut self, request: Option<RequestId>) -> usize {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&[0; PREFIX]);
        request.into_iter().for_each(|id| self.buffer.extend_from_slice(&id.0.to_ne_bytes()));
        start
    }

    #[inline]
    fn end_record(&mut self, start: usize, has_handles: bool) {
        let (prefix, record) = self.buffer[start..].split_at_mut(PREFIX);
        prefix.copy_from_slice(&frame::prefix(record.len(), has_handles));
    }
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
        if let Some(len) = codec::encode_plain(value, &mut scratch, value_at)
            && len <= self.limits.max_message
        {
            scratch[..PREFIX].copy_from_slice(&frame::prefix(len - PREFIX, false));
            id.into_iter().for_each(|id| scratch[PREFIX..value_at].copy_from_slice(&id));
            return self.add_record(
                route,
                self.limits.batch,
                #[inline(always)]
                |outbox| {
                    outbox.buffer.extend_from_slice(&scratch[..len]);
                    Ok(())
                },
            );
        }
        self.append_in_place(route.team, (route.pe, route.tag), route.weight, request, value)
    }

    /// Encodes straight into the batch. Like `open_run`, it takes the route in registers.
    fn append_in_place<T: Value>(
        &self,
        team: &Team,
        (pe, tag): (usize, Tag),
        weight: u64,
        request: Option<RequestId>,
        value: &T,
    ) -> Result<Admission> {
        let route = Route { pe, team, tag, weight };
        self.add_record(route, self.limits.batch, |outbox| {
            let start = outbox.begin_record(request);
            // However low the limit, a caller must hear of its handler's failure.
            let is_failure = route.tag == Tag::new(Kind::Failure, 0);
            let longest = if is_failure { usize::MAX } else { self.limits.max_message };
            let encoded = self.encode_within(longest, &mut outbox.buffer, pe, value);
            let has_handles = encoded.inspect_err(|_| outbox.buffer.truncate(start))?;
            outbox.end_record(start, has_handles);
            Ok(())
        })
    }

    /// Adds a request of the runtime's own.
    pub(crate) fn append_bytes(
        &self,
        route: Route<'_>,
        id: RequestId,
        parts: [&[u8]; 2],
    ) -> Result<Admission> {
        self.add_record(route, self.limits.batch, |outbox| {
            let start = outbox.begin_record(Some(id));
            parts.iter().for_each(|part| outbox.buffer.extend_from_slice(part));
            outbox.end_record(start, false);
            Ok(())
        })
    }

    /// Adds a bundle of actors' updates, which has its length in its label. Statistics show it as
    /// `count` of `name`.
    pub(crate) fn append_bundle(
        &self,
        route: Route<'_>,
        (name, count): (&'static str, u32),
        parts: [&[u8]; 2],
    ) -> Result<Admission> {
        let (len, batch) = (parts[0].len() + parts[1].len(), self.batch_len(Lane::of(route.tag)));
        let mut outbox = self.peers[route.pe].outbox.lock();
        if outbox.buffer.len() + len > batch {
            self.seal(route.pe, &mut outbox);
        }
        drop(outbox);
        // The batch leaves now if another like this would not fit.
        self.add_record(route, batch.saturating_sub(len), |outbox| {
            if outbox.buffer.capacity() - outbox.buffer.len() < len {
                // If there is no memory, appending aborts like any other allocation.
                let _ = self.pool.grow(&mut outbox.buffer, len);
            }
            parts.iter().for_each(|part| outbox.buffer.extend_from_slice(part));
            outbox.tally.count(Topic::Named(name), count, len);
            Ok(())
        })
    }

    /// The batch leaves if it then has `full` bytes.
    #[inline(always)]
    fn add_record(
        &self,
        route: Route<'_>,
        full: usize,
        write: impl FnOnce(&mut Outbox) -> Result<()>,
    ) -> Result<Admission> {
        let outbox = &mut *self.peers[route.pe].outbox.lock();
        if outbox.run.tag != route.tag || outbox.run.object != route.team.id() {
            std::hint::cold_path();
            // A departure flushes the open run, so this need not be asked for each record.
            if let Some(departure) = self.departure(route.pe) {
                return Err(departure.clone());
            }
            match self.open_run(outbox, route.pe, route.team, route.tag, route.weight) {
                Admission::Taken => {}
                refused => return Ok(refused),
            }
        }
        write(outbox)?;
        outbox.run.count += 1;
        if outbox.buffer.len() >= full || outbox.run.count == outbox.run.most {
            self.end_full_run(route.pe, outbox, full);
        }
        Ok(Admission::Taken)
    }

    /// It takes a route's fields singly, so that callers need not lay one out in memory.
    fn open_run(
        &self,
        outbox: &mut Outbox,
        pe: usize,
        team: &Team,
        tag: Tag,
        weight: u64,
    ) -> Admission {
        self.close_run(pe, outbox);
        let mut most = u32::MAX;
        if tag.kind() == Kind::Send {
            if std::mem::take(&mut outbox.yield_due) && self.driver.is_current() {
                return Admission::YieldFirst;
            }
            match self.room(pe, Lane::Credited) {
                0 => return Admission::NoRoom,
                room => most = room.div_ceil(weight).try_into().unwrap_or(most),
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
        if run.count == 0 {
            return outbox.buffer.truncate(run.header_at);
        }
        let (header, body) = outbox.buffer[run.header_at..].split_at_mut(HEADER);
        header.copy_from_slice(Header::new(run.tag, run.object, run.count, body.len()).as_bytes());
        let team = run.team.as_ref().map_or(&self.world, Team::state);
        team.count_sent(pe, Way::Batched, run.count);
        // The handlers need the team, so the run counts as a handle to it.
        run.team
            .iter()
            .filter(|_| run.tag.kind().runs_handlers() || run.tag.kind() == Kind::Bundles)
            .for_each(|team| team.hold().lend(pe));
        self.charge(pe, run.tag, body.len() as u64 + u64::from(run.count) * run.weight);
        let topic = match run.tag.kind() {
            Kind::Bundles => return,
            kind if kind.runs_handlers() => Topic::Message(team.handler(run.tag.handler())),
            Kind::Reply | Kind::Failure => Topic::Named("(replies)"),
            _ => Topic::Named("(accesses to memory)"),
        };
        outbox.tally.count(topic, run.count, body.len());
    }

    #[inline(never)]
    fn end_full_run(&self, pe: usize, outbox: &mut Outbox, full: usize) {
        if outbox.buffer.len() >= full {
            self.seal(pe, outbox);
            outbox.yield_due = true;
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
        outbox.tally.count_batch();
    }

    /// Sends every batch that is not being written to at this moment.
    #[inline]
    pub(crate) fn flush(&self) {
        self.spools.flush();
        self.unflushed.for_each(|pe| self.try_flush(pe, false));
    }

    /// As `flush`, on behalf of senders that have not waited for a while.
    pub(super) fn flush_overdue(&self) {
        self.spools.tick();
        self.unflushed.for_each(|pe| self.try_flush(pe, true));
    }

    pub(crate) fn is_outbox_in_use(&self, pe: usize) -> bool {
        self.peers[pe].outbox.is_locked()
    }

    pub(super) fn try_flush(&self, pe: usize, overdue: bool) {
        // The holder is in a user's `Serialize`, which may take any time.
        if let Some(mut outbox) = self.peers[pe].outbox.try_lock() {
            self.seal(pe, &mut outbox);
            outbox.yield_due = overdue;
            self.unflushed.remove(pe);
        }
    }

    /// Sends every batch. Afterwards, whatever was appended before has been counted as sent.
    pub(crate) fn flush_all(&self) {
        self.spools.flush_all();
        self.unflushed.for_each(|pe| self.seal(pe, &mut self.peers[pe].outbox.lock()));
    }
}
