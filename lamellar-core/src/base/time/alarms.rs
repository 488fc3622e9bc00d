//! The thread that wakes sleepers in real time.

use std::sync::OnceLock;
use std::task::Waker;
use std::time::{Duration, Instant};

use lamellae::{Monitor, TimerQueue, fork};

use crate::base::spawn::spawn_thread;

/// The alarms of the whole process, since a sleep is not tied to a world.
struct Alarms {
    wakers: TimerQueue<Waker>,
    /// What the queue's times count from.
    start: Option<Instant>,
    /// When the timer thread next wakes, or `None` if it is not running.
    next_wakeup: Option<Instant>,
}

impl Alarms {
    fn since_start(&mut self, time: Instant) -> Duration {
        time.saturating_duration_since(*self.start.get_or_insert_with(Instant::now))
    }
}

struct Timer {
    /// The [`fork::generation`] of its process.
    generation: u32,
    alarms: Monitor<Alarms>,
    /// The timer of a forked child, which inherits this one but not its thread.
    successor: OnceLock<Box<Timer>>,
}

impl Timer {
    const fn new(generation: u32) -> Self {
        let alarms =
            Monitor::new(Alarms { wakers: TimerQueue::new(), start: None, next_wakeup: None });
        Self { generation, alarms, successor: OnceLock::new() }
    }

    fn of_process() -> &'static Self {
        static FIRST: Timer = Timer::new(0);
        fork::watch();
        let (mut timer, generation) = (&FIRST, fork::generation());
        while timer.generation != generation {
            timer = timer.successor.get_or_init(|| Box::new(Self::new(generation)));
        }
        timer
    }
}

/// How long the timer thread outlives the last alarm.
const IDLE_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn set(deadline: Instant, waker: &Waker) -> u64 {
    let timer = Timer::of_process();
    let mut alarms = timer.alarms.lock();
    let due = alarms.since_start(deadline);
    let id = alarms.wakers.insert(due, waker.clone());
    match alarms.next_wakeup {
        Some(wakeup) if wakeup <= deadline => {}
        Some(_) => {
            alarms.next_wakeup = Some(deadline);
            timer.alarms.notify_one();
        }
        None => {
            spawn_thread("lamellar-timer", Box::new(|| run_timer(timer)))
                .expect("cannot start the timer thread");
            alarms.next_wakeup = Some(deadline);
        }
    }
    id
}

pub(super) fn cancel(deadline: Instant, id: u64) {
    let mut alarms = Timer::of_process().alarms.lock();
    let due = alarms.since_start(deadline);
    let _waker = alarms.wakers.remove(due, id);
    // The lock is released first, since a waker may own a task.
    drop(alarms);
}

fn run_timer(timer: &Timer) {
    let mut alarms = timer.alarms.lock();
    let mut has_idled = false;
    loop {
        let now = Instant::now();
        let elapsed = alarms.since_start(now);
        if let Some((_, waker)) = alarms.wakers.pop_due(elapsed) {
            drop(alarms);
            waker.wake();
            alarms = timer.alarms.lock();
            continue;
        }
        let next_due = alarms.wakers.next_due();
        let wakeup = match next_due {
            Some(due) => now + (due - elapsed),
            None if has_idled => break,
            None => now + IDLE_LIMIT,
        };
        alarms.next_wakeup = Some(wakeup);
        let is_unchanged = |alarms: &mut Alarms| alarms.next_wakeup == Some(wakeup);
        alarms = timer.alarms.wait_while(alarms, wakeup - now, is_unchanged);
        has_idled = next_due.is_none() && is_unchanged(&mut alarms);
    }
    alarms.next_wakeup = None;
}
