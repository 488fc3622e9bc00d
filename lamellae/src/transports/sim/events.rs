//! The simulated network's event queue, and the effect of each event.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::memory::RmaOp;
use crate::TimerQueue;
use crate::contract::memory::Done;
use crate::contract::{Departure, Result};
use crate::sys::{IdMap, IdSet};

/// A link refuses batches while this many bytes have not been polled.
const LINK_BYTES: usize = 64 << 10;
const TYPICAL_NANOS: u64 = 2_000;
const BYTES_PER_NANO: u64 = 10;
/// Longer than any delay, so that a departure is reported after what was sent before it.
const DETECTION: Duration = Duration::from_millis(2);

pub(super) enum Step {
    /// A batch reaches its target.
    Batch { source: usize, target: usize, bytes: Vec<u8> },
    /// An access reaches its target.
    RmaRequest(RmaOp),
    /// Its outcome comes back.
    RmaResponse { rma: RmaOp, outcome: Result<u64> },
    /// The peers start to detect that this PE has gone.
    Detection(usize, Departure),
    /// One peer learns of the departure.
    PeerDown { to: usize, gone: usize, how: Departure },
    /// A cut link has reached the peer timeout.
    Silence { lost: usize, other: usize },
}

/// An event that waits to be polled.
pub(super) enum Arrival {
    Batch { source: usize, bytes: Vec<u8> },
    Departure { pe: usize, how: Departure },
    Outcome(Done, Result<u64>),
}

#[derive(Default)]
pub(super) struct Pe {
    pub(super) inbox: VecDeque<Arrival>,
    pub(super) is_woken: bool,
    pub(super) is_gone: bool,
    /// The peers whose departure has been reported to this PE.
    pub(super) lost: IdMap<usize, Departure>,
    /// Whether it has started an access, without which the queue need not be searched for any.
    has_used_rma: bool,
    /// Accesses that will end only when their target is found to have gone.
    stalled: Vec<RmaOp>,
}

#[derive(Default)]
struct Link {
    /// When its latest batch arrives.
    busy_until: Duration,
    bytes: usize,
    has_refused: bool,
    /// Nothing arrives from then on.
    dead_from: Option<Duration>,
}

pub(super) struct State {
    pub(super) pes: Box<[Pe]>,

    pub(super) peer_timeout: Duration,
    pub(super) batches_sent: u64,
    /// By source and target, made on first use.
    links: IdMap<(usize, usize), Link>,
    severed: IdSet<(usize, usize)>,
    /// Pairs that have given each other up, whether or not they have been told yet.
    separated: IdSet<(usize, usize)>,
    queue: TimerQueue<Step>,
    now: Duration,
    random: Rng,
    /// One delay in `odds` is long.
    odds: u32,
    woken: Vec<usize>,
}

impl State {
    pub(super) fn new(num_pes: usize, seed: u64, peer_timeout: Duration) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            pes: (0..num_pes).map(|_| Pe::default()).collect(),

