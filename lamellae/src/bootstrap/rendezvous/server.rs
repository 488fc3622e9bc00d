//! The rendezvous server. It has no thread: PE 0 serves the others while it waits in a gather.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::plan::Host;
use super::{Setup, address};
use crate::bootstrap::external::Protocol;
use crate::bootstrap::timed::deadline_after;
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::control::{Framed, GRACE, Gather, Reply, Request};
use crate::net::poller::{self, is_ready, readable, until, writable};
use crate::net::{Acceptor, AuthedConn, Stream, socket};
use crate::sys::CloseOnFork;
use crate::sys::IdSet;

pub(super) struct RendezvousServer {
    num_pes: usize,
    clients: Vec<Client>,
    gather: Gather,
}

struct Client {
    pe: usize,
    framed: Framed<Stream>,
}

/// The state that PE 0 needs only until every PE has connected.
struct Joining<'a> {
    setup: &'a Setup<'a>,
    acceptor: Acceptor,
    arrived: IdSet<usize>,
    /// The error for the first invalid claim.
    bad_claim: Option<Error>,
}

impl RendezvousServer {
    pub(super) fn start(setup: &Setup<'_>, num_pes: usize) -> Result<Self> {
        let reservation = reserve(setup)?;
        let acceptor = open_acceptor(setup)?;
        let mut joining =
            Joining { setup, acceptor, arrived: IdSet::from_iter([0]), bad_claim: None };
        let mut server = Self { num_pes, clients: Vec::new(), gather: Gather::new(num_pes) };
        let limit = setup.config.start_timeout;
        let mut reply =
            server.collect(&[], limit, Some(&mut joining)).cannot("wait for the other PEs")?;

        let Reply::Failed(error) = &mut reply else {
            // Free the port before any PE can start its next job and dial it again.
            drop((joining, reservation));
            server.send_reply(&reply, limit).cannot("answer the other PEs")?;
            return Ok(server);
        };
        let mut failure = error.clone();
        if failure.kind() == ErrorKind::Timeout {
            failure = with_advice(&failure, setup);
            *error = failure.clone();
        }
        let _ = server.send_reply(&reply, GRACE);
        if failure.kind() != ErrorKind::Timeout {
            let _ = server.reply_to_late_pes(&mut joining, &reply);
        }
        Err(failure)
    }

    /// Joins the round, and serves the clients until it succeeds or fails.
    fn collect(
        &mut self,
        mine: &[u8],
        limit: Duration,
        mut joining: Option<&mut Joining<'_>>,
    ) -> io::Result<Reply> {
        self.gather.join(0, mine.to_vec(), limit, Instant::now());
        loop {
            if let Some(bad_claim) = joining.as_mut().and_then(|it| it.bad_claim.take()) {
                return Ok(Reply::Failed(bad_claim));
            }
            if let Some((_, reply)) = self.gather.settle(Instant::now()) {
                return Ok(reply);
            }
            let deadline = self.gather.deadline().unwrap_or_else(|| deadline_after(limit));
            self.serve(joining.as_deref_mut(), deadline)?;
        }
    }

    /// Waits for requests and new connections, and handles them.
    fn serve(&mut self, joining: Option<&mut Joining<'_>>, deadline: Instant) -> io::Result<()> {
        let acceptor = joining.as_ref().map(|it| &it.acceptor);
        let mut fds: Vec<_> = self.clients.iter().map(|one| readable(&one.framed.socket)).collect();
        fds.extend(acceptor.into_iter().flat_map(Acceptor::descriptors));
        let deadline =
            acceptor.and_then(Acceptor::deadline).map_or(deadline, |at| at.min(deadline));
        poller::wait(&mut fds, until(deadline))?;

        let mut ready = Vec::from_iter(fds.iter().map(is_ready)).into_iter();
        self.clients.retain_mut(|Client { pe, framed }| {
            if ready.next() != Some(true) {
                return true;
            }
            match Request::try_read(framed, true) {
                Ok(None) => {}
                Ok(Some(Request::Gather { mine, limit })) => {
                    self.gather.join(*pe, mine, limit, Instant::now());
                }
                _ => {
                    self.gather.leave(*pe);
                    return false;
                }
            }
            true
        });
        if let Some(joining) = joining {
            for authed in joining.acceptor.advance() {
                self.clients.extend(joining.admit(authed, self.num_pes));
            }
        }
        Ok(())
    }

    /// Returns once the kernel has the whole reply for every PE, so that PE 0 may exit.
    fn send_reply(&mut self, reply: &Reply, limit: Duration) -> io::Result<()> {
        send(&mut self.clients, reply, deadline_after(limit))
    }

