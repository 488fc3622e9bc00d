//! One PE's connections, which senders, the reader and the connection manager share.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::busy_stream::{self, BusyStream};
use super::frame::Header;
use super::outgoing::{Body, Outgoing};
use crate::contract::memory::Segments;
use crate::contract::{Departure, Error};
use crate::membership::{MembershipEvent, PeerDown};
use crate::net::poller::Poller;
use crate::net::{Notifier, Stream, socket};
use crate::sys::lock::Lock;

pub(super) struct Connections {
    pub(super) peers: Box<[Connection]>,
    /// Holds every open stream but the busy one, with its PE's rank as the token.
    pub(super) poller: Poller<u64>,
    /// Locked after a connection's `outgoing`.
    pub(super) busy: Lock<BusyStream>,
    pub(super) notifier: Notifier,
    pub(super) segments: Segments,
    /// Departures that the reader has yet to report.
    pub(super) peer_downs: Lock<VecDeque<PeerDown>>,
    pub(super) has_peer_downs: AtomicBool,
    peer_timeout: Duration,
}

#[derive(Default)]
pub(super) struct Connection {
    /// Set under the lock of `outgoing`.
    pub(super) stream: OnceLock<Stream>,
    pub(super) outgoing: Lock<Outgoing>,
    /// Whether the connection manager has been asked for the stream.
    pub(super) is_wanted: AtomicBool,
    /// Set as the PE's departure is reported.
    pub(super) departure: OnceLock<Departure>,
}

impl Connections {
    pub(super) fn new(num_pes: usize, peer_timeout: Duration) -> io::Result<Self> {
        Ok(Self {
            peers: (0..num_pes).map(|_| Connection::default()).collect(),
            poller: Poller::new()?,
            busy: Lock::default(),
            notifier: Notifier::new()?,
            segments: Segments::default(),
            peer_downs: Lock::default(),
            has_peer_downs: AtomicBool::new(false),
            peer_timeout,
        })
    }

    pub(super) fn on_event(&self, event: MembershipEvent) {
        match event {
            MembershipEvent::Connected(pe, stream) => {
                let outgoing = self.peers[pe].outgoing.lock();
                self.peers[pe].stream.get_or_init(|| stream);
                // One call, so that the first poll that reads the stream also writes what is queued.
                self.watch(pe, !outgoing.is_empty());
            }
            MembershipEvent::Departed(down) => {
                // Restore the timeout: its last batches may be awaited, and its host is unwatched.
                if let Some(stream) = self.peers[down.pe].stream.get() {
                    let _ = socket::tune(stream, self.peer_timeout);
                }
                let mut peer_downs = self.peer_downs.lock();
                peer_downs.push_back(down);
                self.has_peer_downs.store(true, Release);
                self.notifier.notify();
            }
        }
    }

    /// Adds `pe`'s stream to the poller.
    pub(super) fn watch(&self, pe: usize, wants_write: bool) {
        if let Some(stream) = self.peers[pe].stream.get()
            && self.poller.add_with(stream, pe as u64, wants_write).is_err()
        {
            // The peer reports the broken connection.
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Calls `write` on the writing half for `pe`, and polls for room if bytes remain unsent.
    /// Returns `None` if the connection is closed.
    pub(super) fn write<T>(
        &self,
        pe: usize,
        write: impl FnOnce(&mut Outgoing, Option<&TcpStream>) -> T,
    ) -> Option<T> {
        let mut outgoing = self.peers[pe].outgoing.lock();
        let (stream, was_empty) =
            (self.peers[pe].stream.get().map(|it| &**it), outgoing.is_empty());
        let output = (!outgoing.is_closed).then(|| write(&mut outgoing, stream));
        if let Some(stream) = stream.filter(|_| outgoing.is_empty() != was_empty) {
            busy_stream::watch_all(self);
            // This fails only for a stream that has ended.
            let _ = self.poller.want_write(stream, pe as u64, was_empty);
        }
        output
    }

    /// Sends a frame to `pe` after the others, unless the connection is closed.
    pub(super) fn send(&self, pe: usize, header: Header, body: Body<'_>) {
        self.write(pe, |outgoing, stream| outgoing.send(stream, header, body));
    }

    pub(super) fn flush(&self, pe: usize) {
        self.write(pe, |outgoing, stream| {
            let held_batch = outgoing.holds_batch;
            if let Some(stream) = stream {
                outgoing.flush(stream);
            }
            if held_batch && !outgoing.holds_batch {
                self.notifier.notify();
            }
        });
    }

    /// Whether the caller should ask the connection manager for `pe`'s stream.
    pub(super) fn needs_stream(&self, pe: usize) -> bool {
        let connection = &self.peers[pe];
        connection.stream.get().is_none() && !connection.is_wanted.swap(true, Relaxed)
    }

    /// Refuses further writes to `pe`, and fails its pending puts and gets.
    pub(super) fn close(&self, pe: usize, how: &Departure) {
        let mut outgoing = self.peers[pe].outgoing.lock();
        outgoing.is_closed = true;
        outgoing.discard();
        let pending = std::mem::take(&mut outgoing.pending);
        drop(outgoing);
        for access in pending {
            (access.done)(Err(how.as_error(pe)));
        }
        self.notifier.notify();
    }

    /// Stops polling `pe`'s stream, but leaves it open. A live PE that has been given up would answer
    /// a hang-up by giving up this PE, and tell the job so.
    pub(super) fn ignore(&self, pe: usize) {
        // Otherwise it could be put back later.
        busy_stream::watch_all(self);
        if let Some(stream) = self.peers[pe].stream.get() {
            self.poller.remove(stream);
        }
    }

    pub(super) fn hang_up(&self, pe: usize) {
        self.ignore(pe);
        if let Some(stream) = self.peers[pe].stream.get() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// The error for what needs `pe` once its connection is closed.
    pub(super) fn gone(&self, pe: usize) -> Error {
        let unreachable = Departure::Failed("can no longer be reached".into());
        self.peers[pe].departure.get().unwrap_or(&unreachable).as_error(pe)
    }
}
