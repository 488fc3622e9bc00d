//! The rendezvous client, which every PE but PE 0 runs.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::net::sockopt::set_socket_linger;

use super::{Setup, address};
use crate::bootstrap::external::Protocol;
use crate::bootstrap::timed::{Timed, deadline_after};
use crate::bootstrap::variables::MAX_PES;
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::control::{GRACE, MAX_PAYLOAD, Reply, Request};
use crate::net::poller::{self, readable, until};
use crate::net::{Connector, Stream};

/// The pause between connection attempts doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(250)];

pub(super) struct RendezvousClient {
    stream: Stream,
    num_pes: usize,
}

impl RendezvousClient {
    pub(super) fn connect(setup: &Setup<'_>) -> Result<Self> {
        let stream = dial_server(setup)?;
        let everyone = setup.plan.my_pe + 1..=MAX_PES;
        let parts = round(&stream, &[], setup.config.start_timeout, MAX_PES, 0)?;
        let num_pes = Some(parts.len()).filter(|size| everyone.contains(size));
        Ok(Self { stream, num_pes: num_pes.ok_or_else(malformed)? })
    }

    pub(super) fn num_pes(&self) -> usize {
        self.num_pes
    }
}

impl Protocol for RendezvousClient {
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        let parts = round(&self.stream, mine, limit, self.num_pes, MAX_PAYLOAD)?;
        (parts.len() == self.num_pes).then_some(parts).ok_or_else(malformed)
    }
}

/// One gather, of at most `num_parts` parts of `part_len` bytes.
fn round(
    stream: &TcpStream,
    mine: &[u8],
    limit: Duration,
    num_parts: usize,
    part_len: usize,
) -> Result<Vec<Vec<u8>>> {
    // PE 0 enforces the limit, since it knows who is missing. This deadline catches a hung PE 0.
    let mut stream = Timed::new(stream, limit.saturating_add(GRACE));
    // The write may fail because PE 0 has exited, and its reply may still be there to read.
    let _ = stream.write_all(&Request::Gather { mine: mine.to_vec(), limit }.to_frame());
    match Reply::read(&mut stream, num_parts, part_len) {
        Ok(Reply::Gathered(parts)) => Ok(parts),
        Ok(Reply::Failed(error)) => Err(error),
        Ok(Reply::Ack) => Err(malformed()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(malformed()),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Err(blame_pe_0(ErrorKind::Timeout, &format!("did not join within {limit:?}")))
        }
        Err(_) => Err(blame_pe_0(ErrorKind::PeerFailed, "exited before all had joined")),
    }
}

fn malformed() -> Error {
    blame_pe_0(ErrorKind::Config, "sent a malformed reply, and may run another version of Lamellar")
}

fn blame_pe_0(kind: ErrorKind, what: &str) -> Error {
    Error::new(kind, format!("PE 0 {what}")).with_pe(0)
}

/// Dials all of PE 0's possible addresses in parallel, and retries until one accepts.
fn dial_server(setup: &Setup<'_>) -> Result<Stream> {
    let Setup { plan, config, key } = setup;
    let hosts = address::to_dial(&plan.host, setup.has_secret())?;
    let mut attempts: Vec<(SocketAddr, Option<Connector>)> = Vec::new();
    for port in plan.ports.clone() {
        for &host in &hosts {
            attempts.push((SocketAddr::new(host, port), None));
        }
    }
    let claim = [plan.my_pe, plan.num_pes.unwrap_or(0), 0].map(|word| word as u64);
    let deadline = deadline_after(config.start_timeout);
    let (mut pause, mut retry_at) = (PAUSES[0], Instant::now());
    let mut cause = None;

    while Instant::now() < deadline {
        let is_due = Instant::now() >= retry_at;
        if is_due {
            (pause, retry_at) = (PAUSES[1].min(2 * pause), deadline_after(pause));
        }
        for (address, slot) in &mut attempts {
            let dial = || is_due.then(|| Connector::start(*address, claim, config.peer_timeout));
            let Some(attempt) = slot.take().map(Ok).or_else(dial) else { continue };
            let outcome = attempt.and_then(|mut attempt| {
                let is_accepted = attempt.advance(key)?;
                if is_accepted {
                    setup.check_peer_user(&attempt.stream)?;
                }
                Ok((attempt, is_accepted))
            });
            match outcome {
                Ok((attempt, true)) => return Ok(attempt.stream),
                // TCP self-connect: the kernel gave this socket the free port that it dialled.
                Ok((attempt, false)) if attempt.stream.local_addr().ok() == Some(*address) => {
                    let _ = set_socket_linger(&attempt.stream, Some(Duration::ZERO));
                }
                Ok((attempt, false)) => *slot = Some(attempt),
                Err(error) => cause = explain(&error).or(cause),
            }
        }
        let open = attempts.iter().filter_map(|(_, attempt)| attempt.as_ref());
        let mut open: Vec<_> = open.map(|attempt| readable(&attempt.stream)).collect();
        poller::wait(&mut open, until(retry_at.min(deadline))).cannot("wait for PE 0")?;
    }

    let is_silent = attempts.iter().any(|(_, attempt)| attempt.is_some());
    let cause = cause
        .unwrap_or_else(|| if is_silent { "there is no answer" } else { "nothing listens" }.into());
    let (limit, place) = (config.start_timeout, plan.place());
    let what = format!("did not let PE {} join within {limit:?} on {place}: {cause}", plan.my_pe);
    Err(blame_pe_0(ErrorKind::Timeout, &what))
}

/// Explains a failed attempt, or returns `None` if nothing listens yet.
fn explain(error: &io::Error) -> Option<String> {
    match error.kind() {
        _ if error.raw_os_error() == Some(libc::ECONNREFUSED) => None,
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Some(
            "the listener hung up, as one does whose LAMELLAR_JOB_KEY, run or user differs".into(),
        ),
        _ => Some(error.to_string()),
    }
}
