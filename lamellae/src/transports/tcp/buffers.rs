//! The buffers that frames are read into.

use std::io;

use super::MAX_BATCH;
use crate::contract::{LeasableBuffer, Lease};

/// The most buffers that are kept while no frame is being read into them, leased or not.
const KEPT: usize = 16;

/// How far into its buffer the longest frame may start.
pub(super) const SLACK: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Buffers(Vec<LeasableBuffer>);

impl Buffers {
    /// A buffer that holds any frame. The one used last comes first, since it may still be cached.
    pub(super) fn take(&mut self) -> io::Result<LeasableBuffer> {
        match self.0.iter().rposition(LeasableBuffer::is_free) {
            Some(index) => Ok(self.0.remove(index)),
            None => LeasableBuffer::new(SLACK + MAX_BATCH).map_err(io::Error::other),
        }
    }

    pub(super) fn give(&mut self, buffer: LeasableBuffer) {
        if self.0.len() < KEPT || !buffer.is_free() {
            self.0.push(buffer);
        }
    }

    /// Leases `part` of a buffer that has been taken, unless leases already hold too much memory.
    pub(super) fn lease(&self, buffer: &LeasableBuffer, part: &[u8]) -> Option<Lease> {
        (self.0.len() < KEPT).then(|| buffer.lease(part))
    }
}
