//! PEs on any hosts, joined by MPI, which is loaded at run time.
//!
//! MPI reports neither a death nor a lost host, so the connection manager of `tcp` runs beside it.

mod leaving;
mod memory;
mod state;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::bootstrap::HostExchange;
use crate::bootstrap::mpi::{MpiJob, check_thread};
use crate::contract::memory::Memory;
use crate::contract::memory::Segments;
use crate::contract::{
    Bootstrap, Config, Context, Departure, Error, Event, ForkGuard, Lamellae, Result,
};
use crate::libmpi::{self, Communicator, lifetime};
use crate::net::Notifier;
use crate::net::poller::EventFd;
use crate::transports::SHORTEST_STAGED;
use leaving::Departures;
use state::{BATCH, PendingEvent, State};

const NAME: &str = "mpi";
const MAX_BATCH: usize = 128 << 10;
/// With its head, such a body is within the eager limit of Open MPI on TCP.
const STAGED_LEN: usize = 63 << 10;

/// MPI has nothing to sleep on. So a wait polls, and sleeps for a sixteenth of the time that it has been quiet.
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// Joins the other PEs of `job`, and uses MPI even within a host. Collective.
///
/// `job` comes from [`communicator`], or from [`detect`](crate::bootstrap::detect) with
/// [`MpiUse::Always`](crate::MpiUse::Always).
///
/// # Errors
/// `job` is not MPI's, the program has initialized MPI below `MPI_THREAD_MULTIPLE`, or a PE fails to join.
pub fn connect(job: &dyn Bootstrap, config: &Config) -> Result<impl Lamellae + use<>> {
    Mpi::connect(&HostExchange::run(job, config, NAME)?).map(ForkGuard::new)
}

/// The job whose PEs are the ranks of a communicator of the program's own. Its gathers are collective calls on that.
///
/// # Safety
/// `handle` is the value of an `MPI_Comm`, which stays valid while the result lives. Below
/// `MPI_THREAD_MULTIPLE`, no other thread calls MPI meanwhile.
///
/// # Errors
/// The process has no running MPI that this thread may call, or the communicator is null or an intercommunicator.
#[allow(unsafe_code)]
pub unsafe fn communicator(handle: usize) -> Result<impl Bootstrap> {
    let library = libmpi::present()
        .ok_or_else(|| Error::config("this process has loaded no shared MPI library"))??;
    check_thread(library)?;
    // SAFETY: the caller vouches for the handle.
    unsafe { Communicator::from_raw(library, handle).map(MpiJob::new) }
}

pub(crate) struct Mpi {
    my_pe: usize,
    num_pes: usize,
    shared: Arc<Shared>,
    departures: Arc<Departures>,
    /// Held throughout a poll, and empty between polls.
    pending: Mutex<Vec<PendingEvent>>,
}

struct Shared {
    state: Mutex<State>,
    segments: Arc<Segments>,
    notifier: Notifier,
    is_woken: AtomicBool,
}

impl Mpi {
    /// The communicator of `job`, if batches can travel on it.
    pub(crate) fn check(job: &dyn Bootstrap) -> Result<&Communicator> {
        let Some(MpiJob { communicator, .. }) = MpiJob::of(job) else {
            return Err(Error::config(
                "the `mpi` backend needs an MPI's launcher, such as `mpiexec` or `srun`, or a communicator with MPI_THREAD_MULTIPLE",
            ));
        };
        if !lifetime::allows_any_thread(communicator.library) {
            return Err(Error::config(
                "the `mpi` backend needs MPI_THREAD_MULTIPLE: initialize MPI with that, or use `auto`",
            ));
        }
        Ok(communicator)
    }

    pub(crate) fn connect(exchange: &HostExchange<'_>) -> Result<Self> {
        let (my_pe, num_pes) = (exchange.job.my_pe(), exchange.job.num_pes());
        let (job_communicator, address) = (Self::check(exchange.job)?, exchange.choose_address()?);
        let communicator = job_communicator.duplicate(exchange.config.start_timeout)?;
        let segments = Arc::<Segments>::default();
        let shared = Arc::new(Shared {
            state: Mutex::new(State::new(communicator, segments.clone())),
            segments,
            notifier: Notifier::new().cannot("make an event descriptor")?,
            is_woken: AtomicBool::new(false),
        });
        let departures = Departures::start(exchange, address, job_communicator.library, &shared)?;
        Ok(Self { my_pe, num_pes, shared, departures, pending: Mutex::default() })
    }
}

