//! The buffers that frames are read into.

use std::io;

use crate::contract::{LeasableBuffer, Lease};

/// The most buffers that leases may hold, and the most free ones that are kept beside those.
const LEASED: usize = 16;
const SPARE: usize = 4;

#[derive(Default)]
pub(super) struct Buffers(Vec<LeasableBuffer>);

impl Buffers {
    /// A buffer of `len` bytes, which is the same in every call. The one used last comes first, since it may still be cached.
    pub(super) fn take(&mut self, len: usize) -> io::Result<LeasableBuffer> {
        match self.0.iter().rposition(LeasableBuffer::is_free) {
            Some(index) => Ok(self.0.remove(index)),
            None => LeasableBuffer::new(len).map_err(io::Error::other),
        }
    }

    pub(super) fn give(&mut self, buffer: LeasableBuffer) {
        if self.0.len() < LEASED + SPARE || !buffer.is_free() {
            self.0.push(buffer);
        }
    }

    /// Leases `part` of a buffer that has been taken, unless leases already hold too much memory.
    pub(super) fn lease(&self, buffer: &LeasableBuffer, part: &[u8]) -> Option<Lease> {
        let leased = self.0.iter().filter(|buffer| !buffer.is_free()).count();
        (leased < LEASED).then(|| buffer.lease(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_are_limited_and_a_free_buffer_is_still_reused() {
        let (mut buffers, mut leases) = (Buffers::default(), Vec::new());
        for turn in 0..2 * LEASED {
            let mut buffer = buffers.take(1).unwrap();
            // A new buffer is all zeros.
            let was_used = std::mem::replace(&mut buffer.bytes_mut()[0], 1) == 1;
            assert_eq!(was_used, turn > LEASED);
            leases.extend(buffers.lease(&buffer, &buffer.bytes()[..1]));
            buffers.give(buffer);
        }
        assert_eq!(leases.len(), LEASED);
    }
}
