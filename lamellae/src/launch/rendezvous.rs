//! The socket at which PEs claim their ranks, gather, and announce failures.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Instant;

use rustix::net::sockopt::socket_peercred;
use rustix::process::Pid;

use super::connection::Connection;
use super::events::{Poller, Token};
use super::gather::Gather;
use crate::bootstrap::protocol::{Reply, Request};
use crate::{Error, ErrorKind, unix_socket};

/// Connections kept beyond one for each PE. Past that, the oldest without a rank is closed.
pub(super) const MAX_STRAYS: usize = 64;

/// What a connection has revealed about the fate of its PE.
pub(super) enum News {
    /// The PE waits for [`Rendezvous::acknowledge`].
    Announced {
        pe: usize,
        reason: String,
    },
    HungUp {
        pe: usize,
    },
}

#[derive(Clone, Copy)]
struct Claim {
    connection: u32,
    /// Behind a wrapper, this is not the process that we started.
    process: Option<Pid>,
}

pub(super) struct Rendezvous<'a> {
    poller: &'a Poller,
    listener: UnixListener,
    name: String,
    /// Ids rise, so the oldest comes first.
    connections: BTreeMap<u32, Connection>,
    next_id: u32,
    claims: Vec<Option<Claim>>,
    gather: Gather,
}

impl<'a> Rendezvous<'a> {
    pub(super) fn listen(poller: &'a Poller, num_pes: usize) -> io::Result<Self> {
        let (listener, name) = unix_socket::listen()?;
        poller.add(&listener, Token::Listener)?;
        Ok(Self {
            poller,
            listener,
            name,
            connections: BTreeMap::new(),
            next_id: 0,
            claims: vec![None; num_pes],
            gather: Gather::new(num_pes),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// The process that has claimed `pe`.
    pub(super) fn claimant(&self, pe: usize) -> Option<Pid> {
        self.claims[pe]?.process
    }

    /// Takes one connection only, so that each is read long before it could be the oldest.
    pub(super) fn accept(&mut self) -> io::Result<()> {
        let Some(stream) = unix_socket::accept(&self.listener)? else { return Ok(()) };
        if self.connections.len() >= self.claims.len() + MAX_STRAYS
            && let Some((&oldest, _)) = self.connections.iter().find(|(_, c)| c.pe.is_none())
        {
            self.close(oldest);
        }
        self.poller.add(&stream, Token::Connection(self.next_id))?;
        self.connections.insert(self.next_id, Connection::new(stream));
        self.next_id = self.next_id.wrapping_add(1);
        Ok(())
    }

    /// Writes what is queued for a connection, and acts on its next request.
    pub(super) fn serve(&mut self, id: u32) -> Option<News> {
        self.flush(id);
        let connection = self.connections.get_mut(&id)?;
        match (connection.receive().transpose()?, connection.pe) {
            (Ok(Request::Claim { pe, num_pes }), None) => self.claim(id, pe, num_pes),
            (Ok(Request::Gather { mine, limit }), Some(pe)) => {
                self.gather.join(pe, mine, limit, Instant::now());
            }
            (Ok(Request::Announce { reason }), Some(pe)) => {
                return Some(News::Announced { pe, reason });
            }
            (_, pe) => {
                self.close(id);
                self.leave(pe?);
                return pe.map(|pe| News::HungUp { pe });
            }
        }
        None
    }

    /// Lets a PE go on after its announcement.
    pub(super) fn acknowledge(&mut self, pe: usize) {
        self.reply(&[pe], &Reply::Noted);
    }

    /// `pe` has exited, and can join no further gather.
    pub(super) fn leave(&mut self, pe: usize) {
        self.gather.leave(pe);
    }

    /// When to call [`settle`](Self::settle) even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.gather.deadline()
    }

    /// Answers a gather that is complete, or that cannot be completed.
    pub(super) fn settle(&mut self, now: Instant) {
        if let Some((pes, reply)) = self.gather.settle(now) {
            self.reply(&pes, &reply);
        }
    }

    fn claim(&mut self, id: u32, pe: usize, num_pes: usize) {
        let size = self.claims.len();
        let refusal = match self.claims.get(pe) {
            None => format!("PE {pe} is out of range in a job of {size}"),
            Some(_) if num_pes != size => {
                format!("PE {pe} expects a job of {num_pes}, but the launcher started {size}")
            }
            Some(Some(_)) => format!("PE {pe} was already claimed by another process"),
            Some(None) => {
                let Some(connection) = self.connections.get_mut(&id) else { return };
                connection.pe = Some(pe);
                let process = socket_peercred(connection).ok().map(|peer| peer.pid);
                self.claims[pe] = Some(Claim { connection: id, process });
                return self.reply(&[pe], &Reply::Noted);
            }
        };
        let refusal = Reply::Failed(Error::new(ErrorKind::Config, refusal).with_pe(pe));
        self.send(id, refusal.to_frame().into());
        self.close(id);
    }

    fn reply(&mut self, pes: &[usize], reply: &Reply) {
        let frame: Arc<[u8]> = reply.to_frame().into();
        for &pe in pes {
            if let Some(claim) = self.claims[pe] {
                self.send(claim.connection, Arc::clone(&frame));
            }
        }
    }

    fn send(&mut self, id: u32, frame: Arc<[u8]>) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.queue(frame);
            self.flush(id);
        }
    }

    fn flush(&mut self, id: u32) {
        if let Some(connection) = self.connections.get_mut(&id) {
            let unsent = connection.flush();
            // This fails only for a descriptor that is not in the set.
            let _ = self.poller.want_write(connection, Token::Connection(id), unsent);
        }
    }

    fn close(&mut self, id: u32) {
        if let Some(connection) = self.connections.remove(&id) {
            self.poller.remove(connection);
        }
    }
}
