//! The socket at which the PEs of this host claim their ranks, gather, and announce failures.

use std::io;
use std::ops::Range;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use rustix::process::Pid;

use super::events::{Poller, Token};
use super::local_procs::HostStatus;
use crate::contract::Error;
use crate::control::{Framed, Reply, Request};
use crate::sys::{IdMap, unix_socket};

/// Connections kept beyond one for each PE. Past that, the oldest without a rank is closed.
pub(super) const MAX_STRAYS: usize = 64;

#[derive(Clone, Copy)]
struct Claim {
    connection: u32,
    /// The process that connected, which behind a wrapper is not the one that was spawned.
    process: Option<Pid>,
}

struct Connection {
    framed: Framed<UnixStream>,
    /// The rank that it has claimed.
    pe: Option<usize>,
}

pub(super) struct PeServer<'a> {
    poller: &'a Poller,
    listener: UnixListener,
    name: String,
    /// Ids rise, so the oldest comes first.
    connections: IdMap<u32, Connection>,
    next_id: u32,
    /// The ranks that may be claimed here, of `num_pes` in all.
    pes: Range<usize>,
    num_pes: usize,
    claims: IdMap<usize, Claim>,
}

impl<'a> PeServer<'a> {
    pub(super) fn bind(poller: &'a Poller, pes: Range<usize>, num_pes: usize) -> io::Result<Self> {
        let (listener, name) = unix_socket::listen()?;
        poller.add(&listener, Token::Listener)?;
        Ok(Self {
            poller,
            listener,
            name,
            connections: IdMap::default(),
            next_id: 0,
            pes,
            num_pes,
            claims: IdMap::default(),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// The process that has claimed `pe`.
    pub(super) fn claimant(&self, pe: usize) -> Option<Pid> {
        self.claims.get(&pe)?.process
    }

    /// Accepts only one connection, so that each is read long before it could be evicted.
    pub(super) fn accept(&mut self) -> io::Result<()> {
        let Some(stream) = unix_socket::accept(&self.listener)? else { return Ok(()) };
        if self.connections.len() >= self.pes.len() + MAX_STRAYS
            && let Some((&oldest, _)) =
                self.connections.iter().filter(|(_, c)| c.pe.is_none()).min_by_key(|&(id, _)| id)
        {
            self.close(oldest);
        }
        self.poller.add(&stream, Token::Connection(self.next_id))?;
        self.connections.insert(self.next_id, Connection { framed: Framed::new(stream), pe: None });
        self.next_id = self.next_id.wrapping_add(1);
        Ok(())
    }

    /// Writes what is queued for a connection, and acts on its next request.
    pub(super) fn serve(&mut self, id: u32) -> Option<HostStatus> {
        self.flush(id);
        let Connection { framed, pe } = self.connections.get_mut(&id)?;
        match (Request::try_read(framed, pe.is_some()).transpose()?, *pe) {
            (Ok(Request::Claim { pe, num_pes }), None) => self.claim(id, pe, num_pes),
            (Ok(Request::Gather { mine, limit }), Some(pe)) => {
                return Some(HostStatus::Joined { pe, mine, limit });
            }
            (Ok(Request::Announce { reason }), Some(pe)) => {
                return Some(HostStatus::Announced { pe, reason });
            }
            (_, pe) => {
                self.close(id);
                return pe.map(|pe| HostStatus::HungUp { pe });
            }
        }
        None
    }

    /// Sends an encoded [`Reply`] to those of `pes` that are here.
    pub(super) fn reply(&mut self, pes: &[usize], frame: &[u8]) {
        let frame: Arc<[u8]> = frame.into();
        for pe in pes {
            if let Some(claim) = self.claims.get(pe) {
                self.send(claim.connection, Arc::clone(&frame));
            }
        }
    }

    /// Closes all connections. A process that has claimed a rank then kills itself.
    pub(super) fn close_all(&mut self) {
        while let Some(&id) = self.connections.keys().next() {
            self.close(id);
        }
    }

    fn claim(&mut self, id: u32, pe: usize, num_pes: usize) {
        let size = self.num_pes;
        let refusal = match self.claims.get(&pe) {
            _ if pe >= size => format!("PE {pe} is out of range in a job of {size}"),
            _ if num_pes != size => {
                format!("PE {pe} expects a job of {num_pes}, but the launcher started {size}")
            }
            _ if !self.pes.contains(&pe) => format!("PE {pe} belongs on another host"),
            Some(_) => format!("PE {pe} is claimed by another process, which still runs"),
            None => {
                let Some(connection) = self.connections.get_mut(&id) else { return };
                connection.pe = Some(pe);
                let process = unix_socket::peer_process(&connection.framed.socket);
                self.claims.insert(pe, Claim { connection: id, process });
                return self.reply(&[pe], &Reply::Ack.to_frame());
            }
        };
        let refusal = Reply::Failed(Error::config(refusal).with_pe(pe));
        self.send(id, refusal.to_frame().into());
        self.close(id);
    }

    fn send(&mut self, id: u32, frame: Arc<[u8]>) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.framed.queue(frame);
            self.flush(id);
        }
    }

    fn flush(&mut self, id: u32) {
        if let Some(Connection { framed, .. }) = self.connections.get_mut(&id) {
            framed.flush();
            let (token, has_unsent) = (Token::Connection(id), framed.has_unsent());
            let _ = self.poller.want_write(&framed.socket, token, has_unsent);
        }
    }

    fn close(&mut self, id: u32) {
        if let Some(connection) = self.connections.remove(&id) {
            if let Some(pe) = connection.pe {
                self.claims.remove(&pe);
            }
            self.poller.remove(connection.framed.socket);
        }
    }
}
