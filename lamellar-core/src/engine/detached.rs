//! Blocking work whose `Task` has been dropped, and which shutting down waits for.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::Engine;
use super::waits::Waiting;
use crate::base::lock::Lock;
use crate::base::records::{Site, Subject};
use crate::base::wakers::WaitList;

#[derive(Default)]
pub(crate) struct DetachedWork(Lock<List>);

#[derive(Default)]
struct List {
    /// Where each piece that has not ended was spawned, by its number.
    running: BTreeMap<u64, Site>,
    total: u64,
    waiters: WaitList,
}

/// Keeps one piece of work on the list until it is dropped.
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
    /// How many pieces have ever been detached.
    pub(crate) fn total(&self) -> u64 {
        self.0.lock().total
    }

    /// Where the oldest piece that has not ended was spawned.
    pub(crate) fn oldest(&self) -> Option<Site> {
        self.0.lock().running.values().next().copied()
    }
}

/// Waits until no detached work is running, and gives the total that has then ended.
pub(crate) async fn await_detached_work(engine: &Engine) -> u64 {
    let waiting = Waiting::new(engine);
    poll_fn(|cx| {
        let mut list = engine.detached.0.lock();
        let Some(&site) = list.running.values().next() else { return Poll::Ready(list.total) };
        list.waiters.add(cx.waker());
        drop(list);
        waiting.on(Subject::DetachedWork(site));
        Poll::Pending
    })
    .await
}
