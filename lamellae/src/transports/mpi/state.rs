//! The protocol on a communicator of the transport's own.
//!
//! *Frames* have one tag, and are taken in order for each sender. The bytes of a put or get follow under other
//! tags, straight from and to exposed memory.
//!
//! A message that is never received would hang `MPI_Finalize`, or reach a later communicator. So every PE sends
//! each other one `CLOSE`, as its last frame: when it leaves, or in answer. One that has left goes on receiving
//! until it has them all, but for those of PEs that have been given up.

use std::ffi::c_int;
use std::mem;
use std::sync::Arc;

use super::MAX_BATCH;
use crate::contract::memory::Segments;
use crate::contract::memory::{Done, Pages};
use crate::contract::{Context, Departure, Error, LeasableBuffer, MAX_HEAD, Result};
use crate::control::{Fields, wire};
use crate::libmpi::{Buffer, Communicator, Request, Requests, lifetime};
use crate::membership::{Exit, PeerDown};
use crate::transports::buffers::Buffers;

const FRAME_TAG: c_int = 0;
const PUT_TAG: c_int = 1;
/// A get's bytes, or one byte for a put. An empty one is a refusal.
const GET_REPLY_TAG: c_int = 2;
const PUT_REPLY_TAG: c_int = 3;

/// A frame's last byte is one of these, or else the length of the head that precedes it. So a body is aligned.
pub(super) const BATCH: u8 = MAX_HEAD as u8 + 1;
const PUT: u8 = BATCH + 1;
const GET: u8 = BATCH + 2;
const CLOSE: u8 = BATCH + 3;

/// The most frames under way to one PE. Past `MOST_FRAMES` in all, it is one.
const WINDOW: u32 = 8;
/// Also the most frames that are being received.
const MOST_FRAMES: usize = 64;

pub(super) enum Purpose {
    /// Sending a frame.
    Frame,
    /// Sending anything else.
    Data,
    /// Receiving a frame.
    Arrival,
    /// Receiving a put's bytes, which are discarded unless this is `true`.
    Put(bool),
    /// Receiving a reply. It has been reported if the peer has departed.
    Reply(Option<Done>),
}

pub(super) enum PendingEvent {
    /// The length counts the last byte.
    Frame(usize, LeasableBuffer, usize),
    Departed(usize, Departure),
    Finished(Done, Result<u64>),
}

#[derive(Clone, Default)]
struct Peer {
    frames: u32,
    has_sent_close: bool,
    has_closed: bool,
    /// Its requests may never complete, so none is started or awaited.
    is_given_up: bool,
    is_partner: bool,
    departure: Option<Departure>,
}

pub(super) struct State {
    my_pe: usize,
    requests: Requests<Purpose>,
    peers: Vec<Peer>,
    segments: Arc<Segments>,
    pub(super) buffers: Buffers,
    spare_frames: Vec<Vec<u8>>,
    pub(super) pending: Vec<PendingEvent>,
    /// New partners, for the connection manager to watch.
    pub(super) unwatched: Vec<usize>,
    frames: usize,
    /// Frames that have been matched and not yet reported.
    pub(super) arrivals: usize,
    /// Whether the last probe has found a frame. Each that finds none may cost a system call.
    is_busy: bool,
    has_refused: bool,
    /// Whether there is something that must end a wait.
    pub(super) needs_wake: bool,
    /// Counts requests, so that a wait can tell how long it has been quiet.
    pub(super) activity: u64,
    is_closed: bool,
    has_failed: bool,
}

impl State {
    pub(super) fn new(communicator: Communicator, segments: Arc<Segments>) -> Self {
        Self {
            my_pe: communicator.rank,
            peers: vec![Peer::default(); communicator.size],
            requests: Requests::new(communicator),
            segments,
            buffers: Buffers::default(),
            spare_frames: Vec::new(),
            pending: Vec::new(),
            unwatched: Vec::new(),
            frames: 0,
            arrivals: 0,
            is_busy: false,
            has_refused: false,
            needs_wake: false,
            activity: 0,
            is_closed: false,
            has_failed: false,
        }
    }

    pub(super) fn departure_of(&self, pe: usize) -> Option<&Departure> {
        self.peers[pe].departure.as_ref()
    }

    /// As [`Lamellae::try_send`](crate::Lamellae::try_send), for a frame that ends with `last`.
    pub(super) fn try_send(&mut self, pe: usize, parts: &[&[u8]], last: u8) -> bool {
        let has_room = |state: &Self| {
            state.peers[pe].frames < if state.frames < MOST_FRAMES { WINDOW } else { 1 }
        };
        if self.departure_of(pe).is_none() && !has_room(self) {
            self.attempt(Self::complete);
        }
        if self.departure_of(pe).is_some() {
            return true;
        }
        if !has_room(self) {
            self.has_refused = true;
            return false;
        }
        self.attempt(|state| state.send_frame(pe, parts, last));
        true
    }

