//! Stops a forked child from using or dropping its copy of a transport or a bootstrap.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crate::contract::memory::{Access, Done, Exposed, Memory, Pages, Window};
use crate::contract::{Bootstrap, Departure, Error, ErrorKind, Event, Lamellae, Result};
use crate::sys::fork::{generation, watch};

const UNREACHABLE: &str = "cannot be reached from a forked child of a PE";
/// A child has nothing to wait for, so its `wait` only keeps a loop from spinning.
const CHILD_SLEEP: Duration = Duration::from_millis(10);

/// Forwards calls in the process that made it. In a forked child they fail, and `T` is leaked.
pub(crate) struct ForkGuard<T> {
    inner: ManuallyDrop<T>,
    generation: u32,
    /// Whether a child's poll has reported every peer as lost.
    has_reported: AtomicBool,
}

impl<T> ForkGuard<T> {
    pub(crate) fn new(inner: T) -> Self {
        watch();
        let (inner, has_reported) = (ManuallyDrop::new(inner), AtomicBool::new(false));
        Self { inner, generation: generation(), has_reported }
    }

    /// The value, or `None` in a forked child.
    #[inline]
    fn own(&self) -> Option<&T> {
        (self.generation == generation()).then_some(&self.inner)
    }
}

impl<T> Drop for ForkGuard<T> {
    fn drop(&mut self) {
        if self.own().is_some() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

#[cold]
fn forked() -> Error {
    Error::new(ErrorKind::PeerFailed, format!("the job {UNREACHABLE}"))
}

impl<L: Lamellae> ForkGuard<L> {
    #[cold]
    #[inline(never)]
    fn report_peers_lost(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        if !self.has_reported.swap(true, Relaxed) {
            for pe in (0..self.num_pes()).filter(|&pe| pe != self.my_pe()) {
                on_event(Event::Departed { pe, how: Departure::Unreachable(UNREACHABLE.into()) });
            }
        }
    }
}

impl<L: Lamellae> Lamellae for ForkGuard<L> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn my_pe(&self) -> usize {
        self.inner.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.inner.num_pes()
    }

    fn max_batch(&self) -> usize {
        self.inner.max_batch()
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.own().is_none_or(|inner| inner.try_send(pe, parts))
    }

    fn prepare_send(&self, pe: usize) {
        self.inner.prepare_send(pe);
    }

    fn staged_len(&self, pe: usize) -> Option<usize> {
        self.inner.staged_len(pe)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        self.own().map_or(0, |inner| inner.try_stage(pes, head, body))
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        match self.own() {
            Some(inner) => inner.poll(on_event),
            None => self.report_peers_lost(on_event),
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        match self.own() {
            Some(inner) => inner.wait(limit),
            None => thread::sleep(limit.unwrap_or(CHILD_SLEEP).min(CHILD_SLEEP)),
        }
    }

    fn yield_now(&self) {
        self.own().map_or_else(thread::yield_now, L::yield_now);
    }

    fn shares_core(&self, pe: usize) -> Option<bool> {
        self.inner.shares_core(pe)
    }

    fn is_running(&self, pe: usize) -> bool {
        self.inner.is_running(pe)
    }

    fn wake(&self) {
        if let Some(inner) = self.own() {
            inner.wake();
        }
    }

    fn close(&self, how: &Departure) {
        if let Some(inner) = self.own() {
            inner.close(how);
        }
    }

    fn pull(&self, pe: usize, address: usize, into: &mut [u8]) -> bool {
        self.own().is_some_and(|inner| inner.pull(pe, address, into))
    }

    fn readable_process(&self, pe: usize) -> Option<u32> {
        self.own()?.readable_process(pe)
    }

    fn multicast_pages(&self) -> Option<Pages> {
        self.own()?.multicast_pages()
    }

    fn memory(&self) -> Option<&dyn Memory> {
        self.inner.memory().map(|_| self as _)
    }
}

impl<L: Lamellae> Memory for ForkGuard<L> {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        let memory = self.own().and_then(L::memory).ok_or_else(forked)?;
        Ok(Box::new(ForkGuard::new(memory.expose(len)?)))
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let memory = self.own().and_then(L::memory).ok_or_else(forked)?;
        Ok(Box::new(ForkGuard::new(memory.attach(pe, key)?)))
    }
}

impl Exposed for ForkGuard<Box<dyn Exposed>> {
    fn pages(&self) -> &Pages {
        self.inner.pages()
    }

    fn key(&self) -> Vec<u8> {
        self.inner.key()
    }
}

impl Window for ForkGuard<Box<dyn Window>> {
    fn mapped(&self) -> Option<&Pages> {
        self.own()?.mapped()
    }

    fn shortest_worthwhile(&self) -> usize {
        self.inner.shortest_worthwhile()
    }

    fn has_atomics(&self) -> bool {
        self.inner.has_atomics()
    }

    fn start(&self, at: usize, access: Access<'_>, done: Done) {
        match self.own() {
            Some(inner) => inner.start(at, access, done),
            None => done(Err(forked())),
        }
    }
}

impl Bootstrap for ForkGuard<Box<dyn Bootstrap>> {
    fn my_pe(&self) -> usize {
        self.inner.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.inner.num_pes()
    }

    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.own().ok_or_else(forked)?.all_gather(mine, limit)
    }

    fn announce_failure(&self, reason: &str) {
        if let Some(inner) = self.own() {
            inner.announce_failure(reason);
        }
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        self.own()?.as_any()
    }
}
