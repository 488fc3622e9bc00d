//! Type-erased reduction operations, for the algorithms that work on bytes.

use crate::base::vectorise::vectorised;
use crate::{ReduceOp, Remote};

/// Whether the operation is known to commute, which only those in [`op`](crate::op) are.
pub(super) fn commutes<T, O: ReduceOp<T>>(_: &O) -> bool {
    O::ID.0 != 0
}

/// An operation, with its type erased.
pub(super) trait Combine: Sync {
    fn item_size(&self) -> usize;

    fn commutes(&self) -> bool;

    /// Computes `into[i] = op(lower[i], into[i])`.
    fn prepend(&self, into: &mut [u8], lower: &[u8]);

    /// Computes `into[i] = op(into[i], higher[i])`.
    fn append(&self, into: &mut [u8], higher: &[u8]);
}

pub(super) struct Typed<T, O>(O, std::marker::PhantomData<T>);

impl<T: Remote, O: ReduceOp<T>> Typed<T, O> {
    pub(super) fn new(op: O) -> Self {
        Self(op, std::marker::PhantomData)
    }

    /// Neither slice need be aligned.
    #[inline(always)]
    fn zip(into: &mut [u8], other: &[u8], combine: impl Fn(T, T) -> T) {
        let size = size_of::<T>().max(1);
        for (into, other) in into.chunks_exact_mut(size).zip(other.chunks_exact(size)) {
            let item =
                combine(bytemuck::pod_read_unaligned(into), bytemuck::pod_read_unaligned(other));
            into.copy_from_slice(bytemuck::bytes_of(&item));
        }
    }
}

impl<T: Remote, O: ReduceOp<T>> Combine for Typed<T, O> {
    fn item_size(&self) -> usize {
        size_of::<T>()
    }

    fn commutes(&self) -> bool {
        commutes(&self.0)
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
