//! Long puts and gets, which MPI moves straight to and from exposed memory.

use std::sync::Arc;

use super::{Mpi, Shared};
use crate::contract::memory::Segments;
use crate::contract::memory::{Access, Done, Exposed, Memory, Pages, Window};
use crate::contract::{Error, Result};
use crate::libmpi::Buffer;
use crate::transports::Network;
use crate::transports::SHORTEST_WORTHWHILE;

impl Network for Mpi {
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>> {
        Ok(self.shared.segments.expose(pages))
    }
}

impl Memory for Mpi {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        self.register(Pages::zeroed(len)?)
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let segment = Segments::id_of(key, pe, self.num_pes)?;
        if let Some(how) = self.shared.state.lock().departure_of(pe) {
            return Err(how.as_error(pe));
        }
        if pe == self.my_pe {
            return self.shared.segments.own_window(segment);
        }
        Ok(Box::new(RemoteWindow { shared: self.shared.clone(), pe, segment }))
    }
}

struct RemoteWindow {
    shared: Arc<Shared>,
    pe: usize,
    segment: u64,
}

impl Window for RemoteWindow {
    fn shortest_worthwhile(&self) -> usize {
        SHORTEST_WORTHWHILE
    }

    fn start(&self, at: usize, access: Access<'_>, done: Done) {
        let (is_put, len, buffer) = match access {
            Access::Write(bytes) => (true, bytes.len(), Buffer::Bytes(bytes.to_vec())),
            Access::Put(from) => (true, from.len(), Buffer::Pages(from)),
            Access::Get(into) => (false, into.len(), Buffer::Pages(into)),
            Access::Atomic(..) => return done(Err(Error::config("`mpi` has no atomics"))),
        };
        if len > i32::MAX as usize {
            return done(Err(Error::config("`mpi` takes accesses of less than 2 GiB")));
        }
        // An empty reply would stand for a refusal.
        if len == 0 {
            return done(Ok(0));
        }
        let place = [self.segment, at as u64, len as u64];
        if let Err((done, error)) =
            self.shared.with(|state| state.access(self.pe, place, is_put, buffer, done))
        {
            done(Err(error));
        }
    }
}
