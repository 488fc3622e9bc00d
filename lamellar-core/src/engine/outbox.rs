//! The batch being filled for each destination.

use std::any::type_name;

use super::Engine;

use super::frame::{self, HEADER, Header, Kind, PREFIX, RequestId, Tag};
use super::sinks::RecordSink;
use crate::codec::{self, Sink, Value};
use crate::error::{Panic, catch};
use crate::objects::WORLD;
use crate::objects::handles::{Scope, Trailer};
use crate::team::Way;
use crate::{Error, ErrorKind, Result, Team};

/// The most that plain data may take when encoded on the stack.
const PLAIN_BYTES: usize = 96;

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
    /// Completes the record that begins at `start`.
    #[inline]
    fn end_record(&mut self, start: usize, trailer: Option<Trailer>, pe: usize) {
        let has_handles = trailer.map(|trailer| trailer.lend(pe, &mut self.buffer)).is_some();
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
        // Plain data is encoded on the stack, where the compiler can work out its length.
        if const { !std::mem::needs_drop::<T>() && size_of::<T>() <= PLAIN_BYTES / 2 } {
            let mut scratch = [0; PLAIN_BYTES];
            let mut free = &mut scratch[PREFIX..];
            let is_encoded = request.is_none_or(|id| free.put(&id.0.to_ne_bytes()))
                && matches!(catch(|| codec::try_encode(value, &mut free)), Ok(true));
            let len = PLAIN_BYTES - free.len();
            if is_encoded && len <= self.limits.max_message {
                scratch[..PREFIX].copy_from_slice(&frame::prefix(len - PREFIX, false));
                return self.add_record(
                    route,
                    #[inline(always)]
                    |outbox| {
                        outbox.buffer.extend_from_slice(&scratch[..len]);
                        Ok(())
                    },
                );
            }
            std::hint::cold_path();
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
        self.add_record(route, |outbox| {
            let start = outbox.buffer.len();
            let value_at = start + PREFIX + request.map_or(0, |id| size_of_val(&id));
            // However low the limit, a caller must hear of its handler's failure.
            let is_failure = route.tag == Tag::new(Kind::Failure, 0);
            let limit = if is_failure { usize::MAX } else { value_at + self.limits.max_message };
            let mut sink =
                RecordSink { buffer: &mut outbox.buffer, pool: &self.pool, limit, refusal: None };
            // A refusal is recorded in the sink.
            let _ =
                sink.put(&[0; PREFIX]) && request.is_none_or(|id| sink.put(&id.0.to_ne_bytes()));
            let scope = std::mem::needs_drop::<T>().then(Scope::encoding);
            let encoded = catch(|| {
                codec::encode(value, &mut sink)?;
                scope.map_or(Ok(None), |scope| Trailer::of(scope.finish(), self, route.pe))
            });
            let (end, refusal) = (sink.buffer.len(), sink.refusal);
            match encoded {
                Ok(Ok(trailer)) if refusal.is_none() && end <= limit => {
                    outbox.end_record(start, trailer, route.pe);
                    Ok(())
                }
                _ => Err(self.withdraw(outbox, start, type_name::<T>(), refusal, encoded)),
            }
        })
    }

    /// Adds a request of the runtime's own.
    pub(crate) fn append_bytes(
        &self,
        route: Route<'_>,
        id: RequestId,
        [head, body]: [&[u8]; 2],
    ) -> Result<Admission> {
        self.add_record(route, |outbox| {
            let start = outbox.buffer.len();
            let parts = [&[0; PREFIX][..], &id.0.to_ne_bytes(), head, body];
            parts.iter().for_each(|part| outbox.buffer.extend_from_slice(part));
            outbox.end_record(start, None, route.pe);
            Ok(())
        })
    }

    #[inline(always)]
    fn add_record(
        &self,
        route: Route<'_>,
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
        if outbox.buffer.len() >= self.limits.batch || outbox.run.count == outbox.run.most {
            self.end_full_run(route.pe, outbox);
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
            match self.room(pe) {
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
        run.team.as_ref().map_or(&self.world, Team::state).count_sent(pe, Way::Batched, run.count);
        // The handlers need the team, so the run counts as a handle to it.
        run.team
            .iter()
            .filter(|_| run.tag.kind().runs_handlers())
            .for_each(|team| team.hold().lend(pe));
        self.charge(pe, run.tag.kind(), body.len() as u64 + u64::from(run.count) * run.weight);
    }

    #[inline(never)]
    fn end_full_run(&self, pe: usize, outbox: &mut Outbox) {
        if outbox.buffer.len() >= self.limits.batch {
            self.seal(pe, outbox);
            outbox.yield_due = true;
        } else {
            self.close_run(pe, outbox);
        }
    }

    /// Removes a record that could not be encoded, and says why.
    #[cold]
    fn withdraw(
        &self,
        outbox: &mut Outbox,
        start: usize,
        name: &str,
        refusal: Option<ErrorKind>,
        encoded: Result<Result<Option<Trailer>>, Panic>,
    ) -> Error {
        outbox.buffer.truncate(start);
        outbox.buffer.shrink_to(self.limits.batch.next_power_of_two());
        match (refusal, encoded) {
            (Some(ErrorKind::OutOfMemory), _) => {
                Error::new(ErrorKind::OutOfMemory, format!("there is no memory to encode `{name}`"))
            }
            (None, Err(panic)) => {
                Error::panicked(format_args!("encoding `{name}`"), self.my_pe, panic)
            }
            (None, Ok(Err(error))) => error,
            _ => self.too_large(name),
        }
    }

    fn too_large(&self, name: &str) -> Error {
        let limit = self.limits.max_message;
        let message =
            format!("this `{name}` takes more than LAMELLAR_MAX_MESSAGE, which is {limit} bytes");
        Error::new(ErrorKind::TooLarge, message)
    }

    /// Encodes `value` as a record of its own for `pe`, which must then be sent it. Also returns
    /// whether it holds handles.
    pub(crate) fn encode_for<T: Value>(&self, pe: usize, value: &T) -> Result<(Vec<u8>, bool)> {
        let scope = Scope::encoding();
        let mut bytes = codec::to_bytes(value)?;
        if bytes.len() > self.limits.max_message {
            return Err(self.too_large(type_name::<T>()));
        }
        let trailer = Trailer::of(scope.finish(), self, pe)?;
        let has_handles = trailer.map(|trailer| trailer.lend(pe, &mut bytes)).is_some();
        Ok((bytes, has_handles))
    }

    /// Sends the batch, and leaves the outbox empty.
    fn seal(&self, pe: usize, outbox: &mut Outbox) {
        self.close_run(pe, outbox);
        if outbox.buffer.len() > self.limits.max_batch {
            self.transmit_owned(pe, std::mem::take(&mut outbox.buffer));
        } else if !outbox.buffer.is_empty() {
            self.transmit(pe, &[&outbox.buffer]);
            outbox.buffer.clear();
        }
    }

    /// Sends every batch that is not being written to at this moment.
    #[inline]
    pub(crate) fn flush(&self) {
        self.unflushed.for_each(|pe| self.try_flush(pe, false));
    }

    /// As `flush`, on behalf of senders that have not waited for a while.
    pub(super) fn flush_overdue(&self) {
        self.unflushed.for_each(|pe| self.try_flush(pe, true));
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
        self.unflushed.for_each(|pe| self.seal(pe, &mut self.peers[pe].outbox.lock()));
    }
}
