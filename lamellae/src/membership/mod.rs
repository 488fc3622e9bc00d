//! The connection manager and failure detector of `tcp`, `ofi` and `mpi`. It runs on its own thread.
//!
//! Two PEs may never have connected, and libfabric reports no deaths. So each PE keeps a *link* to
//! the next living PE in a ring, and forwards each new [`PeerDown`] on its links. When a link breaks,
//! the PE dials the other end again, and gives it up if that keeps failing. A PE that has departed
//! is never let back in.
//!
//! TCP keepalive detects a lost host only on an idle connection: one with data may stall because a
//! PE is busy. So a PE also keeps an idle link, a *watch*, to each host that it exchanges data with,
//! and from the start to each of its [witnesses](are_witnesses).
//!
//! # What proves a death
//!
//! Only a watch that ends in order, with no message. A firewall can reset or refuse a connection for
//! a living PE, so those prove nothing. Nothing is written to a watch until one end leaves or gives
//! up the other, which has three consequences:
//!
//! - A process that dies has no unread bytes there, so its kernel sends a FIN and not a reset.
//! - No write takes a reset's error, after which a read would report an orderly end.
//! - A PE that has given up the other end has said so first, so its later exit does not count.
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
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::bootstrap::HostExchange;
use crate::contract::{Context, Departure, Error, Result};
use crate::control::wire;
use crate::net::{Acceptor, JobKey, Notifier, Stream};
use crate::sys::{Receiver, Sender, channel, helper_thread};
use event_loop::EventLoop;
pub(crate) use peer_down::{Exit, PeerDown};

/// Bounds the descriptors and keepalive probes that a PE spends on its witnesses.
const MAX_WITNESSES: usize = 64;

/// An event for the transport, delivered on the connection manager's thread.
pub(crate) enum MembershipEvent {
    /// The one connection with this PE, whichever of the two asked for it.
    Connected(usize, Stream),
    /// Comes once for each PE, after any `Connected` for it. A cause comes before its victims.
    Departed(PeerDown),
}

/// How many times a [`StallWatch`] ticks within the peer timeout, unless that is very short.
pub(crate) const TICKS_PER_TIMEOUT: u32 = 10;

/// For a transport whose messages may be lost while these connections live. The connection manager's
/// thread calls it.
pub(crate) trait StallWatch: Send + Sync {
    /// Gives the PEs to probe.
    fn tick(&self) -> Vec<usize>;

    /// `pe` has answered a probe, which a stopped process does not.
    fn note_answer(&self, pe: usize);
}

enum Command {
    Connect(usize),
    Watch(usize),
    Report(PeerDown),
    ReportBreak(usize),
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
    /// Listens on `address`, and returns once every PE's links are up. Collective.
    pub(crate) fn start(
        exchange: &HostExchange<'_>,
        address: IpAddr,
        on_event: Box<dyn FnMut(MembershipEvent) + Send>,
        stall_watch: Option<Arc<dyn StallWatch>>,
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
        let num_pes = addresses.len();
        let witnesses =
            Vec::from_iter((my_pe + 1..num_pes).filter(|&pe| are_witnesses(my_pe, pe, num_pes)));
        let next = Some((my_pe + 1) % num_pes).filter(|&next| next != my_pe);
        let awaited = next.into_iter().chain(witnesses.iter().copied()).collect();

        let notifier = Arc::new(Notifier::new().cannot("make an event descriptor")?);
        let ((commands, queue), (linked, outcomes)) = (channel(), channel());
        let acceptor = acceptor?.1;
        let event_loop =
            EventLoop::new(exchange, addresses.clone(), key, acceptor, on_event, linked, witnesses)
                .with_stall_watch(stall_watch);
        let woken_by = notifier.clone();
        let thread =
            helper_thread::spawn("lamellar-net", move || event_loop.run(&woken_by, &queue));
        let thread = Mutex::new(Some(thread.cannot("start the thread that makes connections")?));
        let manager = Self { commands, notifier, thread, peer_timeout: config.peer_timeout };

        // Time out before the other PEs' gather does, so that they receive the cause.
        let linked = await_links(awaited, &outcomes, config.start_timeout / 2);
        exchange.agree(linked.map_err(|(pe, cause)| {
            let address = addresses[pe];
            Error::config(format!(
                "cannot connect to PE {pe} at {address}: {cause} \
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

    /// Reports that the transport's connection with `pe` has broken. A `Departed` follows.
    pub(crate) fn report_break(&self, pe: usize) {
        self.command(Command::ReportBreak(pe));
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

/// Whether PEs `a` and `b` keep a watch on each other, so that either sees the other die.
///
/// In a small job all do. In a large one a PE's witnesses are spread evenly round the ring, so that
/// they do not die with its host, and a few survivors in a row have seen every death.
fn are_witnesses(a: usize, b: usize, num_pes: usize) -> bool {
    let distance = a.abs_diff(b).min(num_pes - a.abs_diff(b));
    distance > 0 && (distance - 1).is_multiple_of((num_pes - 1).div_ceil(MAX_WITNESSES))
}

/// Waits for a link to each of `awaited`, or returns a PE that cannot be reached, and why.
fn await_links(
    mut awaited: Vec<usize>,
    outcomes: &Receiver<(usize, Result<(), String>)>,
    limit: Duration,
) -> Result<(), (usize, String)> {
    let start = Instant::now();
    while let Some(&first) = awaited.first() {
        let outcome = outcomes.recv_timeout(limit.saturating_sub(start.elapsed()));
        let (pe, outcome) = outcome.map_err(|_| (first, "it does not answer".into()))?;
        outcome.map_err(|cause| (pe, cause))?;
        if let Some(index) = awaited.iter().position(|&other| other == pe) {
            awaited.remove(index);
        }
    }
    Ok(())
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

#[test]
fn witnesses_are_few_and_a_few_pes_in_a_row_witness_all_others() {
    for num_pes in (1..200_usize).chain([1000, 4096, 4097]) {
        let in_a_row = if num_pes <= MAX_WITNESSES + 1 { 1 } else { num_pes.div_ceil(32) + 1 };
        let num_witnesses = (0..num_pes).filter(|&pe| are_witnesses(0, pe, num_pes)).count();
        assert!(num_witnesses <= MAX_WITNESSES, "{num_witnesses} of {num_pes}");
        for pe in in_a_row..num_pes {
            let is_seen = (0..in_a_row).any(|witness| are_witnesses(witness, pe, num_pes));
            assert!(is_seen, "PE {pe} of {num_pes}");
        }
    }
}
