//! The thread that wakes sleepers in real time.

use std::collections::BTreeMap;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The alarms of the whole process: a sleep belongs to no world.
struct Alarms {
    wakers: BTreeMap<(Instant, u64), Waker>,
    next_id: u64,
    /// When the ringing thread will next look, if there is one.
    next_look: Option<Instant>,
}

static ALARMS: Mutex<Alarms> =
    Mutex::new(Alarms { wakers: BTreeMap::new(), next_id: 0, next_look: None });
static EARLIER_ALARM: Condvar = Condvar::new();

/// How long the ringing thread outlives the last alarm.
const LINGER: Duration = Duration::from_secs(1);

pub(super) fn set(deadline: Instant, waker: &Waker) -> u64 {
    let mut alarms = ALARMS.lock();
    alarms.next_id += 1;
    let id = alarms.next_id;
    alarms.wakers.insert((deadline, id), waker.clone());
    match alarms.next_look {
        Some(look) if look <= deadline => {}
        Some(_) => drop(EARLIER_ALARM.notify_one()),
        None => {
            thread::Builder::new()
                .name("lamellar-timer".into())
                .spawn(ring)
                .expect("cannot start the timer thread");
            alarms.next_look = Some(deadline);
        }
    }
    id
}

pub(super) fn cancel(deadline: Instant, id: u64) {
    // Dropped after the lock is released, since a waker may own a task.
    let _waker = ALARMS.lock().wakers.remove(&(deadline, id));
}

fn ring() {
    let mut alarms = ALARMS.lock();
    let mut lingered = false;
    loop {
        let now = Instant::now();
        let first = alarms.wakers.first_entry();
        let is_empty = first.is_none();
        let look = match first {
            Some(due) if due.key().0 <= now => {
                let waker = due.remove();
                MutexGuard::unlocked(&mut alarms, || waker.wake());
                continue;
            }
            Some(next) => next.key().0,
            None if lingered => break,
            None => now + LINGER,
        };
        alarms.next_look = Some(look);
        lingered = EARLIER_ALARM.wait_until(&mut alarms, look).timed_out() && is_empty;
    }
    alarms.next_look = None;
}
