//! Sleeping and time limits, on any executor. In a [simulation](crate::sim), time is virtual.

mod alarms;
pub(crate) mod virtual_clock;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use virtual_clock::VirtualClock;

use crate::{Error, ErrorKind, Result};

/// The present: the system's, or in a simulation the virtual one.
pub fn now() -> Instant {
    virtual_clock::with_current(|clock| clock.now()).unwrap_or_else(Instant::now)
}

/// The time on a clock that all PEs share, as far as their hosts' clocks agree.
pub(crate) fn since_epoch() -> Duration {
    let real = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    virtual_clock::with_current(|clock| clock.elapsed()).unwrap_or_else(real)
}

/// Waits until `duration` has passed since this call, without holding a thread.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Send + Sync + 'static {
    Sleep::new(duration)
}

/// Awaits `future` for at most `limit`, and then drops it. To await it again later, pin it and pass
/// a reference.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// use std::time::Duration;
/// use lamellar::time::{sleep, timeout};
///
/// let late = timeout(Duration::from_millis(1), sleep(Duration::MAX)).await;
/// assert_eq!(late.unwrap_err().kind(), lamellar::ErrorKind::Timeout);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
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
    /// `None` if the deadline is too far away to represent.
    deadline: Option<Instant>,
    alarm: Option<Alarm>,
    is_watchdog: bool,
}

#[derive(Clone, Copy)]
enum Alarm {
    Real(u64),
    Virtual(u64),
}

impl Sleep {
    fn new(duration: Duration) -> Self {
        Self { deadline: now().checked_add(duration), alarm: None, is_watchdog: false }
    }

    /// A sleep for a periodic check. It is renewed for ever, so deadlock detection ignores it.
    pub(crate) fn watchdog(duration: Duration) -> Self {
        let mut sleep = Self::new(duration);
        sleep.is_watchdog = true;
        sleep
    }

    fn cancel(&mut self) {
        match self.deadline.zip(self.alarm.take()) {
            Some((deadline, Alarm::Real(id))) => alarms::cancel(deadline, id),
            Some((deadline, Alarm::Virtual(id))) => {
                virtual_clock::with_current(|clock| clock.cancel_alarm(deadline, id));
            }
            None => {}
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        if now() >= deadline {
            return Poll::Ready(());
        }
        self.cancel();
        let simulated =
            |clock: &dyn VirtualClock| clock.set_alarm(deadline, cx.waker(), self.is_watchdog);
        self.alarm = Some(match virtual_clock::with_current(simulated) {
            Some(id) => Alarm::Virtual(id),
            None => Alarm::Real(alarms::set(deadline, cx.waker())),
        });
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.cancel();
    }
}
