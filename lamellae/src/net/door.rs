//! The listener's end of the [handshake](super::handshake). It never blocks, and strangers take a
//! bounded amount of memory.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::handshake::{self, Acceptance, Arrival, Challenge, Claim, JobKey, Response};
use super::socket::{self, Stream};
use crate::fork::CloseOnFork;

const MOST_STRANGERS: usize = 128;
/// How long a stranger keeps its place while others queue. A PE that loses its own calls again.
const PATIENCE: Duration = Duration::from_millis(200);

pub(crate) struct Door {
    listener: CloseOnFork<TcpListener>,
    key: JobKey,
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    /// Until when nobody more is let in.
    shut_until: Option<Instant>,
    /// Since when no caller could be let in, and why.
    shortage: Option<(Instant, io::Error)>,
}

struct Stranger {
    stream: Stream,
    since: Instant,
    challenge: Challenge,
    response: Arrival<{ size_of::<Response>() }>,
}

/// A caller that has proved the key. Dropping it turns the caller away.
pub(crate) struct Visitor {
    pub(crate) claim: Claim,
    stream: Stream,
    acceptance: Acceptance,
}

impl Visitor {
    pub(crate) fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub(crate) fn accept(self) -> io::Result<Stream> {
        handshake::send(&self.stream, &self.acceptance).map(|()| self.stream)
    }
}

impl Door {
    pub(crate) fn open(address: SocketAddr, key: JobKey) -> io::Result<Self> {
        let listener = socket::listen(address)?;
        Ok(Self { listener, key, strangers: VecDeque::new(), shut_until: None, shortage: None })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// [`attend`](Self::attend) is due when one of these is readable, or at the
    /// [`deadline`](Self::deadline).
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listener = self.shut_until.is_none().then(|| self.listener.as_fd());
        self.strangers.iter().map(|stranger| stranger.stream.as_fd()).chain(listener)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.shut_until
    }

    /// Why callers have been left waiting, if that has gone on for `limit`.
    pub(crate) fn take_shortage(&mut self, limit: Duration) -> Option<io::Error> {
        self.shortage.take_if(|(since, _)| since.elapsed() >= limit).map(|(_, error)| error)
    }

    /// Takes every handshake as far as it will go.
    pub(crate) fn attend(&mut self) -> Vec<Visitor> {
        let mut visitors = Vec::new();
        for mut stranger in std::mem::take(&mut self.strangers) {
            match stranger.response.read(&stranger.stream) {
                Ok(None) => self.strangers.push_back(stranger),
                Ok(Some(response)) => {
                    let (stream, proof) =
                        (stranger.stream, self.key.check(&stranger.challenge, &response));
                    visitors.extend(proof.map(|(claim, acceptance)| Visitor {
                        claim,
                        stream,
                        acceptance,
                    }));
                }
                Err(_) => {}
            }
        }
        self.shut_until = self.let_strangers_in(Instant::now());
        visitors
    }

    /// Returns when to try again, if the queue cannot be served now.
    fn let_strangers_in(&mut self, now: Instant) -> Option<Instant> {
        // With no descriptor to spare, `accept` fails even if nobody is calling.
        if !socket::is_readable(&self.listener) {
            self.shortage = None;
            return None;
        }
        for _ in 0..MOST_STRANGERS {
            let oldest = self.strangers.front().filter(|_| self.strangers.len() == MOST_STRANGERS);
            if let Some(oldest) = oldest.filter(|oldest| now < oldest.since + PATIENCE) {
                return Some(oldest.since + PATIENCE);
            }
            let earlier = self.shortage.take();
            let stream = match CloseOnFork::open(|| Ok(self.listener.accept()?.0)) {
                Ok(stream) => stream,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                // Most likely out of descriptors, some of which strangers may hold.
                Err(error) => {
                    self.shortage = earlier.or(Some((now, error)));
                    self.strangers.retain(|stranger| now < stranger.since + PATIENCE);
                    return Some(now + PATIENCE);
                }
            };
            if let Ok(challenge) = greet(&stream) {
                if self.strangers.len() == MOST_STRANGERS {
                    self.strangers.pop_front();
                }
                let response = Arrival::new();
                self.strangers.push_back(Stranger { stream, since: now, challenge, response });
            }
        }
        None
    }
}

fn greet(stream: &TcpStream) -> io::Result<Challenge> {
    stream.set_nonblocking(true)?;
    let challenge = handshake::challenge()?;
    handshake::send(stream, &challenge).map(|()| challenge)
}
