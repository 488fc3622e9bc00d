//! Exposed memory, which peers reach only through the network.

use super::Network;
use super::end::End;
use crate::contract::memory::{Access, AtomicOp, Done, Exposed, Memory, Pages, Width, Window};
use crate::contract::{Departure, Error, Result};

struct RemoteWindow {
    network: Network,
    source: usize,
    target: usize,
    pages: Pages,
}

/// An access that has started.
pub(super) struct RmaOp {
    pub(super) source: usize,
    pub(super) target: usize,
    pub(super) done: Done,
    pages: Pages,
    at: usize,
    work: Work,
}

enum Work {
    Write(Vec<u8>),
    Put(Pages),
    Get(Pages),
    Atomic(Width, AtomicOp),
}

impl RmaOp {
    pub(super) fn len(&self) -> usize {
        match &self.work {
            Work::Write(bytes) => bytes.len(),
            Work::Put(local) | Work::Get(local) => local.len(),
            Work::Atomic(..) => 0,
        }
    }

    pub(super) fn apply(&self) -> Result<u64> {
        let Self { pages, at, .. } = self;
        match &self.work {
            Work::Write(bytes) => pages.write(*at, bytes).map(|()| 0),
            Work::Put(from) => pages.copy_from(*at, from, 0, from.len()).map(|()| 0),
            Work::Get(into) => into.copy_from(0, pages, *at, into.len()).map(|()| 0),
            Work::Atomic(width, op) => pages.atomic(*at, *width, *op),
        }
    }
}

impl Memory for End {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        Ok(self.network.0.segments.expose(Pages::zeroed(len)?))
    }

    fn attach(&self, target: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let unknown = || Error::config(format!("PE {target} has exposed no such memory"));
        let id = key.try_into().map(u64::from_le_bytes).map_err(|_| unknown())?;
        let pages = self.network.0.segments.get(id).ok_or_else(unknown)?;
        let (network, source) = (self.network.clone(), self.my_pe);
        Ok(Box::new(RemoteWindow { network, source, target, pages }))
    }
}

impl Window for RemoteWindow {
    fn has_atomics(&self) -> bool {
        true
    }

    fn start(&self, at: usize, access: Access<'_>, done: Done) {
        let work = match access {
            Access::Write(bytes) => Work::Write(bytes.into()),
            Access::Put(from) => Work::Put(from),
            Access::Get(into) => Work::Get(into),
            Access::Atomic(width, op) => Work::Atomic(width, op),
        };
        let Self { source, target, .. } = *self;
        let mut state = self.network.0.state.lock();
        if state.pes[source].is_gone {
            drop(state);
            return done(Err(Departure::Goodbye.as_error(source)));
        }
        state.start_rma(RmaOp { source, target, done, pages: self.pages.clone(), at, work });
    }
}
