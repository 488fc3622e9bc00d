//! The table of what this PE is waiting for, used to explain stalls.
//!
//! A call has an entry in the table while it waits. The table reads no clock: the stall detector
//! scans it periodically, and records when it first saw each entry.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::discriminant;
use std::ops::Deref;
use std::panic::Location;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use crate::base::lock::Lock;
use crate::base::records::{Age, Moment, Place, Site, Subject};

#[derive(Default)]
pub(crate) struct Waits(Lock<Table>);

#[derive(Default)]
struct Table {
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
}

pub(crate) struct Entry {
    subject: Subject,
    site: Place,
    age: Age,
    /// When the wait for this subject began, if it is being timed.
    since: Option<Moment>,
}

impl Entry {
    #[inline]
    fn stop_timing(&mut self, engine: &Engine) {
        if let Some((since, timer)) = self.since.take().zip(engine.timer.get()) {
            timer.end_wait(self.subject, self.site, since);
        }
    }
}

/// One call's slot in the table. The owner must call [`end`](Self::end).
pub(crate) struct Wait {
    site: Site,
    /// The entry's index plus 1, or 0 if there is none. Atomic only so that the parts of a future can
    /// share it.
    slot: AtomicUsize,
}

impl Wait {
    #[inline]
    #[track_caller]
    pub(crate) fn new() -> Self {
        Self::at(Location::caller())
    }

    #[inline]
    pub(crate) fn at(site: Site) -> Self {
        Self { site, slot: AtomicUsize::new(0) }
    }

    pub(crate) fn site(&self) -> Place {
        OUTERMOST.get().unwrap_or(self.site)
    }

    /// Enters the call in the table, or changes what it waits for.
    pub(crate) fn on(&self, engine: &Engine, subject: Subject) {
        if engine.is_forked() {
            return;
        }
        let site = self.site();
        let table = &mut *engine.waits.0.lock();
        let index = self.slot.load(Relaxed).checked_sub(1).or_else(|| table.vacant.pop());
        let index = index.unwrap_or_else(|| {
            table.entries.push(None);
            table.entries.len() - 1
        });
        let fresh = Entry { subject, site, age: Age::default(), since: None };
        let entry = table.entries[index].get_or_insert(fresh);
        if let Some(timer) = engine.timer.get() {
            if discriminant(&entry.subject) != discriminant(&subject) {
                entry.stop_timing(engine);
            }
            // A collective times its whole call itself, and a pending handler does not count as a
            // wait.
            if !matches!(subject, Subject::Collective { .. } | Subject::Handler { .. }) {
                entry.since.get_or_insert_with(|| timer.begin_wait(subject));
            }
        }
        (entry.subject, entry.site) = (subject, site);
        self.slot.store(index + 1, Relaxed);
    }

    #[inline]
    pub(crate) fn is_entered(&self) -> bool {
        self.slot.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn end(&self, engine: &Engine) {
        if let Some(index) = self.slot.load(Relaxed).checked_sub(1) {
            self.slot.store(0, Relaxed);
            engine.waits.vacate(engine, index);
        }
    }
}

impl Waits {
    pub(crate) fn visit(&self, mut visit: impl FnMut(Subject, Place, &mut Age)) {
        for Entry { subject, site, age, .. } in self.0.lock().entries.iter_mut().flatten() {
            visit(*subject, *site, age);
        }
    }

    fn vacate(&self, engine: &Engine, index: usize) {
        if engine.is_forked() {
            return;
        }
        let table = &mut *self.0.lock();
        if let Some(entry) = &mut table.entries[index] {
            entry.stop_timing(engine);
        }
        table.entries[index] = None;
        table.vacant.push(index);
    }
}

/// A [`Wait`] that ends when it is dropped.
pub(crate) struct Waiting<E: Deref<Target = Engine>> {
    engine: E,
    wait: Wait,
}

impl<E: Deref<Target = Engine>> Waiting<E> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(engine: E) -> Self {
        Self { engine, wait: Wait::new() }
    }

    #[inline]
    pub(crate) fn on(&self, subject: Subject) {
        self.wait.on(&self.engine, subject);
    }

    #[inline]
    pub(crate) fn end(&self) {
        self.wait.end(&self.engine);
    }
}

impl<E: Deref<Target = Engine>> Drop for Waiting<E> {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

thread_local! {
    /// The site of the outermost `at_caller` that this thread is polling.
    static OUTERMOST: Cell<Option<Place>> = const { Cell::new(None) };
}

/// Makes stall reports attribute every wait inside `future` to the caller's source location.
///
/// A library that builds one operation from several calls uses it in a `#[track_caller]` function,
/// so that a report points at its user's code.
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{Result, Team, at_caller};
///
/// #[track_caller]
/// fn pass(team: &Team, to: usize, from: usize) -> impl Future<Output = Result<u8>> {
///     at_caller(async move {
///         let mut token = [0];
///         team.receive_slice(from, 0, &mut token).await?;
///         team.send_slice(to, 0, &token).await.map(|()| token[0])
///     })
/// }
/// ```
#[track_caller]
pub fn at_caller<F: Future>(future: F) -> impl Future<Output = F::Output> {
    at_site(Location::caller(), future)
}

/// As [`at_caller`], for any place.
pub async fn at_site<F: Future>(site: Place, future: F) -> F::Output {
    struct Restore(Option<Place>);

    impl Drop for Restore {
        fn drop(&mut self) {
            OUTERMOST.set(self.0);
        }
    }

    let mut future = pin!(future);
    poll_fn(|cx| {
        let outer = Restore(OUTERMOST.get());
        OUTERMOST.set(outer.0.or(Some(site)));
        future.as_mut().poll(cx)
    })
    .await
}
