//! Reads the ready connections, and turns their frames into events.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::frame::{BATCH, CLOSE, ERROR_RESPONSE, GET, Header, PUT, RESPONSE, STAGED};
use super::incoming::{Destination, FrameSink, Incoming, Leaser};
use super::outgoing::Body;
use super::{MAX_BATCH, Shared, busy_stream};
use crate::contract::memory::Pages;
use crate::contract::{Departure, Error, ErrorKind, Event};
use crate::membership::{Exit, PeerDown};
use crate::sys::newer_std::pop_front_if;
use crate::transports::buffers::Buffers;

/// Reads from one stream in one poll. After one, its bytes are used while they are still cached.
const BURST: usize = 1;
const STREAMS_PER_POLL: usize = 32;

/// A stream that has had so many reads in a row is read without asking the poller first, which saves a
/// system call on each message.
const READS_IN_A_ROW: u32 = 4;
/// The poller is then asked only in one of so many polls.
const POLLS_PER_ASK: u32 = 8;
/// After each run of so many reads, the stream is [taken out of the poller](busy_stream).
const READS_TO_UNWATCH: u32 = 64;

pub(super) struct Reader {
    /// `None` once the stream has ended.
    incoming: Box<[Option<Incoming>]>,
    buffers: Buffers,
    /// The PE that bytes last came from, and how many times in a row.
    latest: (usize, u32),
    polls: u32,
    /// The first failure reported, which is the likely cause of any later one.
    pub(super) first_failure: Option<PeerDown>,
}

impl Reader {
    pub(super) fn new(num_pes: usize) -> Self {
        let incoming = (0..num_pes).map(|_| Some(Incoming::default())).collect();
        Self {
            incoming,
            buffers: Buffers::default(),
            latest: (0, 0),
            polls: 0,
            first_failure: None,
        }
    }

    pub(super) fn poll(&mut self, shared: &Shared, emit: &mut dyn FnMut(Event<'_>)) {
        self.polls = self.polls.wrapping_add(1);
        if let (pe, READS_IN_A_ROW..) = self.latest
            && !self.polls.is_multiple_of(POLLS_PER_ASK)
        {
            self.read(shared, pe, BURST, emit);
        } else {
            shared.connections.poller.poll::<STREAMS_PER_POLL>(|pe, ready| {
                if ready.can_write {
                    shared.connections.flush(pe as usize);
                }
                if ready.can_read {
                    self.read(shared, pe as usize, BURST, emit);
                }
            });
        }
        if shared.connections.has_peer_downs.load(Acquire) {
            self.report_departures(shared, emit);
        }
    }

    fn read(&mut self, shared: &Shared, pe: usize, max: usize, emit: &mut dyn FnMut(Event<'_>)) {
        let (Some(incoming), Some(stream)) =
            (&mut self.incoming[pe], shared.connections.peers[pe].stream.get())
        else {
            return;
        };
        let mut handler = Delivery { shared, pe, emit, has_ended: false };
        let (mut outcome, mut has_read) = (Ok((0, true)), false);
        for _ in 0..max {
            if matches!(outcome, Ok((_, true))) {
                outcome = incoming.read(stream, &mut self.buffers, &mut handler);
                has_read |= matches!(outcome, Ok((1.., _)));
            }
        }
        if has_read {
            self.count_read(shared, pe);
        }
        match outcome {
            _ if handler.has_ended => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let exit = Exit::GivenUp("sent a malformed frame".into());
                shared.manager.report(PeerDown { pe, exit });
            }
            Err(_) => shared.manager.report_break(pe),
            Ok(_) => return,
        }
        self.incoming[pe] = None;
        shared.connections.ignore(pe);
    }

    #[inline]
    fn count_read(&mut self, shared: &Shared, pe: usize) {
        let (latest, reads) = self.latest;
        self.latest = (pe, if latest == pe { reads.saturating_add(1) } else { 1 });
        if latest != pe && reads >= READS_TO_UNWATCH {
            busy_stream::watch_all(&shared.connections);
        } else if self.latest.1.is_multiple_of(READS_TO_UNWATCH) {
            busy_stream::unwatch(&shared.connections, pe);
        }
    }

    /// Reports departures in order, each after all that its PE has sent.
    #[cold]
    fn report_departures(&mut self, shared: &Shared, emit: &mut dyn FnMut(Event<'_>)) {
        let connections = &shared.connections;
        loop {
            let mut peer_downs = connections.peer_downs.lock();
            let is_due = |down: &mut PeerDown| {
                !matches!(down.exit, Exit::Left(_))
                    || self.incoming[down.pe].is_none()
                    || connections.peers[down.pe].stream.get().is_none()
            };
            let Some(down) = pop_front_if(&mut peer_downs, is_due) else {
                return connections.has_peer_downs.store(!peer_downs.is_empty(), Relaxed);
            };
            drop(peer_downs);
            let (pe, how) = (down.pe, down.exit.departure());
            // The bound is more than the kernel buffers, since a PE that is given up may still send.
            self.read(shared, pe, 1024, emit);
            self.incoming[pe] = None;
            connections.ignore(pe);
            if how != Departure::Goodbye {
                self.first_failure.get_or_insert(down);
            }
            let _ = connections.peers[pe].departure.set(how.clone());
            emit(Event::Departed { pe, how: how.clone() });
            connections.close(pe, &how);
        }
    }
}

/// Handles the frames from one PE.
struct Delivery<'a> {
    shared: &'a Shared,
    pe: usize,
    emit: &'a mut dyn FnMut(Event<'_>),
    has_ended: bool,
}

