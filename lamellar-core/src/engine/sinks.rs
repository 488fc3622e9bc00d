//! Where a record is encoded.

use super::pool::Pool;
use crate::ErrorKind;
use crate::codec::Sink;

/// Appends a record's bytes to a batch, which grows if it must.
pub(super) struct RecordSink<'a> {
    pub(super) buffer: &'a mut Vec<u8>,
    pub(super) pool: &'a Pool,
    /// The buffer's length at which the record would be too large.
    pub(super) limit: usize,
    pub(super) refusal: Option<ErrorKind>,
}

impl Sink for RecordSink<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> bool {
        if self.buffer.capacity() - self.buffer.len() < bytes.len() {
            return self.grow_and_put(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        true
    }
}

impl RecordSink<'_> {
    #[cold]
    fn grow_and_put(&mut self, bytes: &[u8]) -> bool {
        if self.buffer.len() + bytes.len() > self.limit {
            self.refusal = Some(ErrorKind::TooLarge);
        } else if self.pool.grow(self.buffer, bytes.len()).is_err() {
            self.refusal = Some(ErrorKind::OutOfMemory);
        } else {
            self.buffer.extend_from_slice(bytes);
        }
        self.refusal.is_none()
    }
}
