//! The local memory of operations, registered if the provider demands it.

use std::sync::Arc;

use super::abi::fi_context2;
use super::endpoint::Endpoint;
use super::frame::FRAME;
use super::registration::{Registration, Remote, Scope};
use crate::contract::memory::Pages;
use crate::contract::{BufferOwner, Result};
use crate::sys::IdMap;

/// The most bytes that are kept for reuse.
const SPARE_LIMIT: usize = 16 << 20;
/// The most buffers of one length that are kept, so that a burst of short ones leaves room for frames.
const SPARES_OF_A_LENGTH: usize = 256;

/// The length of a buffer for an atomic or a short put. Thousands may wait at once, and hardware pins each.
const SHORT: usize = 4 << 10;

/// The most buffers that leases may hold.
const LEASED_LIMIT: usize = 32;

pub(super) struct Buffer {
    pub(super) registration: Option<Arc<Registration>>,
    pub(super) pages: Pages,
    /// The provider's scratch space during an operation. A vector, unlike a box, may be moved while
    /// the provider writes to it.
    pub(super) context: Vec<fi_context2>,
    is_pooled: bool,
    /// Set once a body in the buffer has been leased.
    owner: Option<Arc<BufferOwner>>,
}

impl Buffer {
    fn is_leased(&self) -> bool {
        self.owner.as_ref().is_some_and(BufferOwner::has_leases)
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    /// Free buffers by length, which is `SHORT`, `FRAME` or a power of two.
    spare: IdMap<usize, Vec<Buffer>>,
    spare_bytes: usize,
    /// Recycled buffers that were still leased.
    leased: Vec<Buffer>,
    /// Exposed memory, in order of address.
    exposed: Vec<Exposure>,
    /// Withdrawn memory that a lost peer's put or get may still be using.
    quarantined: Vec<Pages>,
}

struct Exposure {
    registration: Arc<Registration>,
    has_seen_failure: bool,
}

impl Buffers {
    /// Returns a buffer of at least `len` bytes.
    pub(super) fn take(&mut self, endpoint: &mut Endpoint, len: usize) -> Result<Buffer> {
        let len = match len {
            ..=SHORT => SHORT,
            _ if len <= FRAME => FRAME,
            _ => len.next_power_of_two(),
        };
        while let Some(index) = self.leased.iter().position(|buffer| !buffer.is_leased()) {
            let buffer = self.leased.swap_remove(index);
            self.recycle(buffer);
        }
        if let Some(buffer) = self.spare.get_mut(&len).and_then(Vec::pop) {
            self.spare_bytes -= len;
            return Ok(buffer);
        }
        Ok(Buffer { is_pooled: true, ..self.around(endpoint, Pages::zeroed(len)?)? })
    }

    /// Takes back any buffer that the provider has finished with.
    pub(super) fn recycle(&mut self, buffer: Buffer) {
        let len = buffer.pages.len();
        if buffer.is_leased() {
            self.leased.push(buffer);
        } else if buffer.is_pooled && self.spare_bytes + len <= SPARE_LIMIT {
            let spare = self.spare.entry(len).or_default();
            if spare.len() < SPARES_OF_A_LENGTH {
                self.spare_bytes += len;
                spare.push(buffer);
            }
        }
    }

    /// An owner for `buffer`, which is not reused while that is shared. `None` if too many are.
    pub(super) fn owner_of(&self, buffer: &mut Buffer) -> Option<Arc<BufferOwner>> {
        let new = || BufferOwner::keeping(buffer.pages.clone());
        (self.leased.len() < LEASED_LIMIT).then(|| buffer.owner.get_or_insert_with(new).clone())
    }

    /// Wraps the caller's own pages in a buffer. Exposed pages reuse their registration.
    pub(super) fn around(&mut self, endpoint: &mut Endpoint, pages: Pages) -> Result<Buffer> {
        let registration = if endpoint.caps.needs_descriptors {
            let nearest = self.exposed[..self.exposed_up_to(&pages)].last();
            Some(match nearest.map(|exposure| &exposure.registration) {
                Some(exposed) if exposed.covers(&pages) => exposed.clone(),
                _ => Arc::new(Registration::new(endpoint, pages.clone(), Scope::ThisPe)?),
            })
        } else {
            None
        };
        let context = vec![fi_context2 { internal: [0; 8] }];
        Ok(Buffer { registration, pages, context, is_pooled: false, owner: None })
    }

    pub(super) fn expose(&mut self, endpoint: &mut Endpoint, pages: Pages) -> Result<Remote> {
        let index = self.exposed_up_to(&pages);
        let registration = Arc::new(Registration::new(endpoint, pages, Scope::Peers)?);
        let start = registration.start;
        self.exposed.insert(index, Exposure { registration, has_seen_failure: false });
        Ok(start)
    }

    /// How many exposures start at or before `pages`.
    fn exposed_up_to(&self, pages: &Pages) -> usize {
        self.exposed.partition_point(|it| it.registration.pages.as_ptr() <= pages.as_ptr())
    }

    pub(super) fn exposed_under(&self, key: u64) -> Option<Pages> {
        let mut all = self.exposed.iter().map(|exposure| &exposure.registration);
        all.find(|exposed| exposed.start.key == key).map(|exposed| exposed.pages.clone())
    }

    pub(super) fn withdraw(&mut self, pages: &Pages) {
        if let Some(index) = self.exposed_up_to(pages).checked_sub(1)
            && self.exposed[index].registration.pages.as_ptr() == pages.as_ptr()
            && self.exposed.remove(index).has_seen_failure
        {
            self.quarantined.push(pages.clone());
        }
    }

    /// A peer has failed, so what is exposed now must stay mapped until the endpoint closes.
    pub(super) fn note_failure(&mut self) {
        for exposure in &mut self.exposed {
            exposure.has_seen_failure = true;
        }
    }
}
