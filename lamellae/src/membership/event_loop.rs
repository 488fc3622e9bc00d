//! The connection manager's thread, which dials peers, keeps links up and detects failures.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::link::Link;
use super::{
    Command, Exit, MembershipEvent, PeerDown, StallWatch, TICKS_PER_TIMEOUT, are_witnesses,
    linger_limit,
};
use crate::bootstrap::HostExchange;
use crate::contract::Departure;
use crate::net::poller::{readable, until};
use crate::net::{Acceptor, AuthedConn, Connector, JobKey, Notifier, Stream, socket};
use crate::sys::{IdSet, Receiver, Sender};

const SHORTEST_TICK: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// How long a refused attempt waits for a `PeerDown` from the PE's witnesses.
const PEER_DOWN_DELAY: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Link,
    /// A connection for the transport.
    Data,
    /// A connection that only tests whether the PE is alive.
    Probe,
    /// A link outside the ring, to a witness or to a host that no other link leads to.
    Watch,
    /// A probe after the transport's connection has broken. A PE that answers it is given up.
    LastProbe,
}

#[derive(Clone, Copy, PartialEq)]
enum PeerState {
    Alive,
    /// It refused a connection. The ring skips it, while its `PeerDown` may still arrive.
    Refusing,
    Departed,
}

/// A connection attempt that is repeated until it succeeds or shows that the PE has gone.
struct Reconnect {
    pe: usize,
    purpose: Purpose,
    since: Instant,
    /// When the PE first hung up, which may be long after `since` if either end was stopped.
    first_hang_up: Option<Instant>,
    /// The attempt in progress, or the time of the next one.
    connector: Result<Connector, Instant>,
}

pub(super) struct EventLoop {
    my_pe: usize,
    addresses: Vec<SocketAddr>,
    key: JobKey,
    acceptor: Acceptor,
    peer_timeout: Duration,
    on_event: Box<dyn FnMut(MembershipEvent) + Send>,
    /// Receives the outcome of each attempt at a link, for as long as the start waits for them.
    outcomes: Sender<(usize, Result<(), String>)>,
    /// The witnesses that this PE dials. The others dial this PE.
    witnesses: Vec<usize>,
    reconnects: Vec<Reconnect>,
    links: Vec<Link>,
    is_connected: Vec<bool>,
    states: Vec<PeerState>,
    /// For each other host, the PEs with which data has been exchanged.
    partners: HashMap<IpAddr, Vec<usize>>,
    /// When every PE was last probed.
    last_probe_all: Option<Instant>,
    /// Every known departure, in order of arrival.
    peer_downs: Vec<PeerDown>,
    /// How many of `peer_downs` the transport has been given.
    num_reported: usize,
    /// With the time of its last tick.
    stall_watch: Option<(Arc<dyn StallWatch>, Instant)>,
}

impl EventLoop {
    pub(super) fn new(
        exchange: &HostExchange<'_>,
        addresses: Vec<SocketAddr>,
        key: JobKey,
        acceptor: Acceptor,
        on_event: Box<dyn FnMut(MembershipEvent) + Send>,
        outcomes: Sender<(usize, Result<(), String>)>,
        witnesses: Vec<usize>,
    ) -> Self {
        Self {
            is_connected: vec![false; addresses.len()],
            states: vec![PeerState::Alive; addresses.len()],
            my_pe: exchange.job.my_pe(),
            addresses,
            key,
            acceptor,
            peer_timeout: exchange.config.peer_timeout,
            on_event,
            outcomes,
            witnesses,
            reconnects: Vec::new(),
            links: Vec::new(),
            partners: HashMap::new(),
            last_probe_all: None,
            peer_downs: Vec::new(),
            num_reported: 0,
            stall_watch: None,
        }
    }

    pub(super) fn with_stall_watch(self, stall_watch: Option<Arc<dyn StallWatch>>) -> Self {
        Self { stall_watch: stall_watch.map(|it| (it, Instant::now())), ..self }
    }

    fn next_tick(&self) -> Option<Instant> {
        self.stall_watch
            .as_ref()?
            .1
            .checked_add(SHORTEST_TICK.max(self.peer_timeout / TICKS_PER_TIMEOUT))
    }

