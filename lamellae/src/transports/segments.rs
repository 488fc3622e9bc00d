//! A table of exposed memory, for the transports that serve puts and gets in software.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::contract::memory::{Exposed, Pages, exposed};
use crate::control::wire;
use crate::sys::IdMap;

#[derive(Default)]
pub(super) struct Segments {
    table: Arc<Mutex<IdMap<u64, Pages>>>,
    next_id: AtomicU64,
}

impl Segments {
    /// Adds `pages` until the result is dropped. Its key is an id that is never reused.
    pub(super) fn expose(&self, pages: Pages) -> Box<dyn Exposed> {
        let (id, table) = (self.next_id.fetch_add(1, Relaxed), self.table.clone());
        table.lock().insert(id, pages.clone());
        exposed(pages, wire::encode(&[id], &[]), move |_| _ = table.lock().remove(&id))
    }

    pub(super) fn get(&self, id: u64) -> Option<Pages> {
        self.table.lock().get(&id).cloned()
    }
}