            peer_timeout,
            batches_sent: 0,
            links: IdMap::default(),
            severed: IdSet::default(),
            separated: IdSet::default(),
            queue: TimerQueue::new(),
            now: Duration::ZERO,
            odds: 1 << random.u32(2..8),
            random,
            woken: Vec::new(),
        }
    }

    /// A random delay of up to about a millisecond.
    fn delay(&mut self, bytes: usize) -> Duration {
        let doublings = if self.random.u32(..self.odds) == 0 { self.random.u32(1..10) } else { 0 };
        let latency = self.random.u64(TYPICAL_NANOS / 2..TYPICAL_NANOS) << doublings;
        Duration::from_nanos(latency + bytes as u64 / BYTES_PER_NANO)
    }

    pub(super) fn schedule(&mut self, delay: Duration, step: Step) {
        self.queue.insert(self.now.saturating_add(delay), step);
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        if self.woken.is_empty() { self.queue.next_due() } else { Some(self.now) }
    }

    /// Returns the PEs to wake.
    pub(super) fn advance(&mut self, now: Duration) -> Vec<usize> {
        while let Some((due, step)) = self.queue.pop_due(now) {
            self.now = due;
            self.take(step);
        }
        self.now = self.now.max(now);
        std::mem::take(&mut self.woken)
    }

    /// Returns whether there was room.
    pub(super) fn send(&mut self, source: usize, target: usize, parts: &[&[u8]]) -> bool {
        if self.pes[source].is_gone || self.pes[source].lost.contains_key(&target) {
            return true;
        }
        let len = parts.iter().map(|part| part.len()).sum();
        let earliest = self.now + self.delay(len);
        let link = self.links.entry((source, target)).or_default();
        link.has_refused |= link.bytes >= LINK_BYTES;
        if link.bytes >= LINK_BYTES {
            return false;
        }
        (link.bytes, link.busy_until) = (link.bytes + len, link.busy_until.max(earliest));
        let delay = link.busy_until - self.now;
        self.batches_sent += 1;
        self.schedule(delay, Step::Batch { source, target, bytes: parts.concat() });
        true
    }

    pub(super) fn make_room(&mut self, source: usize, target: usize, bytes: usize) {
        let link = self.links.entry((source, target)).or_default();
        link.bytes -= bytes;
        if std::mem::take(&mut link.has_refused) {
            self.wake(source);
        }
    }

    pub(super) fn start_rma(&mut self, rma: RmaOp) {
        self.pes[rma.source].has_used_rma = true;
        let delay = self.delay(rma.len());
        self.schedule(delay, Step::RmaRequest(rma));
    }

    /// Leaves in order: what it has sent arrives first.
    pub(super) fn leave(&mut self, pe: usize, how: Departure) {
        if !std::mem::replace(&mut self.pes[pe].is_gone, true) {
            // A large job takes longer to end, and its PEs would all be told of each other's goodbyes.
            let slowness = if how == Departure::Goodbye { self.pes.len().div_ceil(64) } else { 1 };
            self.schedule(DETECTION * slowness as u32, Step::Detection(pe, how));
        }
    }

    pub(super) fn kill(&mut self, pe: usize, how: Departure) {
        for target in 0..self.pes.len() {
            if !self.pes[pe].is_gone && self.links.contains_key(&(pe, target)) {
                let end = self.now + self.delay(0) * self.random.u32(..3);
                self.links.entry((pe, target)).or_default().dead_from = Some(end);
            }
        }
        self.leave(pe, how);
    }

    pub(super) fn sever(&mut self, a: usize, b: usize) {
        self.severed.extend([(a, b), (b, a)]);
    }

    /// The completions of `pe`'s accesses, which will now never happen.
    pub(super) fn take_unfinished(&mut self, pe: usize) -> Vec<Done> {
        if !self.pes[pe].has_used_rma {
            return Vec::new();
        }
        let is_its = |step: &Step| matches!(step, Step::RmaRequest(rma) | Step::RmaResponse { rma, .. } if rma.source == pe);
        let mut unfinished = Vec::new();
        for step in self.queue.take_all(is_its) {
            if let Step::RmaRequest(rma) | Step::RmaResponse { rma, .. } = step {
                unfinished.push(rma.done);
            }
        }
        for rma in std::mem::take(&mut self.pes[pe].stalled) {
            unfinished.push(rma.done);
        }
        for arrival in self.pes[pe].inbox.drain(..) {
            if let Arrival::Outcome(done, _) = arrival {
                unfinished.push(done);
            }
        }
        unfinished
    }

    fn wake(&mut self, pe: usize) {
        self.pes[pe].is_woken = true;
        self.woken.push(pe);
    }

    fn deliver(&mut self, pe: usize, arrival: Arrival) {
        self.pes[pe].inbox.push_back(arrival);
        self.woken.push(pe);
    }

    fn reaches(&self, source: usize, target: usize) -> bool {
        !self.pes[target].is_gone
            && !self.severed.contains(&(source, target))
            && !self.pes[target].lost.contains_key(&source)
    }

    fn stall(&mut self, rma: RmaOp) {
        let source = rma.source;
        match self.pes[source].lost.get(&rma.target) {
            Some(how) => {
                let error = how.as_error(rma.target);
                self.deliver(source, Arrival::Outcome(rma.done, Err(error)));
            }
            None => self.pes[source].stalled.push(rma),
        }
    }

    fn notify(&mut self, to: usize, gone: usize, how: &Departure) {
        let last_batch = self.links.get(&(gone, to)).map_or(self.now, |link| link.busy_until);
        let delay = self.delay(0).max(last_batch.saturating_sub(self.now));
        self.schedule(delay, Step::PeerDown { to, gone, how: how.clone() });
    }

    fn living_peers(&self, pe: usize) -> Vec<usize> {
        (0..self.pes.len()).filter(|&peer| peer != pe && !self.pes[peer].is_gone).collect()
    }

    /// Splits the living PEs into those still connected to `pe`, which is first, and the rest.
    fn side_of(&self, pe: usize) -> (Vec<usize>, Vec<usize>) {
        let (mut side, mut rest) = (vec![pe], self.living_peers(pe));
        let mut visited = 0;
        while let Some(&from) = side.get(visited) {
            side.extend(rest.extract_if(.., |to| !self.severed.contains(&(from, *to))));
            visited += 1;
        }
        (side, rest)
    }

    fn on_silence(&mut self, lost: usize, other: usize) {
        if self.separated.contains(&(lost, other)) {
            return;
        }
        if self.pes[lost].is_gone || self.pes[other].is_gone {
            return self.separate(lost, other);
        }
        let (mut side, mut rest) = self.side_of(lost);
        if side.contains(&other) {
            rest = side.split_off(1);
        }
        for &near in &side {
            for &far in &rest {
                self.separate(near, far);
            }
        }
    }

    fn separate(&mut self, a: usize, b: usize) {
        let how = Departure::Unreachable("is lost: the simulation cut a link".into());
        self.sever(a, b);
        for (to, gone) in [(a, b), (b, a)] {
            if self.separated.insert((to, gone)) {
                self.notify(to, gone, &how);
            }
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Batch { source, target, bytes } => {
                let is_lost =
                    self.links[&(source, target)].dead_from.is_some_and(|end| end <= self.now);
                if !is_lost && self.reaches(source, target) {
                    self.deliver(target, Arrival::Batch { source, bytes });
                }
            }
            Step::RmaRequest(rma) if self.reaches(rma.source, rma.target) => {
                let (outcome, delay) = (rma.apply(), self.delay(0));
                self.schedule(delay, Step::RmaResponse { rma, outcome });
            }
            Step::RmaResponse { rma, outcome } if self.reaches(rma.target, rma.source) => {
                self.deliver(rma.source, Arrival::Outcome(rma.done, outcome));
            }
            Step::RmaRequest(rma) | Step::RmaResponse { rma, .. } => self.stall(rma),
            Step::Detection(pe, how) => {
                // A peer that cannot be reached detects the departure by its timeout.
                let peers = self.living_peers(pe).into_iter();
                let reached: Vec<_> = peers.filter(|&to| self.reaches(pe, to)).collect();
                for to in reached {
                    self.notify(to, pe, &how);
                }
            }
            Step::Silence { lost, other } => self.on_silence(lost, other),
            Step::PeerDown { to, gone, how } => {
                if self.pes[to].is_gone || self.pes[to].lost.contains_key(&gone) {
                    return;
                }
                self.pes[to].lost.insert(gone, how.clone());
                self.deliver(to, Arrival::Departure { pe: gone, how });
                for it in std::mem::take(&mut self.pes[to].stalled) {
                    self.stall(it);
                }
            }
        }
    }
}
