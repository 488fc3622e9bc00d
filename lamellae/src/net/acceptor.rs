//! The listening side of the [`handshake`]. It never blocks, and unauthenticated
//! connections take a bounded amount of memory.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use std::time::{Duration, Instant};

use super::handshake::{self, Acceptance, Challenge, Claim, Response, StepReader};
use super::poller::{self, PollFd, readable};
use super::socket;
use crate::net::{JobKey, Stream};
use crate::sys::CloseOnFork;

const MAX_PENDING: usize = 128;
/// How long a pending connection keeps its slot while others queue. An evicted PE dials again.
const PENDING_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct Acceptor {
    listener: CloseOnFork<TcpListener>,
    key: JobKey,
    /// Oldest first.
    pending: VecDeque<PendingConn>,
    /// No connection is accepted before this time.
    paused_until: Option<Instant>,
    /// Since when `accept` has been failing, and why.
    shortage: Option<(Instant, io::Error)>,
}

struct PendingConn {
    stream: Stream,
    since: Instant,
    challenge: Challenge,
    response: StepReader<{ size_of::<Response>() }>,
}

/// A connection whose peer has proved that it has the key. Dropping it rejects the peer.
pub(crate) struct AuthedConn {
    pub(crate) claim: Claim,
    stream: Stream,
    acceptance: Acceptance,
}

impl AuthedConn {
    pub(crate) fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub(crate) fn accept(self) -> io::Result<Stream> {
        handshake::send(&self.stream, &self.acceptance).map(|()| self.stream)
    }
}

impl Acceptor {
    pub(crate) fn open(address: SocketAddr, key: JobKey) -> io::Result<Self> {
        let listener = socket::listen(address)?;
        Ok(Self { listener, key, pending: VecDeque::new(), paused_until: None, shortage: None })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Call [`Self::advance`] when one of these is ready, or at [`Self::deadline`].
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = self.paused_until.is_none().then(|| readable(&self.listener));
        self.pending.iter().map(|conn| readable(&conn.stream)).chain(listener)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }

    /// The error from `accept`, if it has been failing for `limit`.
    pub(crate) fn take_shortage(&mut self, limit: Duration) -> Option<io::Error> {
        self.shortage.take_if(|(since, _)| since.elapsed() >= limit).map(|(_, error)| error)
    }

    /// Advances every handshake, accepts new connections, and returns those that have authenticated.
    pub(crate) fn advance(&mut self) -> Vec<AuthedConn> {
        let mut authenticated = Vec::new();
        for mut conn in std::mem::take(&mut self.pending) {
            match conn.response.read(&conn.stream) {
                Ok(None) => self.pending.push_back(conn),
                Ok(Some(response)) => {
                    let Some((claim, acceptance)) = self.key.check(&conn.challenge, &response)
                    else {
                        continue;
                    };
                    authenticated.push(AuthedConn { claim, stream: conn.stream, acceptance });
                }
                Err(_) => {}
            }
        }
        self.paused_until = self.accept_pending(Instant::now());
        authenticated
    }

    /// Returns when to try again, if the queue cannot be served now.
    fn accept_pending(&mut self, now: Instant) -> Option<Instant> {
        // With no descriptor to spare, `accept` fails even if no connection is waiting.
        if !poller::wait(&mut [readable(&self.listener)], Some(Duration::ZERO)).unwrap_or(true) {
            self.shortage = None;
            return None;
        }
        for _ in 0..MAX_PENDING {
            let oldest = self.pending.front().filter(|_| self.pending.len() == MAX_PENDING);
            if let Some(oldest) = oldest.filter(|oldest| now < oldest.since + PENDING_TIMEOUT) {
                return Some(oldest.since + PENDING_TIMEOUT);
            }
            let earlier = self.shortage.take();
            let stream = match CloseOnFork::open(|| Ok(self.listener.accept()?.0)) {
                Ok(stream) => stream,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                // Most likely out of descriptors, some of which pending connections may hold.
                Err(error) => {
                    self.shortage = earlier.or(Some((now, error)));
                    self.pending.retain(|conn| now < conn.since + PENDING_TIMEOUT);
                    return Some(now + PENDING_TIMEOUT);
                }
            };
            if let Ok(challenge) = send_challenge(&stream) {
                if self.pending.len() == MAX_PENDING {
                    self.pending.pop_front();
                }
                let response = StepReader::new();
                self.pending.push_back(PendingConn { stream, since: now, challenge, response });
            }
        }
        None
    }
}

fn send_challenge(stream: &TcpStream) -> io::Result<Challenge> {
    stream.set_nonblocking(true)?;
    let challenge = handshake::challenge()?;
    handshake::send(stream, &challenge).map(|()| challenge)
}
