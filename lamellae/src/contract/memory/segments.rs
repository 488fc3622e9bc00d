//! A table of exposed memory, for the transports that serve puts and gets in software or within one process.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::contract::memory::{Exposed, Pages, Window, exposed};
use crate::contract::{Error, Result};
use crate::sys::IdMap;

#[derive(Default)]
pub(crate) struct Segments {
    table: Arc<Mutex<IdMap<u64, Pages>>>,
    next_id: AtomicU64,
}

impl Segments {
    /// Adds `pages` until the result is dropped. Its key is an id that is never reused.
    pub(crate) fn expose(&self, pages: Pages) -> Box<dyn Exposed> {
        let (id, table) = (self.next_id.fetch_add(1, Relaxed), self.table.clone());
        table.lock().insert(id, pages.clone());
        exposed(pages, id.to_le_bytes().into(), move |_| _ = table.lock().remove(&id))
    }

    /// The id in a key of `pe`.
    pub(crate) fn id_of(key: &[u8], pe: usize, num_pes: usize) -> Result<u64> {
        key.try_into().ok().map(u64::from_le_bytes).filter(|_| pe < num_pes).ok_or_else(unknown)
    }

    pub(crate) fn own_window(&self, id: u64) -> Result<Box<dyn Window>> {
        Ok(Box::new(self.get(id).ok_or_else(unknown)?))
    }

    pub(crate) fn get(&self, id: u64) -> Option<Pages> {
        self.table.lock().get(&id).cloned()
    }
}

fn unknown() -> Error {
    Error::config("this is not a key to exposed memory")
}
