//! Atomic operations on a word of exposed memory.

/// The size of an atomic word.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// Four bytes. Operands are cut to their low half.
    U32,
    /// Eight bytes.
    U64,
}

/// What to do to a word. Each operation yields the previous value; any other can be built from
/// `CompareExchange`.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// Changes nothing.
    Load,
    /// Stores the operand.
    Swap(u64),
    /// Adds the operand, wrapping.
    Add(u64),
    /// Stores `new` if the word equals `current`.
    CompareExchange {
        /// The value expected.
        current: u64,
        /// Its replacement.
        new: u64,
    },
}
