//! Registers memory with the provider.

use std::ptr::null_mut;

use super::abi::*;
use super::endpoint::Endpoint;
use super::object::Object;
use crate::contract::memory::Pages;
use crate::contract::{Context, Result};
use crate::sys::random;

const LOCAL_ACCESS: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    ThisPe,
    Peers,
}

/// A place in a peer's memory, as the provider names it.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub(super) address: u64,
    pub(super) key: u64,
}

/// A memory region. Drop it under the `EndpointState`'s lock, and before the endpoint.
pub(super) struct Registration {
    /// `None` only while it is dropped.
    region: Option<Object<fid_mr>>,
    pub(super) pages: Pages,
    pub(super) start: Remote,
}

impl Registration {
    pub(super) fn new(endpoint: &mut Endpoint, pages: Pages, scope: Scope) -> Result<Self> {
        let (domain, caps, len) = (&endpoint.domain, endpoint.caps, pages.len());
        let remote = if scope == Scope::Peers { FI_REMOTE_READ | FI_REMOTE_WRITE } else { 0 };
        let (access, start) = (LOCAL_ACCESS | remote, pages.as_ptr().cast());
        let mut keys_left = 8;
        let region = loop {
            // The key is all that guards the memory. A provider that picks its own ignores this.
            let key = u64::from_ne_bytes(random::bytes().cannot("make a key")?) & caps.key_mask;
            // SAFETY: the domain is open, and the pages stay mapped while the region is.
            let opened = unsafe {
                let register = (*(*domain.as_ptr()).mr).reg;
                Object::open(|out| {
                    register(domain.fid(), start, len, access, 0, key, 0, out, null_mut())
                })
            };
            match opened {
                Ok(region) => break region,
                Err(code) if code == -FI_ENOKEY && keys_left > 0 => keys_left -= 1,
                Err(code) => {
                    let action = format!("register {len} bytes (see to `ulimit -l`)");
                    return Err(endpoint.library.error(code, action));
                }
            }
        };
        if caps.needs_binding {
            endpoint.library.check(region.bind(endpoint.ep(), 0), "bind memory to its endpoint")?;
            endpoint.library.check(region.enable(), "enable registered memory")?;
        }
        // SAFETY: the region is open.
        let key = unsafe { (*region.as_ptr()).key };
        if scope == Scope::Peers && key == FI_KEY_NOTAVAIL {
            return Err(endpoint.library.error(FI_ENOKEY, "give a key to registered memory"));
        }
        let address = if caps.has_virtual_addresses { start.addr() as u64 } else { 0 };
        Ok(Self { region: Some(region), pages, start: Remote { address, key } })
    }

    pub(super) fn covers(&self, pages: &Pages) -> bool {
        let at = pages.as_ptr().addr().checked_sub(self.pages.as_ptr().addr());
        at.is_some_and(|at| self.pages.address(at, pages.len()).is_some())
    }

    pub(super) fn descriptor(&self) -> Any {
        // SAFETY: the region is open.
        self.region.as_ref().map_or(null_mut(), |region| unsafe { (*region.as_ptr()).mem_desc })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(Err(region)) = self.region.take().map(Object::close) {
            // Peers can still reach it, so it must stay mapped.
            std::mem::forget((region, self.pages.clone()));
        }
    }
}
