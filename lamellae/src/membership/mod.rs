//! The connection manager and failure detector of `tcp` and `ofi`. It runs on its own thread.
//!
//! Two PEs may never have connected, and libfabric reports no deaths. So each PE keeps a *link* to
//! the next living PE in a ring, and forwards each new [`PeerDown`] on its links. When a link closes
//! without one, the PE dials the other end again: a refusal means that it has died, and a timeout
//! that its host is lost. A PE that has departed is never let back in.
//!
//! TCP keepalive detects a lost host only on an idle connection: one with data may stall because a
//! PE is busy. So a PE also keeps an idle link, a *watch*, to each host that it exchanges data with.
//!
//! # Why the PEs come to agree
//!
//! PEs that ring links join end up with the same `PeerDown`s. None of them is the subject of one,
//! since its links would be dropped. Each dials the next PE that is not, until it has a link or a
//! new `PeerDown`, and rejects the PEs that it has given up. So every PE ends up in a ring of
//! exactly those that it takes to be alive. One that receives its own `PeerDown` gives up all
//! others.

mod event_loop;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod link;
mod peer_down;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::bootstrap::HostExchange;
use crate::contract::{Context, Departure, Error, Result};
use crate::control::wire;
use crate::net::{Acceptor, JobKey, Notifier, Stream};
use crate::sys::{Sender, channel, helper_thread};
use event_loop::EventLoop;
pub(crate) use peer_down::{Exit, PeerDown};

/// An event for the transport, delivered on the connection manager's thread.
pub(crate) enum MembershipEvent {
    /// The one connection with this PE, whichever of the two asked for it.
    Connected(usize, Stream),
    /// Comes once for each PE, after any `Connected` for it. A cause comes before its victims.
    Departed(PeerDown),
}

enum Command {
    Connect(usize),
    Watch(usize),
    Report(PeerDown),
    /// Stops the thread, after sending this PE's `PeerDown` unless this is `None`.
    Leave(Option<Departure>),
}

pub(crate) struct ConnectionManager {
    commands: Sender<Command>,
    notifier: Arc<Notifier>,
    thread: Mutex<Option<JoinHandle<()>>>,
    peer_timeout: Duration,
}

impl ConnectionManager {
    /// Listens on `address`, and returns once every PE's link is up. Collective.
    pub(crate) fn start(
        exchange: &HostExchange<'_>,
        address: IpAddr,
        on_event: impl FnMut(MembershipEvent) + Send + 'static,
    ) -> Result<Self> {
        let (config, my_pe) = (exchange.config, exchange.job.my_pe());
        let key = JobKey::new(config.job_key.as_deref(), &exchange.salt);
        let acceptor = Acceptor::open((address, 0).into(), key.clone())
            .and_then(|acceptor| Ok((acceptor.address()?, acceptor)))
            .cannot(format_args!("listen on {address}"));
        let mine = acceptor.as_ref().map_err(Error::clone);
        let mine = mine.map(|(address, _)| wire::encode(&[], &[address.to_string().as_bytes()]));
        let addresses: Vec<SocketAddr> =
            exchange.gather(mine, |fields| fields.text()?.parse().ok())?;
        let next = (my_pe + 1) % addresses.len();
        let next_address = addresses[next];

        let notifier = Arc::new(Notifier::new().cannot("make an event descriptor")?);
        let ((commands, queue), (linked, first_link)) = (channel(), channel());
        let (acceptor, on_event) = (acceptor?.1, Box::new(on_event));
        let event_loop = EventLoop::new(exchange, addresses, key, acceptor, on_event, linked);
        let woken_by = notifier.clone();
        let thread =
            helper_thread::spawn("lamellar-net", move || event_loop.run(&woken_by, &queue));
        let thread = Mutex::new(Some(thread.cannot("start the thread that makes connections")?));
        let manager = Self { commands, notifier, thread, peer_timeout: config.peer_timeout };

        // Time out before the other PEs' gather does, so that they receive the cause.
        let first_link = first_link.recv_timeout(config.start_timeout / 2);
        let first_link = first_link.unwrap_or_else(|_| Err("it does not answer".into()));
        exchange.agree(first_link.map_err(|cause| {
            Error::config(format!(
                "cannot connect to PE {next} at {next_address}: {cause} \
                 (see to LAMELLAR_INTERFACE, LAMELLAR_JOB_KEY and any firewall)"
            ))
        }))?;
        Ok(manager)
    }

    /// Asks for a connection with `pe`. A `Connected` or `Departed` event follows.
    pub(crate) fn connect(&self, pe: usize) {
        self.command(Command::Connect(pe));
    }

    /// Watches the host of `pe`, with which the transport exchanges data on its own connections.
    pub(crate) fn watch(&self, pe: usize) {
        self.command(Command::Watch(pe));
    }

    /// Reports a departure that the transport has observed. If it is new, a `Departed` follows.
    pub(crate) fn report(&self, down: PeerDown) {
        self.command(Command::Report(down));
    }

    /// How long a PE that leaves in this way waits for its last bytes to be delivered.
    pub(crate) fn linger_limit(&self, how: &Departure) -> Duration {
        linger_limit(how, self.peer_timeout)
    }

    /// Tells the job that this PE has left. Whatever it sent must have been delivered.
    pub(crate) fn leave(&self, how: &Departure) {
        self.stop(Some(how.clone()));
    }

    fn stop(&self, how: Option<Departure>) {
        self.command(Command::Leave(how));
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }

    fn command(&self, command: Command) {
        // A send fails only once the thread has ended, when there is nothing left to do.
        let _ = self.commands.send(command);
        self.notifier.notify();
    }
}

fn linger_limit(how: &Departure, peer_timeout: Duration) -> Duration {
    match how {
        Departure::Goodbye => peer_timeout,
        _ => peer_timeout.min(Duration::from_millis(500)),
    }
}

impl Drop for ConnectionManager {
    fn drop(&mut self) {
        self.stop(None);
    }
}
