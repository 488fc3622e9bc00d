//! The calls that have come for this PE, and the order in which Python's threads serve them.
//!
//! Calls run one at a time, in the order of their arrival. But a call that has *called out* may wait for one
//! that comes back, so from then on another thread may start a call too, provided that:
//!
//! - no call of the same caller is running, and none for the same actor is ahead of it. A *caller* is a PE's
//!   program, or one call that a PE serves.
//! - its actor is free, or is waiting for it through a chain of blocking calls.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use lamellar::Darc;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::parcel::Parcel;

/// What decides when a call may start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    /// Unique in the job, for a PE's program and for each call that is served.
    pub caller: u64,
    /// Equal for calls that wait for each other.
    pub chain: u64,
    pub actor: Option<u64>,
}

/// Where a call's handler waits for its outcome.
#[derive(Default)]
pub struct Answer(Mutex<(Option<Parcel>, Option<Waker>)>);

impl Answer {
    pub fn poll(&self, waker: &Waker) -> Poll<Parcel> {
        let (outcome, waiting) = &mut *self.0.lock();
        *waiting = Some(waker.clone());
        outcome.take().map_or(Poll::Pending, Poll::Ready)
    }

    fn give(&self, outcome: Parcel) {
        let (_, waiting) = std::mem::replace(&mut *self.0.lock(), (Some(outcome), None));
        if let Some(waker) = waiting {
            waker.wake();
        }
    }
}

pub struct Arrival {
    pub origin: Origin,
    pub parcel: Parcel,
    pub answer: Arc<Answer>,
}

struct Running {
    origin: Origin,
    answer: Arc<Answer>,
    has_called_out: bool,
}

#[derive(Default)]
struct Thread {
    running: Option<Running>,
    waker: Option<Waker>,
}

/// One PE's calls, which handlers on several threads may bring out of order.
#[derive(Default)]
struct Source {
    next: u64,
    early: BTreeMap<u64, Arrival>,
}

type Line = VecDeque<(u64, Arrival)>;

#[derive(Default)]
struct Queue {
    /// The calls of each caller to each actor, with their places in the order of arrival.
    lines: HashMap<(u64, Option<u64>), Line>,
    /// The origin of the first call in each of those, by its place.
    firsts: BTreeMap<u64, Origin>,
    arrived: u64,
}

impl Queue {
    fn push(&mut self, arrival: Arrival) {
        self.arrived += 1;
        let calls = self.lines.entry((arrival.origin.caller, arrival.origin.actor)).or_default();
        if calls.is_empty() {
            self.firsts.insert(self.arrived, arrival.origin);
        }
        calls.push_back((self.arrived, arrival));
    }

    fn remove(&mut self, place: u64) -> Option<Arrival> {
        let Origin { caller, actor, .. } = self.firsts.remove(&place)?;
        let calls = self.lines.get_mut(&(caller, actor))?;
        let (_, arrival) = calls.pop_front()?;
        match calls.front() {
            Some((place, next)) => _ = self.firsts.insert(*place, next.origin),
            None => _ = self.lines.remove(&(caller, actor)),
        }
        Some(arrival)
    }
}

#[derive(Default)]
struct State {
    sources: HashMap<usize, Source>,
    queue: Queue,
    threads: Vec<Thread>,
    is_closed: bool,
    has_program_ended: bool,
}

impl State {
    /// The thread that is to start a call now, and that call's place. The first free thread is always
    /// chosen, so calls that never call out all see the same thread-local values.
    fn next_start(&self) -> Option<(usize, u64)> {
        let running = || self.threads.iter().filter_map(|thread| thread.running.as_ref());
        if !running().all(|call| call.has_called_out) {
            return None;
        }
        let may_start = |new: &Origin| {
            running().all(|Running { origin: old, .. }| {
                let shares_actor = new.actor.is_some() && new.actor == old.actor;
                new.caller != old.caller && (!shares_actor || new.chain == old.chain)
            })
        };
        let (&place, _) = self.queue.firsts.iter().find(|(_, origin)| may_start(origin))?;
        Some((self.threads.iter().position(|thread| thread.running.is_none())?, place))
    }

    fn wake_next(&mut self) {
        if let Some((thread, _)) = self.next_start()
            && let Some(waker) = self.threads[thread].waker.take()
        {
            waker.wake();
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    open_operations: AtomicUsize,
}

impl Inbox {
    pub fn add_thread(&self) -> usize {
        let mut state = self.state.lock();
        state.threads.push(Thread::default());
        state.threads.len() - 1
    }

    pub fn num_threads(&self) -> usize {
        self.state.lock().threads.len()
    }

    /// Adds the call with this `number` among those from the PE `source`.
    pub fn add(&self, source: usize, number: u64, arrival: Arrival) {
        let state = &mut *self.state.lock();
        let Source { next, early } = state.sources.entry(source).or_default();
        early.insert(number, arrival);
        while let Some(arrival) = early.remove(next) {
            *next += 1;
            state.queue.push(arrival);
        }
        state.wake_next();
    }

    /// Ends the call that `thread` has served.
    pub fn finish(&self, thread: usize, outcome: Parcel) {
        let mut state = self.state.lock();
        let finished = state.threads[thread].running.take();
        state.wake_next();
        drop(state);
        if let Some(finished) = finished {
            finished.answer.give(outcome);
        }
    }

    /// Starts the next call for `thread`, or gives `None` once closed.
    pub fn poll_start(&self, thread: usize, waker: &Waker) -> Poll<Option<(Origin, Parcel)>> {
        let state = &mut *self.state.lock();
        if state.is_closed {
            return Poll::Ready(None);
        }
        let place = state.next_start().filter(|&(chosen, _)| chosen == thread);
        let Some(arrival) = place.and_then(|(_, place)| state.queue.remove(place)) else {
            state.threads[thread].waker = Some(waker.clone());
            return Poll::Pending;
        };
        let Arrival { origin, parcel, answer } = arrival;
        let running = Running { origin, answer, has_called_out: false };
        state.threads[thread] = Thread { running: Some(running), waker: None };
        Poll::Ready(Some((origin, parcel)))
    }

    /// Returns whether no thread is free.
    pub fn note_calling_out(&self, thread: usize) -> bool {
        let state = &mut *self.state.lock();
        if let Some(running) = &mut state.threads[thread].running {
            running.has_called_out = true;
        }
        state.wake_next();
        state.threads.iter().all(|thread| thread.running.is_some())
    }

    pub fn close(&self) {
        let state = &mut *self.state.lock();
        state.is_closed = true;
        for waker in state.threads.iter_mut().filter_map(|thread| thread.waker.take()) {
            waker.wake();
        }
    }

    pub fn note_program_ended(&self) {
        self.state.lock().has_program_ended = true;
    }

    pub fn has_been_called(&self) -> bool {
        self.state.lock().queue.arrived > 0
    }

    /// Whether this PE only waits for the job to end. One that has been called may be called again, and act then.
    pub fn has_ended(&self) -> bool {
        let state = self.state.lock();
        state.has_program_ended
            && state.queue.arrived == 0
            && self.open_operations.load(Relaxed) == 0
    }
}

/// Counts a background operation until it is dropped.
pub struct OpenOperation(Darc<Inbox>);

impl OpenOperation {
    pub fn new(inbox: &Darc<Inbox>) -> Self {
        inbox.open_operations.fetch_add(1, Relaxed);
        Self(inbox.clone())
    }
}

impl Drop for OpenOperation {
    fn drop(&mut self) {
        self.0.open_operations.fetch_sub(1, Relaxed);
    }
}
