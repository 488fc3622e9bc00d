//! The switchboard's thread: its state, its loop, and the links that it keeps up.

mod calls;
mod departures;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::link::Link;
use super::{Command, News};
use crate::channel::{Receiver, Sender};
use crate::net::call::Call;
use crate::net::door::Door;
use crate::net::handshake::JobKey;
use crate::net::{Bell, Notice, socket};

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
enum Standing {
    Living,
    /// It has refused a call, and the ring goes round it while its notice may still come.
    Refusing,
    /// It ended a link with no notice, which a PE that leaves in order never does.
    Vanished,
    Departed,
}

/// A call that is made again until it succeeds or shows that the PE has gone.
struct Errand {
    pe: usize,
    purpose: Purpose,
    since: Instant,
    /// When the PE first hung up, which may be long after `since` if either end was stopped.
    turned_away: Option<Instant>,
    /// The call in progress, or when to make the next.
    call: Result<Call, Instant>,
}

pub(super) struct Operator {
    my_pe: usize,
    addresses: Vec<SocketAddr>,
    key: JobKey,
    door: Door,
    peer_timeout: Duration,
    tell: Box<dyn FnMut(News) + Send>,
    /// Hears whether the first link could be made.
    first_link: Option<Sender<Result<(), String>>>,
    errands: Vec<Errand>,
    links: Vec<Link>,
    is_connected: Vec<bool>,
    standing: Vec<Standing>,
    /// By host, other than this one: the PEs with which data has been exchanged.
    partners: HashMap<IpAddr, Vec<usize>>,
    /// When every PE was last probed.
    roll_call: Option<Instant>,
    /// When a link or a call last timed out, or a PE was last given up that may be running.
    last_silence: Option<Instant>,
    /// In the order in which they were heard.
    notices: Vec<Notice>,
    /// How many of those the transport has been told.
    told: usize,
    /// The ring's next living PE is no nearer than this many places.
    distance: usize,
}

impl Operator {
    pub(super) fn new(
        my_pe: usize,
        addresses: Vec<SocketAddr>,
        key: JobKey,
        door: Door,
        peer_timeout: Duration,
        tell: Box<dyn FnMut(News) + Send>,
        first_link: Sender<Result<(), String>>,
    ) -> Self {
        Self {
            is_connected: vec![false; addresses.len()],
            standing: vec![Standing::Living; addresses.len()],
            my_pe,
            addresses,
            key,
            door,
            peer_timeout,
            tell,
            first_link: Some(first_link),
            errands: Vec::new(),
            links: Vec::new(),
            partners: HashMap::new(),
            roll_call: None,
            last_silence: None,
            notices: Vec::new(),
            told: 0,
            distance: 1,
        }
    }

    pub(super) fn run(mut self, bell: &Bell, commands: &Receiver<Command>) {
        loop {
            for command in commands.try_iter() {
                match command {
                    Command::Connect(pe) if self.is_connected[pe] => {}
                    Command::Connect(pe) => self.call(pe, Purpose::Data),
                    Command::Watch(pe) => self.add_partner(pe),
                    Command::Report(notice) => {
                        // A link may have timed out while this process was stopped.
                        self.read_links();
                        self.witness(notice);
                    }
                    Command::Leave(None) => return,
                    Command::Leave(Some(how)) => return self.leave(how),
                }
            }
            self.mend_ring();
            self.mend_watches();
            self.tell_departures();
            self.links.iter_mut().for_each(Link::flush);

            let ready = self.sleep(bell);
            self.advance_errands(&ready);
            self.read_links();
            self.door.attend().into_iter().for_each(|visitor| self.receive(visitor));
            self.door
                .take_shortage(self.peer_timeout)
                .into_iter()
                .for_each(|error| self.run_out(&error));
        }
    }

    /// Returns first, for each call in progress, whether it has something to read.
    fn sleep(&self, bell: &Bell) -> Vec<bool> {
        let calls = self.errands.iter().filter_map(|errand| errand.call.as_ref().ok());
        let readers = calls.map(|call| call.stream.as_fd()).chain(self.door.descriptors());
        let watched = readers
            .map(|reader| (reader, PollFlags::IN))
            .chain(self.links.iter().map(Link::interest));
        let redials = self.errands.iter().filter_map(|errand| errand.call.as_ref().err().copied());
        let deadline = redials.chain(self.door.deadline()).min();
        bell.sleep(watched, deadline.map(|time| time.saturating_duration_since(Instant::now())))
            .collect()
    }

    fn mend_ring(&mut self) {
        let next = |distance| (self.my_pe + distance) % self.addresses.len();
        while matches!(self.standing[next(self.distance)], Standing::Refusing | Standing::Departed)
        {
            self.distance += 1;
        }
        let next = next(self.distance);
        if next == self.my_pe || self.links.iter().any(|link| link.is_in_ring && link.is_outgoing) {
            self.first_link.take().map(|starter| starter.send(Ok(())));
        } else {
            self.call(next, Purpose::Link);
        }
    }

    fn add_partner(&mut self, pe: usize) {
        let host = self.addresses[pe].ip();
        if host != self.addresses[self.my_pe].ip() {
            self.partners.entry(host).or_default().push(pe);
        }
    }

    fn mend_watches(&mut self) {
        let calls = self.errands.iter().filter(|errand| errand.purpose == Purpose::Watch);
        let watched = calls.map(|errand| errand.pe).chain(self.links.iter().map(|link| link.pe));
        let watched: HashSet<_> = watched.map(|pe| self.addresses[pe].ip()).collect();
        let unwatched = self.partners.iter().filter(|(host, _)| !watched.contains(host));
        let is_living = |&pe: &usize| self.standing[pe] == Standing::Living;
        let chosen = unwatched.filter_map(|(_, pes)| pes.iter().copied().find(is_living));
        Vec::from_iter(chosen).into_iter().for_each(|pe| self.call(pe, Purpose::Watch));
    }

    fn read_links(&mut self) {
        let (num_pes, mut notices, mut ended) = (self.addresses.len(), Vec::new(), Vec::new());
        self.links.retain_mut(|link| {
            link.read(num_pes, &mut notices)
                .map_err(|error| ended.push((link.pe, link.is_in_ring, link.is_outgoing, error)))
                .is_ok()
        });
        if ended.iter().any(|(.., error)| !socket::is_hang_up(error)) {
            self.last_silence = Some(Instant::now());
        }
        notices.into_iter().for_each(|notice| self.note(notice));
        for (pe, was_in_ring, was_outgoing, error) in ended {
            // A caller may leave before it knows that its link was accepted.
            if was_in_ring && was_outgoing && self.standing[pe] == Standing::Living {
                self.standing[pe] = Standing::Vanished;
            }
            self.call(pe, Purpose::Probe);
            if was_in_ring && !socket::is_hang_up(&error) {
                self.probe_every_host();
            }
        }
    }

    /// Whatever silenced one host may have silenced many, and they should not time out in turn.
    fn probe_every_host(&mut self) {
        let mut hosts = HashSet::from([self.addresses[self.my_pe].ip()]);
        for pe in 0..self.addresses.len() {
            if self.standing[pe] != Standing::Departed && hosts.insert(self.addresses[pe].ip()) {
                self.call(pe, Purpose::Probe);
            }
        }
    }
}
