//! The switchboard's thread.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::link::Link;
use super::{Command, News, linger_limit};
use crate::Departure;
use crate::net::call::Call;
use crate::net::door::{Door, Visitor};
use crate::net::handshake::JobKey;
use crate::net::{Bell, Exit, Notice, socket};

const REDIAL: Duration = Duration::from_millis(20);

/// How long a refused call waits for a notice, since the PE may have left in order a moment ago.
const NOTICE_DELAY: Duration = Duration::from_millis(400);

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
    peer_limit: Duration,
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
        peer_limit: Duration,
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
            peer_limit,
            tell,
            first_link: Some(first_link),
            errands: Vec::new(),
            links: Vec::new(),
            partners: HashMap::new(),
            roll_call: None,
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
                    Command::Report(notice) => self.note(notice),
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
                .take_shortage(self.peer_limit)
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

    fn call(&mut self, pe: usize, purpose: Purpose) {
        let is_new =
            !self.errands.iter().any(|errand| (errand.pe, errand.purpose) == (pe, purpose));
        if is_new && self.standing[pe] != Standing::Departed {
            let since = Instant::now();
            self.errands.push(Errand { pe, purpose, since, turned_away: None, call: Err(since) });
        }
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

    /// A link's silence and then a call's add up to the limit.
    fn silence(&self, purpose: Purpose) -> Duration {
        if purpose == Purpose::Data { self.peer_limit } else { self.peer_limit / 2 }
    }

    fn advance_errands(&mut self, ready: &[bool]) {
        let (mut ready, mut verdicts) = (ready.iter(), Vec::new());
        for mut errand in std::mem::take(&mut self.errands) {
            let Errand { pe, purpose, .. } = errand;
            let accepted = match &mut errand.call {
                Ok(call) if ready.next() == Some(&true) => call.advance(&self.key),
                Err(redial) if *redial <= Instant::now() => {
                    let claim = [purpose as u64, self.my_pe as u64, pe as u64];
                    let call = Call::start(self.addresses[pe], claim, self.silence(purpose));
                    call.map(|call| errand.call = Ok(call)).map(|()| false)
                }
                _ => Ok(false),
            };
            match (accepted, errand.call) {
                (Ok(true), Ok(call)) => self.open(pe, purpose, true, call.stream),
                (Ok(_), call) => self.errands.push(Errand { call, ..errand }),
                (Err(_), _) if self.standing[pe] == Standing::Departed => {}
                (Err(error), _) => {
                    let (now, mut since) = (Instant::now(), errand.since);
                    if socket::is_hang_up(&error) {
                        since = *errand.turned_away.get_or_insert(now);
                    }
                    let redial = now
                        + REDIAL.max(errand.turned_away.map_or(REDIAL, |first| (now - first) / 8));
                    match self.verdict(pe, purpose, since, &error) {
                        Some(exit) => verdicts.push((Notice { pe, exit }, error)),
                        None => self.errands.push(Errand { call: Err(redial), ..errand }),
                    }
                }
            }
        }
        verdicts.into_iter().for_each(|(notice, error)| self.give_up(notice, &error));
    }

    /// What a failed call shows, if anything yet.
    fn verdict(
        &mut self,
        pe: usize,
        purpose: Purpose,
        since: Instant,
        error: &io::Error,
    ) -> Option<Exit> {
        if error.kind() != io::ErrorKind::ConnectionRefused {
            return (since.elapsed() >= self.silence(purpose)).then_some(Exit::CutOff);
        }
        if self.standing[pe] == Standing::Vanished {
            return Some(Exit::Died);
        }
        self.standing[pe] = Standing::Refusing;
        self.fail_first_link(error);
        // PEs leave together, so the ones that would have passed on this one's goodbye may be gone.
        let goodbye = Exit::Left(Departure::Goodbye);
        let is_job_ending = self.notices.iter().any(|notice| notice.exit == goodbye);
        (since.elapsed() >= NOTICE_DELAY).then_some(if is_job_ending {
            goodbye
        } else {
            Exit::Died
        })
    }

    fn fail_first_link(&mut self, error: &io::Error) {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it turns this PE away".into(),
            _ => error.to_string(),
        };
        self.first_link.take().map(|starter| starter.send(Err(cause)));
    }

    /// This PE can make no more connections, so it leaves the job and loses all the others.
    fn run_out(&mut self, error: &io::Error) {
        let cause = format!("cannot make a connection (see to `ulimit -n`): {error}");
        self.lose_all(
            &Exit::GivenUp(format!("is lost, since this PE {cause}")),
            Exit::GivenUp(cause),
        );
    }

    fn lose_all(&mut self, exit: &Exit, own_exit: Exit) {
        let my_pe = self.my_pe;
        for mut link in std::mem::take(&mut self.links) {
            link.queue(&Notice { pe: my_pe, exit: own_exit.clone() });
            link.flush();
        }
        let others = (0..self.addresses.len()).filter(|&other| other != my_pe);
        others.for_each(|pe| self.note(Notice { pe, exit: exit.clone() }));
    }

    fn give_up(&mut self, notice: Notice, error: &io::Error) {
        self.fail_first_link(error);
        if socket::is_shortage(error) {
            return self.run_out(error);
        }
        let host = self.addresses[notice.pe].ip();
        let is_turned_away = notice.exit == Exit::CutOff && socket::is_hang_up(error);
        let is_host_lost = notice.exit == Exit::CutOff
            && !is_turned_away
            && host != self.addresses[self.my_pe].ip();
        self.note(notice);
        if is_turned_away {
            self.call_roll();
        }
        for pe in 0..if is_host_lost { self.addresses.len() } else { 0 } {
            if self.addresses[pe].ip() == host {
                self.note(Notice { pe, exit: Exit::CutOff });
            }
        }
    }

    /// Whoever has given this PE up has told others, and they should not turn it away in turn.
    fn call_roll(&mut self) {
        if self.roll_call.is_none_or(|last| last.elapsed() >= self.peer_limit) {
            self.roll_call = Some(Instant::now());
            let my_pe = self.my_pe;
            let others = (0..self.addresses.len()).filter(|&pe| pe != my_pe);
            others.for_each(|pe| self.call(pe, Purpose::Probe));
        }
    }

    fn receive(&mut self, visitor: Visitor) {
        let [purpose, pe, callee] = visitor.claim.map(|word| word as usize);
        let purposes = [Purpose::Link, Purpose::Data, Purpose::Probe, Purpose::Watch];
        let Some(&purpose) = purposes.get(purpose) else { return };
        if callee != self.my_pe
            || self.standing.get(pe).is_none_or(|&standing| standing == Standing::Departed)
        {
            return;
        }
        let is_my_call = |errand: &Errand| (errand.pe, errand.purpose) == (pe, Purpose::Data);
        // When two PEs call each other at once, the lower rank's call wins.
        let is_beaten =
            self.is_connected[pe] || self.my_pe < pe && self.errands.iter().any(is_my_call);
        if purpose == Purpose::Data && is_beaten {
            return;
        }
        let Ok(stream) = visitor.accept() else { return };
        // The caller's own limits still watch the connection if this fails.
        let _ = socket::tune(&stream, self.silence(purpose));
        self.errands.retain(|errand| purpose != Purpose::Data || !is_my_call(errand));
        self.open(pe, purpose, false, stream);
    }

    fn open(&mut self, pe: usize, purpose: Purpose, is_outgoing: bool, stream: TcpStream) {
        if self.standing[pe] == Standing::Vanished {
            self.standing[pe] = Standing::Living;
        }
        match purpose {
            Purpose::Data => {
                self.is_connected[pe] = true;
                self.add_partner(pe);
                let _ = socket::allow_back_pressure(&stream);
                (self.tell)(News::Connected(pe, stream));
            }
            Purpose::Link | Purpose::Watch => {
                let mut link = Link::new(pe, purpose == Purpose::Link, is_outgoing, stream);
                self.notices.iter().for_each(|notice| link.pass_on(notice));
                self.links.push(link);
            }
            Purpose::Probe => {}
        }
    }

    fn read_links(&mut self) {
        let (num_pes, mut notices, mut ended) = (self.addresses.len(), Vec::new(), Vec::new());
        self.links.retain_mut(|link| {
            link.read(num_pes, &mut notices)
                .map_err(|error| ended.push((link.pe, link.is_in_ring, link.is_outgoing, error)))
                .is_ok()
        });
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

    fn note(&mut self, notice: Notice) {
        let pe = notice.pe;
        if pe == self.my_pe {
            let reason = "is lost, since the job has given this PE up (see LAMELLAR_PEER_SECONDS)";
            return self.lose_all(&Exit::GivenUp(reason.into()), notice.exit);
        }
        if std::mem::replace(&mut self.standing[pe], Standing::Departed) == Standing::Departed {
            return;
        }
        self.links.iter_mut().for_each(|link| link.pass_on(&notice));
        self.links.extract_if(.., |link| link.pe == pe).for_each(|mut link| link.flush());
        // A PE that left in order may have accepted a call, and sent its last batches on it.
        let may_have_sent = matches!(notice.exit, Exit::Left(_));
        self.errands.retain(|errand| {
            errand.pe != pe
                || may_have_sent && errand.purpose == Purpose::Data && errand.call.is_ok()
        });
        self.notices.push(notice);
    }

    fn tell_departures(&mut self) {
        while let Some(notice) = self.notices.get(self.told)
            && self.errands.iter().all(|errand| errand.pe != notice.pe)
        {
            (self.tell)(News::Departed(notice.clone()));
            self.told += 1;
        }
    }

    fn leave(mut self, how: Departure) {
        let (start, limit) = (Instant::now(), linger_limit(&how, self.peer_limit));
        let notice = Notice { pe: self.my_pe, exit: Exit::Left(how) };
        self.links.iter_mut().for_each(|link| link.queue(&notice));
        while start.elapsed() < limit {
            self.links.iter_mut().for_each(Link::flush);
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