    fn probe_stalls(&mut self) {
        let is_due = self.next_tick().is_some_and(|due| due <= Instant::now());
        let Some((stall_watch, last_tick)) = self.stall_watch.as_mut().filter(|_| is_due) else {
            return;
        };
        *last_tick = Instant::now();
        for pe in stall_watch.tick() {
            self.dial(pe, Purpose::Probe);
        }
    }

    pub(super) fn run(mut self, notifier: &Notifier, commands: &Receiver<Command>) {
        loop {
            for command in commands.try_iter() {
                match command {
                    Command::Connect(pe) if self.is_connected[pe] => {}
                    Command::Connect(pe) => self.dial(pe, Purpose::Data),
                    Command::Watch(pe) => self.add_partner(pe),
                    Command::ReportBreak(pe) => self.dial(pe, Purpose::LastProbe),
                    Command::Report(down) => {
                        // A watch may tell more.
                        self.read_links();
                        self.record(down);
                    }
                    Command::Leave(None) => return,
                    Command::Leave(Some(how)) => return self.leave(how),
                }
            }
            self.probe_stalls();
            self.repair_ring();
            self.repair_watches();
            self.report_departures();
            for link in &mut self.links {
                link.framed.flush();
            }

            let ready = self.sleep(notifier);
            let diagnosed = self.advance_reconnects(&ready);
            // The links come first, since a watch may show that a diagnosed PE has exited.
            self.read_links();
            for (down, error) in diagnosed {
                self.give_up(down, &error);
            }
            for authed in self.acceptor.advance() {
                self.accept(authed);
            }
            if let Some(error) = self.acceptor.take_shortage(self.peer_timeout) {
                self.fail_on_shortage(&error);
            }
        }
    }

    /// The result starts with the readiness of each attempt in progress, in order.
    fn sleep(&self, notifier: &Notifier) -> Vec<bool> {
        let mut watched = Vec::new();
        let mut deadline = self.acceptor.deadline().into_iter().chain(self.next_tick()).min();
        for attempt in &self.reconnects {
            match &attempt.connector {
                Ok(connector) => watched.push(readable(&connector.stream)),
                Err(retry) => deadline = Some(deadline.map_or(*retry, |other| other.min(*retry))),
            }
        }
        watched.extend(self.acceptor.descriptors());
        for link in &self.links {
            watched.extend(link.descriptors());
        }
        notifier.sleep(watched, deadline.and_then(until))
    }