impl Delivery<'_> {
    /// The bytes that a put or get names.
    fn target(&self, header: Header) -> Option<Pages> {
        self.shared.connections.segments.get(header.segment)?.slice(header.offset, header.len).ok()
    }

    fn respond(&self, body: Option<Body<'_>>) {
        let header = match &body {
            Some(Body::Pages(pages)) => Header::new(RESPONSE, pages.len()),
            Some(Body::Borrowed(_)) => Header::new(RESPONSE, 0),
            None => Header::new(ERROR_RESPONSE, 0),
        };
        self.shared.connections.send(self.pe, header, body.unwrap_or(Body::Borrowed(&[])));
    }
}

impl FrameSink for Delivery<'_> {
    fn begin(&mut self, header: Header) -> Option<(usize, Destination)> {
        let (connections, len) = (&self.shared.connections, header.len);
        let pages = match header.kind {
            BATCH | STAGED if (1..=MAX_BATCH).contains(&len) => {
                return Some((len, Destination::Slice));
            }
            CLOSE if len <= 2 * PeerDown::MAX_FRAME => return Some((len, Destination::Slice)),
            GET | ERROR_RESPONSE => return Some((0, Destination::Discard)),
            PUT => self.target(header),
            RESPONSE => {
                let outgoing = connections.peers[self.pe].outgoing.lock();
                let into = outgoing.pending.front().and_then(|access| access.into.clone());
                into.filter(|into| into.len() == len)
            }
            _ => return None,
        };
        Some((len, pages.map_or(Destination::Discard, Destination::Pages)))
    }

    fn finish(
        &mut self,
        header: Header,
        destination: &Destination,
        mut bytes: &[u8],
        lease: Leaser<'_>,
    ) {
        let connections = &self.shared.connections;
        match header.kind {
            BATCH => (self.emit)(Event::Batch { source: self.pe, bytes }),
            STAGED => {
                let (source, (head, body)) =
                    (self.pe, bytes.split_at(bytes.len().min(header.offset)));
                (self.emit)(match lease(body) {
                    Some(body) => Event::Staged { source, head, body },
                    None => Event::Batch { source, bytes },
                });
            }
            CLOSE => {
                self.has_ended = true;
                while let Some(down) = PeerDown::take(&mut bytes, connections.peers.len()) {
                    self.shared.manager.report(down);
                }
            }
            PUT => self.respond(
                matches!(destination, Destination::Pages(_)).then_some(Body::Borrowed(&[])),
            ),
            GET => self.respond(self.target(header).map(Body::Pages)),
            kind => {
                let oldest = connections.peers[self.pe].outgoing.lock().pending.pop_front();
                let missing = || format!("PE {} has no such memory exposed", self.pe);
                match oldest {
                    Some(access) if kind == RESPONSE => (access.done)(Ok(0)),
                    Some(access) => {
                        (access.done)(Err(Error::new(ErrorKind::OutOfBounds, missing())))
                    }
                    None => {}
                }
                connections.notifier.notify();
            }
        }
    }
}
