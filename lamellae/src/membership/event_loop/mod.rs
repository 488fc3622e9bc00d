//! The connection manager's thread: its state, its loop, and the links that it keeps up.

mod calls;
mod departures;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::link::Link;
use super::{Command, MembershipEvent};
use crate::membership::PeerDown;
use crate::net::{Acceptor, Connector, JobKey, Notifier, socket};
use crate::sys::{Receiver, Sender};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Link,
    /// A connection for the transport.
    Data,
    /// Only to see whether the PE is there.
    Probe,
    /// A link outside the ring, to a host that no other link leads to.
    Watch,
}

/// What is known of a PE.
#[derive(Clone, Copy, PartialEq)]
enum PeerState {
    Alive,
    /// It has refused a call, and the ring goes round it while its notice may still come.
    Refusing,
    /// It ended a link with no notice, which a PE that leaves in order never does.
    Vanished,
    Departed,
}

/// A call that is made again until it succeeds or shows that the PE has gone.
struct Reconnect {
    pe: usize,
    purpose: Purpose,
    since: Instant,
    /// When the PE first hung up, which may be long after `since` if either end was stopped.
    first_hang_up: Option<Instant>,
    /// The call in progress, or when to make the next.
    connector: Result<Connector, Instant>,
}

pub(super) struct EventLoop {
    my_pe: usize,
    addresses: Vec<SocketAddr>,
    key: JobKey,
    acceptor: Acceptor,
    peer_timeout: Duration,
    on_event: Box<dyn FnMut(MembershipEvent) + Send>,
    /// Hears whether the first link could be made.
    first_link: Option<Sender<Result<(), String>>>,
    reconnects: Vec<Reconnect>,
    links: Vec<Link>,
    is_connected: Vec<bool>,
    states: Vec<PeerState>,
    /// By host, other than this one: the PEs with which data has been exchanged.
    partners: HashMap<IpAddr, Vec<usize>>,
    /// When every PE was last probed.
    last_probe_all: Option<Instant>,
    /// When a link or a call last timed out, or a PE was last given up that may be running.
    last_silence: Option<Instant>,
    /// In the order in which they were heard.
    peer_downs: Vec<PeerDown>,
    /// How many of those the transport has been told.
    num_reported: usize,
    /// The ring's next living PE is no nearer than this many places.
    distance: usize,
}

impl EventLoop {
    pub(super) fn new(
        my_pe: usize,
        addresses: Vec<SocketAddr>,
        key: JobKey,
        acceptor: Acceptor,
        peer_timeout: Duration,
        on_event: Box<dyn FnMut(MembershipEvent) + Send>,
        first_link: Sender<Result<(), String>>,
    ) -> Self {
        Self {
            is_connected: vec![false; addresses.len()],
            states: vec![PeerState::Alive; addresses.len()],
            my_pe,
            addresses,
            key,
            acceptor,
            peer_timeout,
            on_event,
            first_link: Some(first_link),
            reconnects: Vec::new(),
            links: Vec::new(),
            partners: HashMap::new(),
            last_probe_all: None,
            last_silence: None,
            peer_downs: Vec::new(),
            num_reported: 0,
            distance: 1,
        }
    }

    pub(super) fn run(mut self, notifier: &Notifier, commands: &Receiver<Command>) {
        loop {
            for command in commands.try_iter() {
                match command {
                    Command::Connect(pe) if self.is_connected[pe] => {}
                    Command::Connect(pe) => self.dial(pe, Purpose::Data),
                    Command::Watch(pe) => self.add_partner(pe),
                    Command::Report(peer_down) => {
                        // A link may have timed out while this process was stopped.
                        self.read_links();
                        self.record_observed(peer_down);
                    }
                    Command::Leave(None) => return,
                    Command::Leave(Some(how)) => return self.leave(how),
                }
            }
            self.repair_ring();
            self.repair_watches();
            self.report_departures();
            self.links.iter_mut().for_each(Link::flush);

            let ready = self.sleep(notifier);
            self.advance_reconnects(&ready);
            self.read_links();
            self.acceptor.advance().into_iter().for_each(|authed| self.accept(authed));
            self.acceptor
                .take_shortage(self.peer_timeout)
                .into_iter()
                .for_each(|error| self.fail_for_lack_of_resources(&error));
        }
    }