    fn send_frame(&mut self, pe: usize, parts: &[&[u8]], last: u8) -> Result<()> {
        let mut frame = self.spare_frames.pop().unwrap_or_default();
        frame.clear();
        frame.reserve_exact(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
        for part in parts {
            frame.extend_from_slice(part);
        }
        frame.push(last);
        if !mem::replace(&mut self.peers[pe].is_partner, true) {
            self.unwatched.push(pe);
        }
        self.peers[pe].frames += 1;
        self.frames += 1;
        self.activity += 1;
        self.requests.send(pe, FRAME_TAG, Buffer::Bytes(frame), Purpose::Frame)
    }

    /// Starts a put of `buffer`, or a get into it, at `place`: a segment, an offset and a length.
    pub(super) fn access(
        &mut self,
        pe: usize,
        place: [u64; 3],
        is_put: bool,
        buffer: Buffer,
        done: Done,
    ) -> Result<(), (Done, Error)> {
        let (tag, reply, data) = match is_put {
            true => (PUT_REPLY_TAG, Buffer::Bytes(vec![0]), Some(buffer)),
            false => (GET_REPLY_TAG, buffer, None),
        };
        if self.departure_of(pe).is_none() {
            self.attempt(|state| {
                state.requests.receive(pe, tag, reply, Purpose::Reply(None))?;
                state.send_frame(
                    pe,
                    &[&wire::encode(&place, &[])],
                    if is_put { PUT } else { GET },
                )?;
                data.map_or(Ok(()), |data| state.requests.send(pe, PUT_TAG, data, Purpose::Data))
            });
        }
        if let Some(how) = self.departure_of(pe) {
            return Err((done, how.as_error(pe)));
        }
        let reply = self.requests.purposes().filter(|it| matches!(it.1, Purpose::Reply(_))).last();
        *reply.expect("it has just been started").1 = Purpose::Reply(Some(done));
        Ok(())
    }

    /// Drives MPI, and adds to the pending events.
    pub(super) fn progress(&mut self) {
        self.attempt(|state| {
            for _ in 0..if state.is_busy { WINDOW } else { 1 } {
                if state.arrivals == MOST_FRAMES {
                    break;
                }
                let matched = state.requests.probe(FRAME_TAG)?;
                state.is_busy = matched.is_some();
                let Some(matched) = matched else { break };
                if state.peers[matched.source].is_given_up {
                    continue;
                }
                let buffer = state.buffers.take(MAX_BATCH + 1).cannot("get a buffer")?;
                state.requests.receive_matched(
                    matched,
                    Buffer::Leasable(buffer),
                    Purpose::Arrival,
                )?;
                state.arrivals += 1;
                state.activity += 1;
            }
            state.complete()
        });
    }

    fn complete(&mut self) -> Result<()> {
        self.requests.test()?;
        while let Some(Request { pe, purpose, buffer, len, .. }) = self.requests.take_complete() {
            self.activity += 1;
            match (purpose, buffer) {
                (Purpose::Frame, Buffer::Bytes(frame)) => {
                    self.peers[pe].frames -= 1;
                    self.frames -= 1;
                    self.needs_wake |= mem::take(&mut self.has_refused);
                    if self.spare_frames.len() < 2 * WINDOW as usize {
                        self.spare_frames.push(frame);
                    }
                }
                (Purpose::Arrival, Buffer::Leasable(buffer)) => self.accept(pe, buffer, len)?,
                (Purpose::Put(is_good), _) => {
                    self.requests.send(
                        pe,
                        PUT_REPLY_TAG,
                        Buffer::Bytes(vec![0; is_good.into()]),
                        Purpose::Data,
                    )?;
                }
                (Purpose::Reply(Some(done)), _) => {
                    let refusal =
                        || Error::config(format!("PE {pe} has no such exposed memory")).with_pe(pe);
                    self.pending.push(PendingEvent::Finished(
                        done,
                        if len > 0 { Ok(0) } else { Err(refusal()) },
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn accept(&mut self, pe: usize, buffer: LeasableBuffer, len: usize) -> Result<()> {
        let malformed = || Error::config(format!("PE {pe} has sent a malformed frame"));
        let (&last, mut body) = buffer.bytes()[..len].split_last().ok_or_else(malformed)?;
        match last {
            ..=BATCH if !self.is_closed => {
                self.pending.push(PendingEvent::Frame(pe, buffer, len));
                return Ok(());
            }
            ..=BATCH => {}
            PUT | GET => {
                let mut fields = Fields(body);
                let (Some(segment), Some(at), Some(len)) =
                    (fields.number(), fields.size(), fields.size())
                else {
                    return Err(malformed());
                };
                let pages = self.segments.get(segment).and_then(|pages| pages.slice(at, len).ok());
                self.serve(pe, last == PUT, pages, len)?;
            }
            _ => {
                self.peers[pe].has_closed = true;
                if let Some(down) = PeerDown::take(&mut body, self.peers.len()) {
                    self.note_exit(pe, &down.exit);
                }
                self.send_close(pe, &[])?;
            }
        }
        self.arrivals -= 1;
        self.buffers.give(buffer);
        Ok(())
    }

    fn serve(&mut self, pe: usize, is_put: bool, pages: Option<Pages>, len: usize) -> Result<()> {
        let is_good = pages.is_some();
        let buffer = pages
            .map_or_else(|| Buffer::Bytes(vec![0; if is_put { len } else { 0 }]), Buffer::Pages);
        match is_put {
            true => self.requests.receive(pe, PUT_TAG, buffer, Purpose::Put(is_good)),
            false => self.requests.send(pe, GET_REPLY_TAG, buffer, Purpose::Data),
        }
    }

    fn send_close(&mut self, pe: usize, body: &[u8]) -> Result<()> {
        if mem::replace(&mut self.peers[pe].has_sent_close, true) {
            return Ok(());
        }
        self.send_frame(pe, &[body], CLOSE)
    }

    /// Fails the accesses to `pe`, and reports it unless this PE has left.
    fn depart(&mut self, pe: usize, how: Departure) {
        if self.departure_of(pe).is_some() {
            return;
        }
        for (_, purpose) in self.requests.purposes().filter(|it| it.0 == pe) {
            if let Purpose::Reply(done) = purpose {
                self.pending.extend(
                    done.take().map(|done| PendingEvent::Finished(done, Err(how.as_error(pe)))),
                );
            }
        }
        if !self.is_closed {
            self.pending.push(PendingEvent::Departed(pe, how.clone()));
        }
        self.peers[pe].departure = Some(how);
    }

    fn note_exit(&mut self, pe: usize, exit: &Exit) {
        let how = exit.departure();
        lifetime::note_departure(&how);
        self.depart(pe, how);
    }

    /// For a departure that the connection manager reports. It does not call MPI.
    pub(super) fn give_up(&mut self, PeerDown { pe, exit }: PeerDown) {
        self.note_exit(pe, &exit);
        // A PE announces that it has left once it has this PE's `CLOSE`. Its own may still be on its way.
        if self.peers[pe].has_sent_close && matches!(exit, Exit::Left(_)) {
            return;
        }
        let peer = &mut self.peers[pe];
        (peer.is_given_up, peer.has_closed, peer.has_sent_close) = (true, true, true);
        self.frames -= mem::take(&mut peer.frames) as usize;
        let abandoned = self.requests.abandon(pe);
        self.arrivals -= abandoned.iter().filter(|it| matches!(it, Purpose::Arrival)).count();
        self.needs_wake = true;
    }

    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (my_pe, num_pes) = (self.my_pe, self.peers.len());
        (1..num_pes).map(move |distance| (my_pe + distance) % num_pes)
    }

    /// Gives up every peer.
    pub(super) fn lose_all(&mut self, cause: &str) {
        for pe in self.others() {
            self.depart(pe, Departure::Unreachable(format!("is lost: {cause}")));
        }
    }

    /// After an error, nothing is known of any request.
    fn attempt(&mut self, calls: impl FnOnce(&mut Self) -> Result<()>) {
        if !self.has_failed
            && let Err(error) = calls(self)
        {
            self.has_failed = true;
            self.lose_all(&error.to_string());
        }
    }

    /// Tells the peers. Returns whether this is the first call.
    pub(super) fn close(&mut self, how: &Departure) -> bool {
        if mem::replace(&mut self.is_closed, true) {
            return false;
        }
        let body = PeerDown { pe: self.my_pe, exit: Exit::Left(how.clone()) }.to_frame();
        // Even after an error, since the peers would otherwise wait for ever.
        for pe in self.others() {
            self.has_failed |= self.send_close(pe, &body).is_err();
        }
        self.lose_all("this PE has left");
        true
    }

    /// For after `close`. Returns whether there is nothing left to do, and then frees the communicator.
    pub(super) fn drain(&mut self) -> bool {
        // Batches that nobody polls for any more must not keep the last frames out.
        self.arrivals -=
            self.pending.extract_if(.., |event| matches!(event, PendingEvent::Frame(..))).count();
        self.progress();
        if self.requests.is_empty() && self.others().all(|pe| self.peers[pe].has_closed) {
            // A late message from a PE that was given up must not reach a later communicator.
            if !self.peers.iter().any(|peer| peer.is_given_up) {
                self.requests.free();
            }
            return true;
        }
        self.has_failed
    }
}
