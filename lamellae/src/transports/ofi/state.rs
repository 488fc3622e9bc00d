//! One PE's endpoint and its operations in flight. It is used under one lock and runs none of the
//! caller's code: whatever the caller must see is queued as a [`PendingEvent`].

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;

use super::buffers::{Buffer, Buffers};
use super::endpoint::{Completion, Endpoint};
use super::frame::{ACK, ACK_REQUEST, BATCH, FRAME, HEADER, HELLO, Header, is_numbered};
use super::handshake::Handshake;
use super::operation::{Operation, Posting, Work};
use super::seq_window::SeqWindow;
use super::stalls::{Stall, Step};
use crate::contract::memory::{Done, Pages};
use crate::contract::{BufferOwner, Departure, Error, Result};
use crate::membership::{Exit, PeerDown};
use crate::sys::IdMap;

/// The receives that are kept posted, until a peer fails.
pub(super) const RECEIVES: usize = 32;
/// The total size of all peers' windows, within the limits for a single window.
const ALL_WINDOWS: usize = 512;
/// One peer gets at most this fraction of the transmit queue, since a provider may never complete
/// the operations on a dead peer, nor free their slots.
const QUEUE_SHARES: usize = 32;
pub(super) const SMALLEST_SHARE: usize = 16;
/// The most passes at one tick.
const PASSES_PER_TICK: usize = 64;
/// How long a failed operation waits for its peer's `PeerDown`, which is the likely cause.
const FAULT_DELAY: Duration = Duration::from_secs(1);

pub(super) enum PendingEvent {
    /// The pages stay as they are until the next [`EndpointState::take_pending`].
    Batch(usize, Pages),
    /// A batch and the length of its head. The pages stay as they are while the owner is shared.
    Staged(usize, Pages, usize, Arc<BufferOwner>),
    Finished(Done, Result<u64>),
    Departed(usize, Departure),
}

/// A numbered frame. An ack request has nothing after its header.
struct Received {
    buffer: Buffer,
    len: usize,
    head_len: usize,
}

struct Peer {
    handshake: Handshake,
    window: SeqWindow<Received>,
    stall: Stall,
    was_refused: bool,
    is_in_use: bool,
    /// The operations in `posted` that target this peer.
    num_posted: usize,
    departure: Option<Departure>,
    /// The callbacks of failed accesses. They are called when the peer's departure is reported.
    failed_accesses: Vec<Done>,
}

/// Fields that hold a registration come before `endpoint`, so that they are dropped first.
pub(super) struct EndpointState {
    my_pe: usize,
    pub(super) token: u64,
    peers: Box<[Peer]>,
    /// By context address. A departed peer's operations stay until the provider completes them.
    posted: IdMap<usize, Operation>,
    /// By peer: the operations that wait for the handshake, or for room in the provider.
    backlog: IdMap<usize, VecDeque<Operation>>,
    receives: usize,
    wanted_receives: usize,
    completions: Vec<Completion>,
    pending: Vec<PendingEvent>,
    /// The buffers of the batches in `pending`, and of those taken last.
    pending_buffers: Vec<Buffer>,
    lent: Vec<Buffer>,
    /// By peer: when to give it up, and why.
    faults: IdMap<usize, (Instant, Error)>,
    /// Peers that have come into use, and whose hosts have yet to be watched.
    pub(super) unwatched: Vec<usize>,
    /// Whether a sleeping thread must be woken.
    pub(super) needs_wake: bool,
    pub(super) buffers: Buffers,
    pub(super) endpoint: Endpoint,
}