    fn repair_ring(&mut self) {
        let mut ring = (self.my_pe + 1..self.addresses.len()).chain(0..self.my_pe);
        let Some(next) = ring.find(|&pe| self.states[pe] == PeerState::Alive) else { return };
        if !self.links.iter().any(|link| link.pe == next && link.is_in_ring && link.is_outgoing) {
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
        let (mut watched_pes, mut unwatched) = (IdSet::default(), Vec::new());
        for link in &self.links {
            if !link.is_in_ring {
                watched_pes.insert(link.pe);
            }
        }
        for &pe in &self.witnesses {
            if !watched_pes.contains(&pe) {
                unwatched.push(pe);
            }
        }
        for pe in unwatched {
            self.dial(pe, Purpose::Watch);
        }

        let (mut watched_hosts, mut chosen) = (HashSet::new(), Vec::new());
        for attempt in &self.reconnects {
            if attempt.purpose == Purpose::Watch {
                watched_hosts.insert(self.addresses[attempt.pe].ip());
            }
        }
        for link in &self.links {
            watched_hosts.insert(self.addresses[link.pe].ip());
        }
        for (host, pes) in &self.partners {
            if !watched_hosts.contains(host)
                && let Some(&pe) = pes.iter().find(|&&pe| self.states[pe] == PeerState::Alive)
            {
                chosen.push(pe);
            }
        }
        for pe in chosen {
            self.dial(pe, Purpose::Watch);
        }
    }

    fn read_links(&mut self) {
        let (num_pes, mut peer_downs) = (self.addresses.len(), Vec::new());
        let (mut dead, mut broken) = (Vec::new(), Vec::new());
        self.links.retain_mut(|link| {
            let num_before = peer_downs.len();
            let Err(error) = link.read(num_pes, &mut peer_downs) else { return true };
            let is_wordless = peer_downs.len() == num_before;
            if !link.is_in_ring && is_wordless && error.kind() == io::ErrorKind::UnexpectedEof {
                dead.push(link.pe);
            } else {
                // This PE lives on, so the other end must not see an orderly end.
                let _ = socket::reset_on_close(&link.framed.socket, true);
                broken.push((link.pe, link.is_in_ring, error));
            }
            false
        });
        // The news comes first, since it may be the cause of a death. A death beats a mere loss.
        peer_downs.retain(|down| matches!(down.exit, Exit::Left(_)) || !dead.contains(&down.pe));
        peer_downs.extend(dead.into_iter().map(|pe| PeerDown { pe, exit: Exit::Died }));
        for down in peer_downs {
            self.record(down);
        }
        for (pe, was_in_ring, error) in broken {
            self.dial(pe, Purpose::Probe);
            if was_in_ring && !socket::is_hang_up(&error) {
                self.probe_every_host();
            }
        }
    }

    /// One network failure may cut off many hosts. Probe all now, so that the timeouts overlap.
    fn probe_every_host(&mut self) {
        let mut hosts = HashSet::from([self.addresses[self.my_pe].ip()]);
        for pe in 0..self.addresses.len() {
            if self.states[pe] != PeerState::Departed && hosts.insert(self.addresses[pe].ip()) {
                self.dial(pe, Purpose::Probe);
            }
        }
    }

    fn dial(&mut self, pe: usize, purpose: Purpose) {
        let is_new =
            !self.reconnects.iter().any(|attempt| (attempt.pe, attempt.purpose) == (pe, purpose));
        if is_new && self.states[pe] != PeerState::Departed {
            let since = Instant::now();
            let (first_hang_up, connector) = (None, Err(since));
            self.reconnects.push(Reconnect { pe, purpose, since, first_hang_up, connector });
        }
    }

    /// The TCP timeout. A link's timeout and that of the probe after it add up to `peer_timeout`.
    fn silence(&self, purpose: Purpose) -> Duration {
        if purpose == Purpose::Data { self.peer_timeout } else { self.peer_timeout / 2 }
    }

    /// Returns the PEs to give up, each with the error of its last attempt.
    fn advance_reconnects(&mut self, ready: &[bool]) -> Vec<(PeerDown, io::Error)> {
        let (mut ready, mut diagnosed) = (ready.iter(), Vec::new());
        for mut attempt in std::mem::take(&mut self.reconnects) {
            let Reconnect { pe, purpose, .. } = attempt;
            let accepted = match &mut attempt.connector {
                Ok(connector) if ready.next() == Some(&true) => connector.advance(&self.key),
                Err(retry_at) if *retry_at <= Instant::now() => {
                    let connector = self.start_attempt(pe, purpose);
                    connector.map(|connector| attempt.connector = Ok(connector)).map(|()| false)
                }
                _ => Ok(false),
            };
            match (accepted, attempt.connector) {
                (Ok(true), _) if purpose == Purpose::LastProbe => {
                    let exit = Exit::GivenUp("is lost: a connection with it was broken".into());
                    diagnosed.push((PeerDown { pe, exit }, io::ErrorKind::ConnectionReset.into()));
                }
                (Ok(true), Ok(connector)) => self.open(pe, purpose, true, connector.stream),
                (Ok(_), connector) => self.reconnects.push(Reconnect { connector, ..attempt }),
                (Err(_), _) if self.states[pe] == PeerState::Departed => {}
                (Err(error), _) => {
                    let (now, mut since) = (Instant::now(), attempt.since);
                    if socket::is_hang_up(&error) {
                        since = *attempt.first_hang_up.get_or_insert(now);
                    }
                    let elapsed = attempt.first_hang_up.map_or(Duration::ZERO, |first| now - first);
                    let retry_at = now + RETRY_DELAY.max(elapsed / 8);
                    match self.diagnose(pe, purpose, since, &error) {
                        Some(exit) => diagnosed.push((PeerDown { pe, exit }, error)),
                        None => {
                            self.reconnects.push(Reconnect { connector: Err(retry_at), ..attempt })
                        }
                    }
                }
            }
        }
        diagnosed
    }

    fn start_attempt(&self, pe: usize, purpose: Purpose) -> io::Result<Connector> {
        let claim = [purpose as u64, self.my_pe as u64, pe as u64];
        let connector = Connector::start(self.addresses[pe], claim, self.silence(purpose))?;
        // The other end may have accepted a watch that this PE abandons, and must not see a death.
        socket::reset_on_close(&connector.stream, purpose == Purpose::Watch)?;
        Ok(connector)
    }

    /// Decides from a failed attempt how `pe` has gone, or returns `None` to try again.
    fn diagnose(
        &mut self,
        pe: usize,
        purpose: Purpose,
        since: Instant,
        error: &io::Error,
    ) -> Option<Exit> {
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        if is_refused {
            self.states[pe] = PeerState::Refusing;
            self.fail_start(pe, error);
        }
        // A witness learns of an exit from its watch, so to it a refusal is a network failure.
        if !is_refused || are_witnesses(self.my_pe, pe, self.addresses.len()) {
            return (since.elapsed() >= self.silence(purpose)).then_some(Exit::CutOff);
        }
        // PEs leave together, so those that would have forwarded its goodbye may be gone too. No
        // `shrink` follows a goodbye, so this guess cannot let two sides go on.
        let goodbye = Exit::Left(Departure::Goodbye);
        let is_job_ending = self.peer_downs.iter().any(|down| down.exit == goodbye);
        let refused = Exit::GivenUp("is lost: it has exited, or a firewall refuses for it".into());
        let exit = if is_job_ending { goodbye } else { refused };
        (since.elapsed() >= PEER_DOWN_DELAY).then_some(exit)
    }

    fn fail_start(&self, pe: usize, error: &io::Error) {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it turns this PE away".into(),
            _ => error.to_string(),
        };
        let _ = self.outcomes.send((pe, Err(cause)));
    }

