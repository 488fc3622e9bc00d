//! Telling a PE that data has arrived, and sleeping until told.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::atomics::AtomicNumber;
use super::input::RdmaInput;
use super::service::Sleepers;
use super::view::MemoryRegion;
use crate::base::records::Subject;
use crate::base::time::Sleep;
use crate::engine::departure;
use crate::engine::waits::{Waiting, at_caller};
use crate::{Remote, Result};

/// How often the item is polled before going to sleep: about a microsecond's worth.
const SPINS: usize = 200;

/// How often a sleeper looks anyway, for a write through `as_atomics` or a raw slice.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What [`put_with_signal`](MemoryRegion::put_with_signal) does to a word once its data is in place.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// use lamellar::{SharedMemoryRegion, Signal};
///
/// let data = SharedMemoryRegion::<f32>::new(&world, 2).await?;
/// let flag = SharedMemoryRegion::<u64>::new(&world, 1).await?;
/// let next = (world.my_pe() + 1) % world.num_pes();
/// data.put_with_signal(next, 0, [1.0, 2.0], Signal::set(&flag, 0, 1)).await?;
/// flag.wait_until(0, |flag| flag == 1).await?;
/// assert_eq!(data.read_local(..)?, [1.0, 2.0]);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    words: &'a MemoryRegion<u64>,
    at: usize,
    value: u64,
    adds: bool,
}

impl<'a> Signal<'a> {
    /// Sets the item at `at` of `words` to `value`.
    pub fn set(words: &'a MemoryRegion<u64>, at: usize, value: u64) -> Self {
        Self { words, at, value, adds: false }
    }

    /// Adds `value` to the item at `at` of `words`.
    pub fn add(words: &'a MemoryRegion<u64>, at: usize, value: u64) -> Self {
        Self { words, at, value, adds: true }
    }
}

impl<T: Remote> MemoryRegion<T> {
    /// [Puts](Self::put) `data`, and then gives `signal` on the same PE. Whoever sees the signal
    /// sees the data.
    #[track_caller]
    pub fn put_with_signal<'a>(
        &self,
        pe: usize,
        at: usize,
        data: impl Into<RdmaInput<'a, T>>,
        signal: Signal<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        let put = self.put(pe, at, data);
        at_caller(async move {
            let Signal { words, at, value, adds } = signal;
            let rank = words.team().rank_of_member(self.part().member(pe)?.pe)?;
            words.offset_of(at, 1).and(words.part().member(rank))?;
            put.await?;
            if adds {
                words.fetch_add(rank, at, value).await.map(drop)
            } else {
                words.store(rank, at, value).await
            }
        })
    }
}

impl<T: AtomicNumber> MemoryRegion<T> {
    /// Sleeps until this PE's item at `at` meets `condition`, and returns it.
    ///
    /// Any put or atomic wakes it. A value that is soon overwritten may be missed.
    ///
    /// # Errors
    /// Also if any member of the team fails, since that may be the one that would have written.
    #[track_caller]
    pub fn wait_until(
        &self,
        at: usize,
        condition: impl FnMut(T) -> bool + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        at_caller(self.wait_for_writer(None, at, condition))
    }

    /// As [`wait_until`](Self::wait_until), for an item that only the member `writer` changes. No
    /// other's failure ends the wait.
    #[track_caller]
    pub fn wait_until_from(
        &self,
        writer: usize,
        at: usize,
        condition: impl FnMut(T) -> bool + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        at_caller(self.wait_for_writer(Some(writer), at, condition))
    }

    async fn wait_for_writer(
        &self,
        writer: Option<usize>,
        at: usize,
        mut condition: impl FnMut(T) -> bool + Send,
    ) -> Result<T> {
        let writer = writer.map(|rank| self.team().to_world(rank)).transpose()?;
        let (part, offset) = (self.part(), self.offset_of(at, 1)?);
        let (team, (_, pages)) = (part.team.group(), part.local()?);
        let mut look = || {
            super::atomics::load(pages, offset)
                .map(|item| condition(item).then_some(item))
                .transpose()
        };
        if let Some(item) = (0..SPINS).find_map(|_| look()) {
            return item;
        }
        let engine = &**part.team.engine();
        let waiting = Waiting::new(engine);
        let mut timer = Sleep::watchdog(LOOK_AGAIN);
        poll_fn(|cx| {
            if let Some(item) = look() {
                return Poll::Ready(item);
            }
            team.slot::<Sleepers>().add(cx.waker());
            part.set_sleep_flag(pages);
            let failure = writer.map_or_else(
                || team.failed_member().cloned(),
                |pe| departure::failure_of(engine, pe),
            );
            if let Some(outcome) = look().or(failure.map(Err)) {
                return Poll::Ready(outcome);
            }
            while Pin::new(&mut timer).poll(cx).is_ready() {
                timer = Sleep::watchdog(LOOK_AGAIN);
            }
            waiting.on(Subject::Item { at });
            engine.about_to_wait();
            Poll::Pending
        })
        .await
    }
}