    /// Returns first, for each call in progress, whether it has something to read.
    fn sleep(&self, notifier: &Notifier) -> Vec<bool> {
        let connectors =
            self.reconnects.iter().filter_map(|reconnect| reconnect.connector.as_ref().ok());
        let readers =
            connectors.map(|connector| connector.stream.as_fd()).chain(self.acceptor.descriptors());
        let watched = readers
            .map(|reader| (reader, PollFlags::IN))
            .chain(self.links.iter().map(Link::interest));
        let retries = self
            .reconnects
            .iter()
            .filter_map(|reconnect| reconnect.connector.as_ref().err().copied());
        let deadline = retries.chain(self.acceptor.deadline()).min();
        notifier
            .sleep(watched, deadline.map(|time| time.saturating_duration_since(Instant::now())))
            .collect()
    }

    fn repair_ring(&mut self) {
        let next = |distance| (self.my_pe + distance) % self.addresses.len();
        while matches!(self.states[next(self.distance)], PeerState::Refusing | PeerState::Departed)
        {
            self.distance += 1;
        }
        let next = next(self.distance);
        if next == self.my_pe || self.links.iter().any(|link| link.is_in_ring && link.is_outgoing) {
            self.first_link.take().map(|starter| starter.send(Ok(())));
        } else {
            self.dial(next, Purpose::Link);
        }
    }

    fn add_partner(&mut self, pe: usize) {
        let host = self.addresses[pe].ip();
        if host != self.addresses[self.my_pe].ip() {
            self.partners.entry(host).or_default().push(pe);
        }
    }

    fn repair_watches(&mut self) {
        let connectors =
            self.reconnects.iter().filter(|reconnect| reconnect.purpose == Purpose::Watch);
        let watched =
            connectors.map(|reconnect| reconnect.pe).chain(self.links.iter().map(|link| link.pe));
        let watched: HashSet<_> = watched.map(|pe| self.addresses[pe].ip()).collect();
        let unwatched = self.partners.iter().filter(|(host, _)| !watched.contains(host));
        let is_alive = |&pe: &usize| self.states[pe] == PeerState::Alive;
        let chosen = unwatched.filter_map(|(_, pes)| pes.iter().copied().find(is_alive));
        Vec::from_iter(chosen).into_iter().for_each(|pe| self.dial(pe, Purpose::Watch));
    }

    fn read_links(&mut self) {
        let (num_pes, mut peer_downs, mut ended) = (self.addresses.len(), Vec::new(), Vec::new());
        self.links.retain_mut(|link| {
            link.read(num_pes, &mut peer_downs)
                .map_err(|error| ended.push((link.pe, link.is_in_ring, link.is_outgoing, error)))
                .is_ok()
        });
        if ended.iter().any(|(.., error)| !socket::is_hang_up(error)) {
            self.last_silence = Some(Instant::now());
        }
        peer_downs.into_iter().for_each(|peer_down| self.record(peer_down));
        for (pe, was_in_ring, was_outgoing, error) in ended {
            // A caller may leave before it knows that its link was accepted.
            if was_in_ring && was_outgoing && self.states[pe] == PeerState::Alive {
                self.states[pe] = PeerState::Vanished;
            }
            self.dial(pe, Purpose::Probe);
            if was_in_ring && !socket::is_hang_up(&error) {
                self.probe_every_host();
            }
        }
    }

    /// Whatever silenced one host may have silenced many, and they should not time out in turn.
    fn probe_every_host(&mut self) {
        let mut hosts = HashSet::from([self.addresses[self.my_pe].ip()]);
        for pe in 0..self.addresses.len() {
            if self.states[pe] != PeerState::Departed && hosts.insert(self.addresses[pe].ip()) {
                self.dial(pe, Purpose::Probe);
            }
        }
    }
}
