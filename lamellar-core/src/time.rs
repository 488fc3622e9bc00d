//! Sleeping and time limits, on any executor.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Error, ErrorKind, Result};

/// Waits until `duration` has passed since this call, without holding a thread.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Send + Sync + 'static {
    Sleep::new(duration)
}

/// Awaits `future` for at most `limit`, and then drops it. To await it again later, pin it and pass
/// a reference.
///
/// # Errors
/// [`Timeout`](ErrorKind::Timeout), if the limit passes first.
pub fn timeout<F: Future>(limit: Duration, future: F) -> impl Future<Output = Result<F::Output>> {
    let mut expiry = Sleep::new(limit);
    async move {
        let mut future = pin!(future);
        poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(&mut expiry).poll(cx).map(|()| {
                Err(Error::new(
                    ErrorKind::Timeout,
                    format!("the time limit of {limit:?} has passed"),
                ))
            }),
        })
        .await
    }
}

pub(crate) struct Sleep {
    /// `None` is too far away to represent.
    deadline: Option<Instant>,
    alarm_id: Option<u64>,
}

impl Sleep {
    pub(crate) fn new(duration: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(duration), alarm_id: None }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        self.alarm_id = Some(set_alarm(deadline, self.alarm_id, cx.waker()));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(key) = self.deadline.zip(self.alarm_id) {
            // Dropped after the lock is released, since a waker may own a task.
            let _waker = ALARMS.lock().wakers.remove(&key);
        }
    }
}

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

fn set_alarm(deadline: Instant, id: Option<u64>, waker: &Waker) -> u64 {
    let mut alarms = ALARMS.lock();
    alarms.next_id += 1;
    let id = id.unwrap_or(alarms.next_id);
    let _replaced = alarms.wakers.insert((deadline, id), waker.clone());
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
    drop(alarms);
    id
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
