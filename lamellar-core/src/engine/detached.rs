//! Tracks blocking jobs whose `Task` has been dropped, so that shutdown can wait for them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::Engine;
use super::waits::Waiting;
use crate::base::IdMap;
use crate::base::lock::Lock;
use crate::base::records::{Site, Subject};
use crate::base::wakers::WaitList;

#[derive(Default)]
pub(crate) struct DetachedWork(Lock<List>);

#[derive(Default)]
struct List {
    /// The spawn site of each running job, by job number.
    running: IdMap<u64, Site>,
    total: u64,
    waiters: WaitList,
}

impl List {
    fn oldest(&self) -> Option<Site> {
        self.running.iter().min_by_key(|&(number, _)| number).map(|(_, &site)| site)
    }
}

/// Keeps one job on the list until dropped.
pub(crate) struct Listed(Arc<Engine>, u64);

impl Listed {
    pub(crate) fn new(engine: &Arc<Engine>, site: Site) -> Self {
        let list = &mut *engine.detached.0.lock();
        list.total += 1;
        list.running.insert(list.total, site);
        Self(engine.clone(), list.total)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut list = self.0.detached.0.lock();
        list.running.remove(&self.1);
        let _woken = list.waiters.take();
        drop(list);
    }
}

impl DetachedWork {
    /// How many jobs have ever been detached.
    pub(crate) fn total(&self) -> u64 {
        self.0.lock().total
    }

    /// The spawn site of the oldest running job.
    pub(crate) fn oldest(&self) -> Option<Site> {
        self.0.lock().oldest()
    }
}

/// Waits until no detached job is running, and returns how many have finished.
pub(crate) async fn await_detached_work(engine: &Engine) -> u64 {
    let waiting = Waiting::new(engine);
    poll_fn(|cx| {
        let mut list = engine.detached.0.lock();
        let Some(site) = list.oldest() else { return Poll::Ready(list.total) };
        list.waiters.add(cx.waker());
        drop(list);
        waiting.on(Subject::DetachedWork(site));
        Poll::Pending
    })
    .await
}