impl EndpointState {
    /// `endpoint` must already have its peers' addresses.
    pub(super) fn new(endpoint: Endpoint, my_pe: usize, token: u64) -> Result<Self> {
        let window_size = window_size(endpoint.peers.len()) as u32;
        let peer = |_| Peer {
            handshake: Handshake::new(endpoint.caps.needs_handshake),
            window: SeqWindow::new(window_size),
            stall: Stall::default(),
            was_refused: false,
            is_in_use: false,
            num_posted: 0,
            departure: None,
            failed_accesses: Vec::new(),
        };
        let mut state = Self {
            my_pe,
            token,
            peers: endpoint.peers.iter().map(peer).collect(),
            posted: IdMap::default(),
            backlog: IdMap::default(),
            receives: 0,
            wanted_receives: RECEIVES,
            completions: Vec::new(),
            pending: Vec::new(),
            pending_buffers: Vec::new(),
            lent: Vec::new(),
            faults: IdMap::default(),
            unwatched: Vec::new(),
            needs_wake: false,
            buffers: Buffers::default(),
            endpoint,
        };
        state.post_receives()?;
        Ok(state)
    }

    pub(super) fn departure_of(&self, pe: usize) -> Option<&Departure> {
        self.peers[pe].departure.as_ref()
    }

    /// Starts an operation on a peer that has not departed, now or when there is room.
    pub(super) fn submit(&mut self, operation: Operation) {
        if !mem::replace(&mut self.peers[operation.pe].is_in_use, true) {
            self.unwatched.push(operation.pe);
            self.needs_wake = true;
        }
        if let Some(queue) = self.backlog.get_mut(&operation.pe) {
            queue.push_back(operation);
        } else if let Some(refused) = self.post(operation) {
            self.backlog.insert(refused.pe, [refused].into());
            // No descriptor signals room, so a sleeper must switch to short sleeps.
            self.needs_wake = true;
        }
    }

    /// Gives the operation back if it must wait.
    fn post(&mut self, operation: Operation) -> Option<Operation> {
        let (pe, handshake) = (operation.pe, &self.peers[operation.pe].handshake);
        if !handshake.is_pending() {
            return self.start(operation);
        }
        if handshake.is_hello_due()
            && let Some(hello) = self.frame(pe, HELLO, 0, &[])
        {
            match self.start(hello) {
                Some(refused) => self.buffers.recycle(refused.buffer),
                None => self.peers[pe].handshake.note_hello(),
            }
        }
        Some(operation)
    }

    /// Gives the operation back if there is no room.
    #[allow(unsafe_code)]
    fn start(&mut self, mut operation: Operation) -> Option<Operation> {
        let peer = &mut self.peers[operation.pe];
        if peer.num_posted >= SMALLEST_SHARE.max(self.endpoint.caps.queue_len / QUEUE_SHARES) {
            return Some(operation);
        }
        // SAFETY: `posted` keeps the buffer until the completion, or until the endpoint stops.
        match unsafe { operation.post(&mut self.endpoint) } {
            Posting::Started(context) => {
                peer.num_posted += 1;
                self.posted.insert(context, operation);
            }
            Posting::Injected => self.finish(operation, Ok(0)),
            Posting::NoRoom => return Some(operation),
            Posting::Failed(code) => self.finish(operation, Err(code)),
        }
        None
    }

    /// Does a bounded amount of work, and returns whether anything completed.
    pub(super) fn progress(&mut self) -> bool {
        // Used receives are reposted only now, so that a reply need not wait for that. If memory is
        // short, the next call tries again.
        let _ = self.post_receives();
        let mut completions = mem::take(&mut self.completions);
        self.endpoint.read_completions(&mut completions);
        let has_completed = !completions.is_empty();
        for Completion { context, outcome } in completions.drain(..) {
            // Errors for injected frames and for peers' accesses have no context of ours.
            if let Some(operation) = self.posted.remove(&context) {
                if operation.pe != self.my_pe {
                    self.peers[operation.pe].num_posted -= 1;
                }
                self.finish(operation, outcome);
            }
        }
        self.completions = completions;
        if !self.backlog.is_empty() {
            self.retry();
        }
        has_completed
    }

    fn retry(&mut self) {
        for (pe, mut queue) in mem::take(&mut self.backlog) {
            let refused = std::iter::from_fn(|| queue.pop_front()).find_map(|next| self.post(next));
            if let Some(refused) = refused {
                queue.push_front(refused);
                self.backlog.insert(pe, queue);
            }
        }
    }

