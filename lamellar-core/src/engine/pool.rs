//! Buffers kept for reuse.

use std::collections::TryReserveError;

use crate::base::lock::Lock;

const SMALLEST: usize = 128;

/// Spare buffers, by power-of-two capacity, so that a short batch never ties up a long buffer.
pub(crate) struct Pool {
    limit: usize,
    spare: Lock<Spare>,
}

struct Spare {
    by_class: Box<[Vec<Vec<u8>>]>,
    bytes: usize,
}

impl Pool {
    /// A pool that keeps at most `limit` bytes.
    pub(crate) fn new(limit: usize) -> Self {
        let by_class = vec![Vec::new(); limit.ilog2() as usize + 1].into();
        Self { limit, spare: Lock::new(Spare { by_class, bytes: 0 }) }
    }

    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        self.try_take(len).unwrap_or_else(|_| Vec::with_capacity(len))
    }

    #[inline]
    fn try_take(&self, len: usize) -> Result<Vec<u8>, TryReserveError> {
        let mut capacity = len.max(SMALLEST).next_power_of_two();
        if capacity > self.limit {
            capacity = len;
        } else {
            let spare = &mut *self.spare.lock();
            if let Some(buffer) = spare.by_class[capacity.ilog2() as usize].pop() {
                spare.bytes -= capacity;
                return Ok(buffer);
            }
        }
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(capacity).map(|()| buffer)
    }

    pub(crate) fn give(&self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        if capacity.is_power_of_two() {
            let spare = &mut *self.spare.lock();
            if spare.bytes + capacity <= self.limit {
                buffer.clear();
                spare.bytes += capacity;
                spare.by_class[capacity.ilog2() as usize].push(buffer);
            }
        }
    }

    /// Concatenates `parts` into a pooled buffer.
    #[inline]
    pub(crate) fn join(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut buffer = self.take(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            buffer.extend_from_slice(part);
        }
        buffer
    }

    /// Makes room in `buffer` for `more` bytes.
    pub(crate) fn grow(&self, buffer: &mut Vec<u8>, more: usize) -> Result<(), TryReserveError> {
        if buffer.len() + more > self.limit / 2 {
            return buffer.try_reserve(more);
        }
        let mut larger = self.try_take(buffer.len() + more)?;
        larger.extend_from_slice(buffer);
        self.give(std::mem::replace(buffer, larger));
        Ok(())
    }
}
