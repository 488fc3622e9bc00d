//! Puts, gets and atomics, which the provider carries out on registered memory.

use std::sync::Arc;

use super::Ofi;
use super::operation::{ATOMIC_LEN, Operation, Work};
use super::registration::Remote;
use super::shared::Shared;
use super::state::EndpointState;
use crate::contract::memory::{Access, Done, Exposed, Memory, Pages, Width, Window, exposed};
use crate::contract::{Error, ErrorKind, Result};
use crate::control::{Fields, wire};
use crate::transports::Network;

/// Without hardware each access costs system calls of its own, so shorter ones do better in a batch.
const SHORTEST_IN_SOFTWARE: usize = 16 << 10;

impl Network for Ofi {
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>> {
        let expose =
            |state: &mut EndpointState| state.buffers.expose(&mut state.endpoint, pages.clone());
        let start = self.shared.with(expose).ok_or_else(closed)??;
        let key = wire::encode(&[start.address, start.key, pages.len() as u64], &[]);
        let shared = self.shared.clone();
        Ok(exposed(pages, key, move |pages| _ = shared.with(|state| state.buffers.withdraw(pages))))
    }
}

impl Memory for Ofi {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        self.register(Pages::zeroed(len)?)
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let unknown = || Error::config("this is not a key to exposed memory");
        let parse = |mut fields: Fields<'_>| {
            let (address, key, len) = (fields.number()?, fields.number()?, fields.size()?);
            address.checked_add(len as u64).map(|_| (Remote { address, key }, len))
        };
        let (start, len) = parse(Fields(key)).filter(|_| pe < self.num_pes).ok_or_else(unknown)?;
        if pe == self.my_pe {
            let own = self.shared.with(|state| state.buffers.exposed_under(start.key));
            return Ok(Box::new(own.ok_or_else(closed)?.ok_or_else(unknown)?));
        }
        if let Some(how) = self.shared.with(|state| state.departure_of(pe).cloned()).flatten() {
            return Err(how.as_error(pe));
        }
        let (shared, has_atomics) = (self.shared.clone(), self.has_atomics);
        let shortest = if self.is_hardware { 0 } else { SHORTEST_IN_SOFTWARE };
        Ok(Box::new(RemoteWindow { shared, pe, start, len, shortest, has_atomics }))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::PeerFailed, "this PE has left its job")
}

struct RemoteWindow {
    shared: Arc<Shared>,
    pe: usize,
    start: Remote,
    len: usize,
    shortest: usize,
    has_atomics: bool,
}

impl RemoteWindow {
    /// Checked here, because a provider answers a bad access by hanging up, or not at all.
    fn locate(&self, at: usize, len: usize, alignment: usize) -> Result<Remote> {
        if at > self.len || len > self.len - at || !at.is_multiple_of(alignment) {
            let message =
                format!("{len} bytes at offset {at} are misaligned or do not fit in {}", self.len);
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        Ok(Remote { address: self.start.address + at as u64, ..self.start })
    }

    /// `None` if there is nothing to move.
    fn prepare(
        &self,
        state: &mut EndpointState,
        at: usize,
        access: Access<'_>,
    ) -> Result<Option<Operation>> {
        let (len, alignment) = match &access {
            Access::Write(bytes) => (bytes.len(), 1),
            Access::Put(pages) | Access::Get(pages) => (pages.len(), 1),
            Access::Atomic(..) if !self.has_atomics => {
                return Err(Error::config("this provider's atomics are not used"));
            }
            Access::Atomic(Width::U32, _) => (4, 4),
            Access::Atomic(Width::U64, _) => (8, 8),
        };
        let remote = self.locate(at, len, alignment)?;
        if let Some(how) = state.departure_of(self.pe) {
            return Err(how.as_error(self.pe));
        }
        let EndpointState { buffers, endpoint, .. } = state;
        let longest = endpoint.caps.longest_transfer;
        if len > longest {
            let message = format!("the provider moves at most {longest} bytes at once, not {len}");
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        let (work, buffer, len) = match access {
            _ if len == 0 => return Ok(None),
            Access::Write(bytes) => {
                let buffer = buffers.take(endpoint, len)?;
                buffer.pages.write(0, bytes)?;
                (Work::Write(remote), buffer, len)
            }
            Access::Put(from) => (Work::Write(remote), buffers.around(endpoint, from)?, len),
            Access::Get(into) => (Work::Read(remote), buffers.around(endpoint, into)?, len),
            Access::Atomic(width, op) => {
                (Work::Atomic(remote, width, op), buffers.take(endpoint, ATOMIC_LEN)?, ATOMIC_LEN)
            }
        };
        Ok(Some(Operation { pe: self.pe, work, buffer, len, done: None, age: 0 }))
    }
}

impl Window for RemoteWindow {
    fn shortest_worthwhile(&self) -> usize {
        self.shortest
    }

    fn has_atomics(&self) -> bool {
        self.has_atomics
    }

    fn start(&self, at: usize, access: Access<'_>, done: Done) {
        let mut done = Some(done);
        let outcome = self.shared.with(|state| {
            if let Some(operation) = self.prepare(state, at, access)? {
                state.submit(Operation { done: done.take(), ..operation });
            }
            Ok(0)
        });
        if let Some(done) = done {
            done(outcome.unwrap_or_else(|| Err(closed())));
        }
    }
}
