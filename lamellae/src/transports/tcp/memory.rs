//! Long puts and gets, which the kernel copies straight to and from exposed memory.

use std::sync::Arc;

use super::frame::{GET, Header, PUT};
use super::outgoing::{Body, PendingAccess};
use super::{Shared, Tcp};
use crate::contract::memory::Segments;
use crate::contract::memory::{Access, Done, Exposed, Memory, Pages, Window};
use crate::contract::{Error, Result};
use crate::transports::Network;
use crate::transports::SHORTEST_WORTHWHILE;

impl Network for Tcp {
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>> {
        Ok(self.shared.connections.segments.expose(pages))
    }
}

impl Memory for Tcp {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        self.register(Pages::zeroed(len)?)
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let connections = &self.shared.connections;
        let segment = Segments::id_of(key, pe, connections.peers.len())?;
        if let Some(how) = connections.peers[pe].departure.get() {
            return Err(how.as_error(pe));
        }
        if pe == self.my_pe {
            return connections.segments.own_window(segment);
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

    fn start(&self, offset: usize, access: Access<'_>, done: Done) {
        let (kind, len, body, into) = match &access {
            Access::Write(bytes) => {
                (PUT, bytes.len(), Body::Borrowed(std::slice::from_ref(bytes)), None)
            }
            Access::Put(from) => (PUT, from.len(), Body::Pages(from.clone()), None),
            Access::Get(into) => (GET, into.len(), Body::Borrowed(&[]), Some(into.clone())),
            Access::Atomic(..) => {
                return done(Err(Error::config("`tcp` has no atomics")));
            }
        };
        let header = Header { kind, len, segment: self.segment, offset };
        let mut access = Some(PendingAccess { into, done });
        self.shared.write(self.pe, |outgoing, stream| {
            outgoing.pending.extend(access.take());
            outgoing.send(stream, header, body);
        });
        if let Some(unsent) = access {
            (unsent.done)(Err(self.shared.connections.gone(self.pe)));
        }
    }
}