impl Shared {
    /// For a call that may start requests or leave events. `act` must neither call nor drop a `Done`.
    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let output = act(&mut state);
        let needs_wake = mem::take(&mut state.needs_wake) || !state.pending.is_empty();
        drop(state);
        // Even with no event, a sleeper must poll often again.
        if needs_wake {
            self.wake()
        } else {
            self.notifier.notify()
        }
        output
    }

    fn wake(&self) {
        self.is_woken.store(true, SeqCst);
        self.notifier.notify();
    }
}

/// How long to sleep when nothing has happened since `start`.
fn pause_since(start: Instant) -> Duration {
    (start.elapsed() / 16).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
}

impl Lamellae for Mpi {
    fn name(&self) -> &str {
        NAME
    }

    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.num_pes
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.shared.with(|state| state.try_send(pe, parts, BATCH))
    }

    fn staged_len(&self, _: usize) -> Option<usize> {
        Some(STAGED_LEN)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        if body.len() < SHORTEST_STAGED
            || head.len() >= BATCH.into()
            || head.len() + body.len() > MAX_BATCH
        {
            return 0;
        }
        self.shared.with(|state| {
            pes.iter()
                .take_while(|&&pe| state.try_send(pe, &[body, head], head.len() as u8))
                .count()
        })
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let (mut pending, mut state) = (self.pending.lock(), self.shared.state.lock());
        state.progress();
        self.departures.watch_partners(&mut state);
        mem::swap(&mut *pending, &mut state.pending);
        let needs_wake = mem::take(&mut state.needs_wake);
        drop(state);
        if needs_wake {
            self.wake();
        }
        for event in pending.drain(..) {
            match event {
                PendingEvent::Frame(source, buffer, len) => {
                    let (frame, last) = (&buffer.bytes()[..len - 1], buffer.bytes()[len - 1]);
                    let (bytes, head) =
                        frame.split_at(frame.len() - if last == BATCH { 0 } else { last.into() });
                    let lease = || self.shared.state.lock().buffers.lease(&buffer, bytes);
                    match (last != BATCH).then(lease) {
                        None => on_event(Event::Batch { source, bytes }),
                        Some(Some(body)) => on_event(Event::Staged { source, head, body }),
                        Some(None) => {
                            on_event(Event::Batch { source, bytes: &[head, bytes].concat() })
                        }
                    }
                    let mut state = self.shared.state.lock();
                    state.arrivals -= 1;
                    state.buffers.give(buffer);
                }
                PendingEvent::Departed(pe, how) => on_event(Event::Departed { pe, how }),
                PendingEvent::Finished(done, outcome) => {
                    done(outcome);
                    self.wake();
                }
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let start = Instant::now();
        let (mut activity, mut quiet_since) = (0, start);
        loop {
            let mut state = self.shared.state.lock();
            state.progress();
            // Open MPI reports a message only in the probe after the one that has read it.
            if state.pending.is_empty() {
                state.progress();
            }
            self.departures.watch_partners(&mut state);
            if mem::replace(&mut activity, state.activity) != state.activity {
                quiet_since = Instant::now();
            }
            let has_work = mem::take(&mut state.needs_wake) || !state.pending.is_empty();
            drop(state);
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
            if self.shared.is_woken.swap(false, SeqCst) || has_work || left.is_zero() {
                return;
            }
            let time = pause_since(quiet_since);
            self.shared.notifier.sleep_on(None::<&EventFd>, Some(time.min(left)));
        }
    }

    fn wake(&self) {
        self.shared.wake();
    }

    fn close(&self, how: &Departure) {
        let is_first = self.shared.with(|state| state.close(how));
        let is_finished = |event: &mut PendingEvent| matches!(event, PendingEvent::Finished(..));
        let finished = Vec::from_iter(self.shared.state.lock().pending.extract_if(.., is_finished));
        for event in finished {
            if let PendingEvent::Finished(done, outcome) = event {
                done(outcome);
            }
        }
        if is_first {
            self.departures.leave(how);
        }
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        self.close(&Departure::dropped());
    }
}
