//! Type-erased reduction operations, for the algorithms that work on bytes.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::base::op::{AVERAGE, sealed};
use crate::base::vectorise::vectorised;
use crate::{ReduceOp, Remote};

/// Whether the operation is known to commute, which only those in [`op`](crate::op) are.
pub(super) fn commutes<T, O: ReduceOp<T>>(_: &O) -> bool {
    O::ID.0 != 0
}

/// An operation, with its type erased.
pub trait Combine: Sync {
    /// The bytes of one item.
    fn item_size(&self) -> usize;

    /// Which of the operations in [`op`](crate::op) this is, or 0.
    fn id(&self) -> u8;

    /// Whether it is known to commute.
    #[inline]
    fn commutes(&self) -> bool {
        self.id() != 0
    }

    /// Computes `into[i] = op(lower[i], into[i])`.
    fn prepend(&self, into: &mut [u8], lower: &[u8]);

    /// Computes `into[i] = op(into[i], higher[i])`.
    fn append(&self, into: &mut [u8], higher: &[u8]);
}

/// A function that does for a foreign type what the operation `O` does for numbers. It must commute.
pub struct Like<O, F>(pub O, pub F);

impl<T, O: ReduceOp<u8>, F: ReduceOp<T>> ReduceOp<T> for Like<O, F> {
    const ID: sealed::Id = O::ID;

    #[inline]
    fn combine(&self, lower: T, higher: T) -> T {
        self.1.combine(lower, higher)
    }
}

/// An operation that is chosen while the program runs.
#[derive(Clone, Copy)]
pub struct Chosen {
    /// What combines the items.
    pub op: &'static dyn Combine,
    /// Whether the caller goes on to divide a sum, which then does not match another member's plain one.
    pub is_averaged: bool,
}

impl Combine for Chosen {
    fn item_size(&self) -> usize {
        self.op.item_size()
    }

    fn id(&self) -> u8 {
        if self.is_averaged { AVERAGE } else { self.op.id() }
    }

    fn prepend(&self, into: &mut [u8], lower: &[u8]) {
        self.op.prepend(into, lower);
    }

    fn append(&self, into: &mut [u8], higher: &[u8]) {
        self.op.append(into, higher);
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// An operation on items of `T`.
pub struct Typed<T, O>(O, std::marker::PhantomData<T>);

impl<T: Remote, O: ReduceOp<T>> Typed<T, O> {
    /// Erases the type of `op`.
    pub const fn new(op: O) -> Self {
        Self(op, std::marker::PhantomData)
    }

    /// Neither slice need be aligned.
    #[inline(always)]
    fn zip(into: &mut [u8], other: &[u8], combine: impl Fn(T, T) -> T) {
        if size_of::<T>() == 0 {
            return;
        }
        // With no LTO, `zip` and `chunks_exact` are not inlined, and the loop is not vectorised.
        let (into, other): (&mut [Unaligned<T>], &[Unaligned<T>]) =
            (cast_slice_mut(into), cast_slice(other));
        let len = into.len().min(other.len());
        for at in 0..len {
            into[at].0 = combine(into[at].0, other[at].0);
        }
    }
}

impl<T: Remote, O: ReduceOp<T>> Combine for Typed<T, O> {
    fn item_size(&self) -> usize {
        size_of::<T>()
    }

    #[inline]
    fn id(&self) -> u8 {
        O::ID.0
    }

    fn prepend(&self, into: &mut [u8], lower: &[u8]) {
        vectorised(
            #[inline(always)]
            || Self::zip(into, lower, |mine, lower| self.0.combine(lower, mine)),
        );
    }

    // One copy of the code, so that every member gets the same bits.
    #[inline(never)]
    fn append(&self, into: &mut [u8], higher: &[u8]) {
        vectorised(
            #[inline(always)]
            || Self::zip(into, higher, |mine, higher| self.0.combine(mine, higher)),
        );
    }
}