    /// Sends the failure to PEs that connect a little late, so that they do not just time out.
    fn reply_to_late_pes(&mut self, joining: &mut Joining<'_>, reply: &Reply) -> io::Result<()> {
        let deadline = deadline_after(GRACE.min(joining.setup.config.start_timeout));
        let mut answered = std::mem::take(&mut self.clients);
        while joining.arrived.len() < self.num_pes && Instant::now() < deadline {
            self.serve(Some(joining), deadline)?;
            send(&mut self.clients, reply, deadline)?;
            answered.append(&mut self.clients);
        }
        // Wait for the clients to hang up. A client cannot check the owner of a closed socket, and
        // closing one with an unread request could lose the reply.
        let deadline = deadline_after(GRACE);
        self.clients = answered;
        while !self.clients.is_empty() && Instant::now() < deadline {
            self.serve(None, deadline)?;
        }
        Ok(())
    }
}

impl Protocol for RendezvousServer {
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        let reply = self.collect(mine, limit, None).cannot("wait for the other PEs")?;
        let answered = self.send_reply(&reply, limit).cannot("answer the other PEs");
        match reply {
            Reply::Gathered(parts) => answered.map(|()| parts),
            Reply::Failed(error) => Err(error),
            Reply::Ack => unreachable!("a round ends with parts or an error"),
        }
    }
}

fn send(clients: &mut [Client], reply: &Reply, deadline: Instant) -> io::Result<()> {
    let frame: Arc<[u8]> = reply.to_frame().into();
    for client in &mut *clients {
        client.framed.queue(frame.clone());
    }
    loop {
        let mut unsent = Vec::new();
        for Client { framed, .. } in &mut *clients {
            framed.flush();
            if framed.has_unsent() {
                unsent.push(writable(&framed.socket));
            }
        }
        if unsent.is_empty() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        poller::wait(&mut unsent, until(deadline))?;
    }
}

impl Joining<'_> {
    /// A PE with an invalid claim is admitted too, so that it receives the error.
    fn admit(&mut self, authed: AuthedConn, num_pes: usize) -> Option<Client> {
        let [pe, size, _] = authed.claim.map(|word| word.try_into().unwrap_or(usize::MAX));
        self.setup.check_peer_user(authed.stream()).ok()?;
        let stream = authed.accept().ok()?;
        socket::tune(&stream, self.setup.config.peer_timeout).ok()?;
        let is_new = pe < num_pes && self.arrived.insert(pe);
        let bad_claim = if size != 0 && size != num_pes {
            Some(format!("WORLD_SIZE must agree, but is {num_pes} on PE 0 and {size} on PE {pe}"))
        } else if pe >= num_pes {
            Some(format!("PE {pe} is out of range in a job of {num_pes}: see to its RANK"))
        } else {
            (!is_new).then(|| format!("two processes claim to be PE {pe}: see to their RANK"))
        };
        if let Some(bad_claim) = bad_claim {
            self.bad_claim.get_or_insert(Error::config(bad_claim).with_pe(pe));
        }
        Some(Client { pe, framed: Framed::new(stream) })
    }
}

/// Jobs on the default ports differ only in their keys. While one waits for its PEs, it holds an
/// abstract socket name, so that another with the same key cannot start.
fn reserve(setup: &Setup<'_>) -> Result<Option<CloseOnFork<UnixDatagram>>> {
    if setup.plan.has_named_port() {
        return Ok(None);
    }
    let job = (&setup.config.job_key, &setup.plan.salt, rustix::process::geteuid().as_raw());
    // Anyone can read the name, so it holds only 32 bits of the hash.
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(job) as u32;
    let name = unix::SocketAddr::from_abstract_name(format!("lamellar-rendezvous-{hash:08x}"));
    match name.and_then(|name| CloseOnFork::open(|| UnixDatagram::bind_addr(&name))) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::config(
            "two processes claim to be PE 0: see to their RANK, or give each job its own \
             LAMELLAR_JOB_KEY or port",
        )
        .with_pe(0)),
        reservation => reservation.map(Some).cannot("reserve the job's name"),
    }
}

fn open_acceptor(setup: &Setup<'_>) -> Result<Acceptor> {
    let plan = setup.plan;
    let address = address::to_listen_on(&plan.host, setup.has_secret())?;
    for port in plan.ports.clone() {
        let address = SocketAddr::new(address, port);
        match Acceptor::open(address, setup.key.clone()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                return Err(Error::config(format!(
                    "RANK is 0, but MASTER_ADDR is {}, which is no address of this host (PE 0 can \
                     do without MASTER_ADDR)",
                    address.ip()
                )));
            }
            acceptor => return acceptor.cannot(format_args!("listen on {address}")),
        }
    }
    Err(Error::config(format!(
        "PE 0 cannot listen on {}: in use, by another program or another PE 0 (set LAMELLAR_PORT \
         to a free port on every PE)",
        plan.name_ports()
    )))
}

/// Adds to a timeout the reasons why running PEs may have failed to connect.
fn with_advice(timeout: &Error, setup: &Setup<'_>) -> Error {
    let advice = match setup.plan.host {
        Host::Unnamed | Host::Name(_) if !setup.has_secret() => {
            "; with no LAMELLAR_JOB_KEY, it listened on loopback only"
        }
        _ => "",
    };
    let message = format!("{timeout} (PE 0 waited on {}{advice})", setup.plan.place());
    let error = Error::new(timeout.kind(), message);
    if let Some(pe) = timeout.pe() { error.with_pe(pe) } else { error }
}
