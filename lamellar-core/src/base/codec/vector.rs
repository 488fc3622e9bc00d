//! Vectors of plain numbers with their type erased, so that a long one can travel beside its message.

use std::any::{Any, TypeId};

use bytemuck::Pod;

use super::bulk::{extend_from_bytes, for_each_number, may_be_vector};
use crate::base::huge_pages::prefer_huge_pages;

/// A `Vec` of one of the primitive numbers.
pub trait Vector: Any + Send + Sync {
    /// Its items.
    fn bytes(&self) -> &[u8];

    /// Its items, to be changed.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Appends whole items.
    fn append_bytes(&mut self, bytes: &[u8]);

    /// Appends whole items from `len` bytes at `address` in `process`, and returns whether it could.
    fn append_from_process(&mut self, process: u32, address: usize, len: usize) -> bool;

    /// Moves its items to a new vector.
    fn take(&mut self) -> Box<dyn Vector>;

    /// Becomes `other`, which has the same type.
    fn replace(&mut self, other: Box<dyn Vector>);
}

/// Gets each vector of numbers that a value holds directly, always in the same order.
pub type Visitor<'a> = &'a mut dyn FnMut(&mut dyn Vector);

impl<N: Pod + Send + Sync> Vector for Vec<N> {
    fn bytes(&self) -> &[u8] {
        bytemuck::must_cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::must_cast_slice_mut(self)
    }

    fn append_bytes(&mut self, bytes: &[u8]) {
        assert!(extend_from_bytes(self, bytes), "a chunk holds whole items");
    }

    fn append_from_process(&mut self, process: u32, address: usize, len: usize) -> bool {
        lamellae::platform::extend_from_process(self, process, address, len / size_of::<N>())
    }

    fn take(&mut self) -> Box<dyn Vector> {
        Box::new(std::mem::take(self))
    }

    fn replace(&mut self, other: Box<dyn Vector>) {
        *self = *(other as Box<dyn Any>).downcast().expect("both PEs have the same types");
    }
}

/// Gives `value` to `visitor` if it is a vector of numbers. The type tests fold away when optimised.
#[inline]
pub fn visit<T: 'static>(value: &mut T, visitor: Visitor<'_>) {
    if const { may_be_vector::<T>() }
        && let Some(vector) = as_vector(value)
    {
        visitor(vector);
    }
}

#[inline]
fn as_vector(value: &mut dyn Any) -> Option<&mut dyn Vector> {
    macro_rules! try_each {
        ($($number:ty)*) => {$(
            if value.is::<Vec<$number>>() {
                // A function of its own, so that the vtable's methods are compiled only here.
                fn cast(value: &mut dyn Any) -> Option<&mut dyn Vector> {
                    value.downcast_mut::<Vec<$number>>().map(|vector| vector as _)
                }
                return cast(value);
            }
        )*};
    }
    for_each_number!(try_each);
    None
}

/// Makes an empty vector with room for `len` bytes.
type Make = fn(len: usize) -> Box<dyn Vector>;

fn make<N: Pod + Send + Sync>(len: usize) -> Box<dyn Vector> {
    let mut vector = Vec::<N>::with_capacity(len / size_of::<N>());
    prefer_huge_pages(&mut vector);
    Box::new(vector)
}

macro_rules! kinds {
    ($($number:ty)*) => { &[$((TypeId::of::<Vec<$number>>, make::<$number>)),*] };
}

type Id = fn() -> TypeId;

const KINDS: &[(Id, Make)] = for_each_number!(kinds);

/// The number by which another PE knows the type of `vector`.
pub(crate) fn kind_of(vector: &dyn Vector) -> u32 {
    let id = (vector as &dyn Any).type_id();
    KINDS.iter().position(|(kind, _)| kind() == id).expect("only these are visited") as u32
}

/// An empty vector of this `kind`, with room for `len` bytes.
pub(crate) fn with_room(kind: u32, len: usize) -> Box<dyn Vector> {
    KINDS[kind as usize].1(len)
}
