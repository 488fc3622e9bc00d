//! Waiting for a future with the GIL released, and open to Ctrl-C.
//!
//! A waiter drives the engine for as long as its future keeps being woken, and then sleeps while a worker
//! does. If it went on driving, each call to this PE would wake it to compete with the thread that serves calls.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use lamellar::World;
use lamellar::time::timeout;
use lamellar_core::binding::at_site;
use pyo3::prelude::*;

use crate::place;

/// A waiter sleeps once its future has not been woken for so long.
const DRIVING_TIME: Duration = Duration::from_millis(2);

/// When a waiter takes the GIL to look for signals: soon, so as to learn its line, and then now and again.
const FIRST_CHECK: Duration = Duration::from_millis(20);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub type Pending<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

/// A time limit as Python gives it. One that is too long to represent is none.
pub fn limit_of(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?.max(0.0)).ok()
}

/// Waits until `future` is ready or a signal handler raises. `watch` is polled beside it once the wait has
/// proved long, and ends the wait too.
pub fn wait(
    py: Python<'_>,
    world: &World,
    mut future: Pending<'_>,
    mut watch: Pending<'_>,
) -> PyResult<()> {
    let mut waiter = Waiter { world, is_driving: true };
    if py.detach(|| waiter.wait(future.as_mut(), FIRST_CHECK)) {
        return Ok(());
    }
    let either = poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending => watch.as_mut().poll(cx),
        ready => ready,
    });
    let mut either = pin!(at_site(place::of_caller(py), either));
    loop {
        py.check_signals()?;
        if py.detach(|| waiter.wait(either.as_mut(), CHECK_INTERVAL)) {
            return Ok(());
        }
    }
}

/// As [`wait`], for a thread that gets no signals and has no line to report, and so need not wake.
pub fn wait_undisturbed(world: &World, future: Pending<'_>, is_driving: bool) {
    Waiter { world, is_driving }.wait(future, Duration::MAX);
}

struct Waiter<'a> {
    world: &'a World,
    is_driving: bool,
}

impl Waiter<'_> {
    /// Returns whether `future` became ready within about `limit`.
    fn wait(&mut self, mut future: Pending<'_>, limit: Duration) -> bool {
        let start = Instant::now();
        let mut left = limit;
        while !left.is_zero() {
            let step = match self.is_driving {
                true => drive(self.world, future.as_mut()),
                false => sleep(future.as_mut(), left),
            };
            match step {
                Step::Ready => return true,
                Step::Woken => self.is_driving = true,
                Step::Idle => self.is_driving = false,
            }
            left = limit.saturating_sub(start.elapsed());
        }
        false
    }
}

/// What has become of a future.
enum Step {
    Ready,
    Woken,
    Idle,
}

fn drive(world: &World, mut future: Pending<'_>) -> Step {
    let mut polls = 0;
    let counted = poll_fn(|cx| {
        polls += 1;
        future.as_mut().poll(cx)
    });
    match world.block_on(timeout(DRIVING_TIME, counted)) {
        Ok(()) => Step::Ready,
        // One poll begins the time, and one ends it.
        Err(_) if polls > 2 => Step::Woken,
        Err(_) => Step::Idle,
    }
}

struct Sleeper {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Release);
        self.thread.unpark();
    }
}

/// Polls `future`, and if it is pending sleeps until it is woken or `limit` has passed.
fn sleep(future: Pending<'_>, limit: Duration) -> Step {
    let sleeper = Arc::new(Sleeper { thread: thread::current(), is_woken: false.into() });
    if future.poll(&mut Context::from_waker(&Waker::from(sleeper.clone()))).is_ready() {
        return Step::Ready;
    }
    let start = Instant::now();
    while !sleeper.is_woken.load(Acquire) {
        let Some(left) = limit.checked_sub(start.elapsed()) else { return Step::Idle };
        thread::park_timeout(left);
    }
    Step::Woken
}