    fn accept(&mut self, authed: AuthedConn) {
        let [purpose, pe, callee] = authed.claim.map(|word| word as usize);
        let purposes =
            [Purpose::Link, Purpose::Data, Purpose::Probe, Purpose::Watch, Purpose::LastProbe];
        let Some(&purpose) = purposes.get(purpose) else { return };
        if callee != self.my_pe
            || self.states.get(pe).is_none_or(|&state| state == PeerState::Departed)
        {
            return;
        }
        let is_my_attempt =
            |attempt: &Reconnect| (attempt.pe, attempt.purpose) == (pe, Purpose::Data);
        // When two PEs dial each other at once, the lower rank's connection wins.
        let loses_race =
            self.is_connected[pe] || self.my_pe < pe && self.reconnects.iter().any(is_my_attempt);
        if purpose == Purpose::Data && loses_race {
            return;
        }
        let Ok(stream) = authed.accept() else { return };
        // If this fails, the other end's timeouts still guard the connection.
        let _ = socket::tune(&stream, self.silence(purpose));
        self.reconnects.retain(|attempt| purpose != Purpose::Data || !is_my_attempt(attempt));
        self.open(pe, purpose, false, stream);
    }

    fn open(&mut self, pe: usize, purpose: Purpose, is_outgoing: bool, stream: Stream) {
        if self.states[pe] == PeerState::Refusing {
            self.states[pe] = PeerState::Alive;
        }
        match purpose {
            Purpose::Data => {
                self.is_connected[pe] = true;
                self.add_partner(pe);
                let _ = socket::allow_back_pressure(&stream);
                (self.on_event)(MembershipEvent::Connected(pe, stream));
            }
            Purpose::Link | Purpose::Watch => {
                // If this fails, this PE's death looks like a network failure, which is safe.
                let _ = socket::reset_on_close(&stream, false);
                if is_outgoing {
                    let _ = self.outcomes.send((pe, Ok(())));
                }
                let mut link = Link::new(pe, purpose == Purpose::Link, is_outgoing, stream);
                for down in &self.peer_downs {
                    link.forward(down);
                }
                self.links.push(link);
            }
            Purpose::Probe | Purpose::LastProbe => {
                if let (true, Some((stall_watch, _))) = (is_outgoing, &self.stall_watch) {
                    stall_watch.note_answer(pe);
                }
            }
        }
    }

