//! PEs on any hosts, joined by TCP. Two PEs get one connection, when either first has a use for it.

mod busy_stream;
mod connections;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod incoming;
mod memory;
mod outgoing;
mod reader;
#[cfg(test)]
mod tests;
#[allow(unsafe_code)]
mod vectored;

use std::net::TcpStream;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::thread;
use std::time::{Duration, Instant};

use crate::bootstrap::HostExchange;
use crate::contract::memory::Memory;
use crate::contract::{Bootstrap, Config, Context, Departure, Event, ForkGuard, Lamellae, Result};
use crate::membership::{ConnectionManager, Exit, PeerDown};
use crate::net::socket;
use crate::sys::lock::Lock;
use crate::transports::SHORTEST_STAGED;
use connections::{Connection, Connections};
use frame::{BATCH, CLOSE, Header, STAGED};
use outgoing::{Body, Outgoing};
use reader::Reader;

const NAME: &str = "tcp";
const MAX_BATCH: usize = 256 << 10;
/// With its headers, such a body still fits four of the kernel's largest segments.
const STAGED_LEN: usize = 255 << 10;

/// Joins the other PEs of `job`. Collective.
///
/// # Errors
/// A PE fails to join or cannot be reached, or no interface leads to the other hosts.
pub fn connect(job: &dyn Bootstrap, config: &Config) -> Result<impl Lamellae + use<>> {
    Tcp::connect(&HostExchange::run(job, config, NAME)?).map(ForkGuard::new)
}

pub(crate) struct Tcp {
    my_pe: usize,
    shared: Arc<Shared>,
    reader: Lock<Reader>,
}

/// The state that the transport shares with its windows.
struct Shared {
    connections: Arc<Connections>,
    manager: ConnectionManager,
    is_closed: AtomicBool,
}

impl Shared {
    /// As [`Connections::write`], and connects on first use.
    fn write<T>(
        &self,
        pe: usize,
        write: impl FnOnce(&mut Outgoing, Option<&TcpStream>) -> T,
    ) -> Option<T> {
        // Checked under the connection's lock, so that `close` waits for every accepted frame.
        let output = self.connections.write(pe, |outgoing, stream| {
            (!self.is_closed.load(Acquire)).then(|| write(outgoing, stream))
        })??;
        if self.connections.needs_stream(pe) {
            self.manager.connect(pe);
        }
        Some(output)
    }
}

impl Tcp {
    pub(crate) fn connect(exchange: &HostExchange<'_>) -> Result<Self> {
        let (my_pe, num_pes) = (exchange.job.my_pe(), exchange.job.num_pes());
        let connections = Connections::new(num_pes, exchange.config.peer_timeout);
        let connections = Arc::new(connections.cannot("make an event descriptor")?);
        let listener = connections.clone();
        let manager = ConnectionManager::start(
            exchange,
            exchange.choose_address()?,
            Box::new(move |event| listener.on_event(event)),
            None,
        )?;
        Ok(Self {
            my_pe,
            shared: Arc::new(Shared { connections, manager, is_closed: AtomicBool::new(false) }),
            reader: Lock::new(Reader::new(num_pes)),
        })
    }

    fn try_send_frame(&self, pe: usize, header: Header, parts: &[&[u8]]) -> bool {
        let send = |outgoing: &mut Outgoing, stream: Option<&TcpStream>| {
            let has_room = !outgoing.holds_batch;
            if has_room {
                outgoing.send(stream, header, Body::Borrowed(parts));
            }
            has_room
        };
        self.shared.write(pe, send).unwrap_or(true)
    }

    /// Goes on writing, and discards what arrives, until every connection `is_done`.
    fn linger(&self, start: Instant, limit: Duration, is_done: impl Fn(&Connection) -> bool) {
        while !self.shared.connections.peers.iter().all(&is_done) && start.elapsed() < limit {
            self.reader.lock().poll(&self.shared, &mut |_| {});
            thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Lamellae for Tcp {
    fn name(&self) -> &str {
        NAME
    }

    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.shared.connections.peers.len()
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.try_send_frame(
            pe,
            Header::new(BATCH, parts.iter().map(|part| part.len()).sum()),
            parts,
        )
    }

    fn staged_len(&self, _: usize) -> Option<usize> {
        Some(STAGED_LEN)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        let header = Header { offset: head.len(), ..Header::new(STAGED, head.len() + body.len()) };
        if body.len() < SHORTEST_STAGED || header.len > MAX_BATCH {
            return 0;
        }
        pes.iter().take_while(|&&pe| self.try_send_frame(pe, header, &[head, body])).count()
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let mut reader = self.reader.lock();
        // `close` discards what it reads, and nothing may follow such a gap.
        if !self.shared.is_closed.load(Acquire) {
            reader.poll(&self.shared, on_event);
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let connections = &self.shared.connections;
        busy_stream::while_watching_all(connections, || {
            _ = connections.notifier.sleep_on(Some(&connections.poller), limit)
        });
    }

    fn wake(&self) {
        self.shared.connections.notifier.notify();
    }

    fn close(&self, how: &Departure) {
        if self.shared.is_closed.swap(true, AcqRel) {
            return;
        }
        let Shared { connections, manager, .. } = &*self.shared;
        let (start, limit) = (Instant::now(), manager.linger_limit(how));
        let cause = self.reader.lock().first_failure.clone();
        // A peer that learns of this departure before it has a connection from here concludes that
        // no batch is coming. So finish every connection first.
        self.linger(start, limit, |connection| connection.outgoing.lock().is_empty());
        manager.leave(how);

        let own = PeerDown { pe: self.my_pe, exit: Exit::Left(how.clone()) };
        let peer_downs: Vec<_> = cause.iter().chain([&own]).flat_map(PeerDown::to_frame).collect();
        let header = Header::new(CLOSE, peer_downs.len());
        for pe in (0..self.num_pes()).filter(|&pe| connections.peers[pe].stream.get().is_some()) {
            connections.send(pe, header, Body::Borrowed(&[&peer_downs]));
        }
        self.linger(start, limit, |connection| {
            let is_written = connection.outgoing.lock().is_empty();
            let stream = connection.stream.get().filter(|_| connection.departure.get().is_none());
            stream.is_none_or(|stream| is_written && socket::is_delivered(stream))
        });
        for pe in 0..self.num_pes() {
            connections.hang_up(pe);
            connections.close(pe, how);
        }
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.close(&Departure::dropped());
    }
}
