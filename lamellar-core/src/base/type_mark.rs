//! Comparing types between PEs.

use std::any::TypeId;
use std::fmt;

use bytemuck::{Pod, Zeroable};

use super::codec;
use super::number::PRIMITIVES;

/// A type, in a form that another PE can compare and describe: a 32-bit hash above a 16-bit size.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct TypeMark(pub(crate) u64);

impl TypeMark {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        Self(
            u64::from(hash_of(TypeId::of::<T>())) << 16
                | size_of::<T>().min(u16::MAX.into()) as u64,
        )
    }
}

/// A `TypeId` is already a hash, so this folds to a constant.
#[inline]
fn hash_of(id: TypeId) -> u32 {
    codec::of_word(id) as u32
}

impl fmt::Display for TypeMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hash, size) = ((self.0 >> 16) as u32, self.0 as u16);
        match PRIMITIVES.iter().find(|(id, _)| hash_of(*id) == hash) {
            Some((_, name)) => f.write_str(name()),
            None => write!(f, "type #{hash:08x} ({size} bytes)"),
        }
    }
}