    fn finish(&mut self, mut operation: Operation, outcome: Result<usize, i32>) {
        let (pe, done) = (operation.pe, operation.done.take());
        match (operation.work, outcome) {
            (Work::Receive, _) => return self.receive(operation.buffer, outcome.unwrap_or(0)),
            (_, Ok(_)) => {
                self.pending
                    .extend(done.map(|done| PendingEvent::Finished(done, Ok(operation.value()))));
            }
            (_, Err(code)) => {
                self.peers[pe].failed_accesses.extend(done);
                self.fault(pe, self.endpoint.library.error(code, "reach it"));
            }
        }
        self.buffers.recycle(operation.buffer);
    }

    /// An operation for `pe` is lost, so `pe` is given up after `FAULT_DELAY`.
    fn fault(&mut self, pe: usize, error: Error) {
        if self.departure_of(pe).is_none() {
            self.faults.entry(pe).or_insert((Instant::now() + FAULT_DELAY, error));
        }
    }

    /// Runs at each tick of the connection manager, and gives the peers to probe. See [`super::stalls`].
    pub(super) fn find_stalls(&mut self) -> Vec<usize> {
        for _ in 0..PASSES_PER_TICK {
            if self.pending.len() > ALL_WINDOWS || !self.progress() {
                break;
            }
        }
        self.needs_wake |= self.has_pending();
        let mut oldest = IdMap::<usize, u32>::default();
        let next_in_line = self.backlog.values_mut().filter_map(VecDeque::front_mut);
        for operation in self.posted.values_mut().chain(next_in_line) {
            oldest
                .entry(operation.pe)
                .and_modify(|age| *age = operation.age.max(*age))
                .or_insert(operation.age);
            operation.age = operation.age.saturating_add(1);
        }
        let mut stalled = Vec::new();
        for pe in 0..self.peers.len() {
            let Peer { stall, window, is_in_use: true, departure: None, .. } = &mut self.peers[pe]
            else {
                continue;
            };
            match stall.tick(window.awaited_ack(), oldest.get(&pe).copied().unwrap_or(0)) {
                Step::Wait => {}
                Step::RequestAck => self.request_ack(pe),
                Step::Probe => stalled.push(pe),
            }
        }
        stalled
    }

    /// `pe` has answered a probe over TCP.
    pub(super) fn note_answer(&mut self, pe: usize) {
        if self.peers[pe].stall.note_answer() {
            let advice = if self.endpoint.caps.locks_memory {
                super::memlock::advice()
            } else {
                String::new()
            };
            let cause = format!(
                "it runs, but the fabric has lost a message (LAMELLAR_PEER_SECONDS){advice}"
            );
            self.fault(pe, Error::config(cause));
        }
    }

    /// A peer to give up, since nothing else has explained its fault.
    pub(super) fn overdue_fault(&mut self) -> Option<PeerDown> {
        let (pe, (_, error)) =
            self.faults.extract_if(|_, (due, _)| *due <= Instant::now()).next()?;
        let reason = format!("is lost to PE {}: {error}", self.my_pe);
        Some(PeerDown { pe, exit: Exit::GivenUp(reason) })
    }

