//! Atomic operations on a word of exposed memory.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Pages;
use crate::contract::{Error, ErrorKind, Result};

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

macro_rules! apply {
    ($word:expr, $op:expr) => {
        match $op {
            AtomicOp::Load => $word.load(SeqCst),
            AtomicOp::Swap(new) => $word.swap(new as _, SeqCst),
            AtomicOp::Add(amount) => $word.fetch_add(amount as _, SeqCst),
            AtomicOp::CompareExchange { current, new } => $word
                .compare_exchange(current as _, new as _, SeqCst, SeqCst)
                .unwrap_or_else(|old| old),
        }
    };
}

impl Pages {
    /// Applies `op` to the word at byte `at`, sequentially consistently, and returns its previous
    /// value.
    ///
    /// # Errors
    /// The word is out of bounds or misaligned.
    #[inline(always)]
    pub fn atomic(&self, at: usize, width: Width, op: AtomicOp) -> Result<u64> {
        let missing = || no_word(at, width, self.len());
        Ok(match width {
            Width::U32 => apply!(self.word::<AtomicU32>(at).ok_or_else(missing)?, op).into(),
            Width::U64 => apply!(self.word::<AtomicU64>(at).ok_or_else(missing)?, op),
        })
    }
}

#[cold]
fn no_word(at: usize, width: Width, len: usize) -> Error {
    Error::new(
        ErrorKind::OutOfBounds,
        format!("there is no aligned {width:?} at offset {at} of {len} bytes"),
    )
}
