//! The growing buffer that one value is appended to.

use std::collections::TryReserveError;

/// Why a buffer took no more.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    TooLarge,
    OutOfMemory,
}

/// Makes room in a vector for so many more bytes.
type Grow<'a> = &'a dyn Fn(&mut Vec<u8>, usize) -> Result<(), TryReserveError>;

pub(crate) struct Buffer<'a> {
    bytes: &'a mut Vec<u8>,
    /// Where the value starts.
    start: usize,
    longest: usize,
    grow: Grow<'a>,
    /// Kept here, since a user's `Serialize` may replace the error that it was given.
    refusal: Option<Refusal>,
}

impl<'a> Buffer<'a> {
    /// Takes a value of at most `longest` bytes, after what `bytes` holds.
    #[inline]
    pub(crate) fn new(bytes: &'a mut Vec<u8>, longest: usize, grow: Grow<'a>) -> Self {
        Self { start: bytes.len(), bytes, longest, grow, refusal: None }
    }

    pub(super) fn unlimited(bytes: &'a mut Vec<u8>) -> Self {
        Self::new(bytes, usize::MAX, &Vec::try_reserve)
    }

    /// Appends `bytes`, or returns `false` if they cannot be taken.
    #[inline]
    #[must_use]
    pub(super) fn put(&mut self, bytes: &[u8]) -> bool {
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            return self.grow_and_put(bytes);
        }
        self.bytes.extend_from_slice(bytes);
        true
    }

    #[cold]
    fn grow_and_put(&mut self, bytes: &[u8]) -> bool {
        if self.written().len() + bytes.len() > self.longest {
            self.refusal = Some(Refusal::TooLarge);
        } else if (self.grow)(self.bytes, bytes.len()).is_err() {
            self.refusal = Some(Refusal::OutOfMemory);
        } else {
            self.bytes.extend_from_slice(bytes);
        }
        self.refusal.is_none()
    }

    #[inline]
    pub(super) fn written(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub(super) fn restart(&mut self) {
        self.bytes.truncate(self.start);
    }

    /// Why the value must not be sent, if so. `put` checks the limit only when it has to grow.
    #[inline]
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal.or((self.bytes.len() - self.start > self.longest).then_some(Refusal::TooLarge))
    }
}