    /// Whether there is work that no descriptor will signal.
    pub(super) fn must_retry(&self) -> bool {
        !self.backlog.is_empty() || self.receives < self.wanted_receives
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Swaps the pending events into `empty`, and recycles the buffers of the previous ones.
    pub(super) fn take_pending(&mut self, empty: &mut Vec<PendingEvent>) {
        for buffer in self.lent.drain(..) {
            self.buffers.recycle(buffer);
        }
        mem::swap(&mut self.lent, &mut self.pending_buffers);
        mem::swap(empty, &mut self.pending);
    }

    /// Forgets the batches that have not been taken.
    pub(super) fn discard_batches(&mut self) {
        self.pending
            .retain(|event| !matches!(event, PendingEvent::Batch(..) | PendingEvent::Staged(..)));
        for buffer in self.pending_buffers.drain(..) {
            self.buffers.recycle(buffer);
        }
    }

    /// Reports that `pe` has gone, after whatever has arrived from it.
    pub(super) fn depart(&mut self, pe: usize, how: Departure) {
        // A provider may need a few turns to get from its socket to a completion.
        let mut idle_turns = 0;
        for _ in 0..ALL_WINDOWS {
            idle_turns += usize::from(!self.progress());
            if idle_turns == 4 {
                break;
            }
        }
        if how != Departure::Goodbye {
            self.buffers.note_failure();
            // Each half-received frame from `pe` may hold a posted receive for ever.
            self.wanted_receives =
                ALL_WINDOWS.min(self.wanted_receives + window_size(self.peers.len()));
        }
        self.pending.push(PendingEvent::Departed(pe, how.clone()));
        self.cancel(pe, &how);
        self.peers[pe].departure = Some(how);
        self.faults.remove(&pe);
        self.needs_wake = true;
    }

    /// Fails every access to `pe`. What the provider has been given stays in `posted`.
    fn cancel(&mut self, pe: usize, how: &Departure) {
        let mut cancelled = Vec::from_iter(self.peers[pe].failed_accesses.drain(..));
        for posted in self.posted.values_mut() {
            if posted.pe == pe {
                cancelled.extend(posted.done.take());
            }
        }
        for waiting in self.backlog.remove(&pe).unwrap_or_default() {
            cancelled.extend(waiting.done);
        }
        for done in cancelled {
            self.pending.push(PendingEvent::Finished(done, Err(how.as_error(pe))));
        }
    }

    /// Whether every batch has reached its peer and every access has ended, unless they never will.
    pub(super) fn is_drained(&self) -> bool {
        let is_gone = |pe| self.departure_of(pe).is_some();
        let mut operations = self.posted.values().chain(self.backlog.values().flatten());
        (0..self.peers.len()).all(|pe| is_gone(pe) || self.peers[pe].window.is_drained())
            && operations.all(|one| one.done.is_none())
    }

    /// Whether the endpoint can be closed after this departure. If not, it must be leaked, which is
    /// harmless since the provider works only when called.
    pub(super) fn can_be_dropped(&self, how: &Departure) -> bool {
        let caps = self.endpoint.caps;
        let is_get = |operation: &Operation| matches!(operation.work, Work::Read(_));
        let has_gets = self.posted.values().any(is_get);
        // Only an orderly end finds the peers with nothing more to send.
        let has_traffic = *how != Departure::Goodbye || !self.is_drained();
        !(caps.crashes_closing_gets && has_gets || caps.crashes_closing_in_traffic && has_traffic)
    }

    /// Fails every access, and returns the last events. `self` must not be used again.
    pub(super) fn cancel_all(&mut self, how: &Departure) -> Vec<PendingEvent> {
        for pe in 0..self.peers.len() {
            self.cancel(pe, how);
        }
        mem::take(&mut self.pending)
    }

    /// As [`Lamellae::try_send`](crate::Lamellae::try_send).
    pub(super) fn try_send(&mut self, pe: usize, head_len: u16, parts: &[&[u8]]) -> bool {
        let peer = &mut self.peers[pe];
        if peer.departure.is_some() {
            return true;
        }
        let has_room = peer.window.has_room();
        peer.was_refused |= !has_room;
        if has_room {
            self.send(pe, BATCH, head_len, parts);
        }
        has_room
    }

    /// Asks `pe` for an ack, which drains its window.
    pub(super) fn request_ack(&mut self, pe: usize) {
        self.send(pe, ACK_REQUEST, 0, &[]);
    }

    pub(super) fn request_missing_acks(&mut self) {
        for pe in 0..self.peers.len() {
            if self.departure_of(pe).is_none() && !self.peers[pe].window.is_drained() {
                self.request_ack(pe);
            }
        }
    }

    fn send(&mut self, pe: usize, kind: u16, head_len: u16, parts: &[&[u8]]) {
        if let Some(operation) = self.frame(pe, kind, head_len, parts) {
            self.submit(operation);
        }
    }

    /// `None` if there is no buffer, which is a fault.
    fn frame(&mut self, pe: usize, kind: u16, head_len: u16, parts: &[&[u8]]) -> Option<Operation> {
        let window = &mut self.peers[pe].window;
        let number = if is_numbered(kind) { window.next_number() } else { 0 };
        let (token, source) = (self.token, self.my_pe as u32);
        let header = Header { token, source, kind, head_len, number, received: window.take_ack() };
        let filled = self.buffers.take(&mut self.endpoint, FRAME).and_then(|buffer| {
            let mut len = 0;
            for part in [bytemuck::bytes_of(&header)].iter().chain(parts) {
                buffer.pages.write(len, part)?;
                len += part.len();
            }
            Ok(Operation { pe, work: Work::Send, buffer, len, done: None, age: 0 })
        });
        filled.map_err(|error| self.fault(pe, error)).ok()
    }

    #[allow(unsafe_code)]
    fn post_receives(&mut self) -> Result<()> {
        while self.receives < self.wanted_receives {
            let buffer = self.buffers.take(&mut self.endpoint, FRAME)?;
            let mut receive = Operation {
                pe: self.my_pe,
                work: Work::Receive,
                buffer,
                len: FRAME,
                done: None,
                age: 0,
            };
            // SAFETY: `posted` keeps the buffer until the completion, or until the endpoint stops.
            match unsafe { receive.post(&mut self.endpoint) } {
                Posting::Started(context) => self.posted.insert(context, receive),
                Posting::Failed(code) => return Err(self.endpoint.library.error(code, "receive")),
                Posting::NoRoom | Posting::Injected => {
                    self.buffers.recycle(receive.buffer);
                    break;
                }
            };
            self.receives += 1;
        }
        Ok(())
    }

    /// Acts on a message of `len` bytes, unless it is not from a living PE of this job.
    fn receive(&mut self, buffer: Buffer, len: usize) {
        self.receives -= 1;
        let mut header = Header::zeroed();
        let is_good = buffer.pages.read(0, bytemuck::bytes_of_mut(&mut header)).is_ok()
            && header.is_good(len, self.token, self.peers.len());
        let pe = header.source as usize;
        if !is_good || pe == self.my_pe || self.departure_of(pe).is_some() {
            return self.buffers.recycle(buffer);
        }
        let peer = &mut self.peers[pe];
        peer.handshake = Handshake::Complete;
        peer.window.confirm(header.received);
        self.needs_wake |= peer.window.has_room() && std::mem::take(&mut peer.was_refused);
        if !is_numbered(header.kind) {
            self.buffers.recycle(buffer);
            if header.kind == HELLO {
                self.send(pe, ACK, 0, &[]);
            }
            return;
        }
        let (mut next, mut is_asked) = (
            peer.window
                .arrive(header.number, Received { buffer, len, head_len: header.head_len.into() }),
            false,
        );
        while let Some(Received { mut buffer, len, head_len }) = next {
            match buffer.pages.slice(HEADER, len - HEADER) {
                Ok(batch) if !batch.is_empty() => {
                    let is_staged = (1..batch.len()).contains(&head_len);
                    self.pending.push(
                        match is_staged.then(|| self.buffers.owner_of(&mut buffer)) {
                            Some(Some(owner)) => PendingEvent::Staged(pe, batch, head_len, owner),
                            _ => PendingEvent::Batch(pe, batch),
                        },
                    );
                    self.pending_buffers.push(buffer);
                }
                _ => {
                    is_asked = true;
                    self.buffers.recycle(buffer);
                }
            }
            next = peer.window.next_early();
        }
        if is_asked || peer.window.owes_ack() {
            self.send(pe, ACK, 0, &[]);
        }
    }
}

/// The frames that one peer may send ahead.
fn window_size(num_pes: usize) -> usize {
    (ALL_WINDOWS / num_pes).clamp(4, 32)
}

impl Drop for EndpointState {
    fn drop(&mut self) {
        if !self.endpoint.stop() {
            for (_, operation) in self.posted.drain() {
                mem::forget((operation.buffer.context, operation.buffer.pages));
            }
        }
    }
}