    fn record(&mut self, down: PeerDown) {
        let pe = down.pe;
        if pe == self.my_pe {
            let reason = "is lost, since the job has given this PE up (see LAMELLAR_PEER_SECONDS)";
            return self.lose_all(&Exit::GivenUp(reason.into()), down.exit);
        }
        if std::mem::replace(&mut self.states[pe], PeerState::Departed) == PeerState::Departed {
            return;
        }
        // The start must not wait for a link to it.
        let _ = self.outcomes.send((pe, Err(format!("it {}", down.exit.departure()))));
        for link in &mut self.links {
            link.forward(&down);
        }
        for mut link in self.links.extract_if(.., |link| link.pe == pe) {
            link.framed.flush();
        }
        // A PE that left in order may have accepted an attempt, and sent its last batches on it.
        let may_have_sent = matches!(down.exit, Exit::Left(_));
        self.reconnects.retain(|attempt| {
            attempt.pe != pe
                || may_have_sent && attempt.purpose == Purpose::Data && attempt.connector.is_ok()
        });
        self.peer_downs.push(down);
    }

    fn report_departures(&mut self) {
        while let Some(down) = self.peer_downs.get(self.num_reported)
            && self.reconnects.iter().all(|attempt| attempt.pe != down.pe)
        {
            (self.on_event)(MembershipEvent::Departed(down.clone()));
            self.num_reported += 1;
        }
    }

    fn give_up(&mut self, down: PeerDown, error: &io::Error) {
        if self.states[down.pe] == PeerState::Departed {
            return;
        }
        self.fail_start(down.pe, error);
        if socket::is_shortage(error) {
            return self.fail_on_shortage(error);
        }
        let host = self.addresses[down.pe].ip();
        let is_rejected = down.exit == Exit::CutOff && socket::is_hang_up(error);
        let is_host_lost =
            down.exit == Exit::CutOff && !is_rejected && host != self.addresses[self.my_pe].ip();
        self.record(down);
        if is_rejected {
            self.probe_all();
        }
        for pe in 0..self.addresses.len() {
            if is_host_lost && self.addresses[pe].ip() == host {
                self.record(PeerDown { pe, exit: Exit::CutOff });
            }
        }
    }

    /// A PE that rejects this one has told others too. Probe all now, so that the timeouts overlap.
    fn probe_all(&mut self) {
        if self.last_probe_all.is_none_or(|last| last.elapsed() >= self.peer_timeout) {
            self.last_probe_all = Some(Instant::now());
            let my_pe = self.my_pe;
            for pe in (0..self.addresses.len()).filter(|&pe| pe != my_pe) {
                self.dial(pe, Purpose::Probe);
            }
        }
    }

    /// This PE cannot open more connections, so it leaves the job and gives up all its peers.
    fn fail_on_shortage(&mut self, error: &io::Error) {
        let cause = format!("cannot make a connection (see to `ulimit -n`): {error}");
        let of_peers = Exit::GivenUp(format!("is lost, since this PE {cause}"));
        self.lose_all(&of_peers, Exit::GivenUp(cause));
    }

    fn lose_all(&mut self, exit: &Exit, own_exit: Exit) {
        let my_pe = self.my_pe;
        for mut link in std::mem::take(&mut self.links) {
            link.queue(&PeerDown { pe: my_pe, exit: own_exit.clone() });
            link.framed.flush();
        }
        for pe in (0..self.addresses.len()).filter(|&pe| pe != my_pe) {
            self.record(PeerDown { pe, exit: exit.clone() });
        }
    }

    fn leave(mut self, how: Departure) {
        let (start, limit) = (Instant::now(), linger_limit(&how, self.peer_timeout));
        let down = PeerDown { pe: self.my_pe, exit: Exit::Left(how) };
        let is_failure = |down: &&PeerDown| down.exit != Exit::Left(Departure::Goodbye);
        for link in &mut self.links {
            // A watch has not carried the likely causes, which must come first.
            if !link.is_in_ring {
                self.peer_downs.iter().filter(is_failure).for_each(|cause| link.queue(cause));
            }
            link.queue(&down);
        }
        while start.elapsed() < limit {
            for link in &mut self.links {
                link.framed.flush();
            }
            let num_pes = self.addresses.len();
            self.links.retain_mut(|link| {
                link.read(num_pes, &mut Vec::new()).is_ok() && !link.is_delivered()
            });
            if self.links.is_empty() {
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }
}
