//! A serde `with` module that moves a vector of plain numbers as one copy, where serde would go
//! item by item, and passes any other value through. The type tests fold away when optimised.

use std::any::{Any, TypeId};
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! for_each_number {
    ($apply:ident) => {
        $apply!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64)
    };
}

pub(super) use for_each_number;

/// Serialises `value`.
#[inline]
pub fn serialize<T: Serialize + 'static, S: Serializer>(
    value: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    if const { may_be_vector::<T>() }
        && let Some(bytes) = as_bytes(value)
        && !serializer.is_human_readable()
    {
        return serializer.serialize_bytes(bytes);
    }
    value.serialize(serializer)
}

/// Deserialises what [`serialize`] wrote.
#[inline]
pub fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + 'static,
    D: Deserializer<'de>,
{
    if const { may_be_vector::<T>() }
        && let Some(fill) = filler(TypeId::of::<Option<T>>())
        && !deserializer.is_human_readable()
    {
        return deserializer.deserialize_bytes(Numbers(fill, PhantomData));
    }
    T::deserialize(deserializer)
}

/// Rules most types out at compile time, which keeps unoptimised builds quick.
pub(super) const fn may_be_vector<T>() -> bool {
    std::mem::needs_drop::<T>()
        && (size_of::<T>() == size_of::<Vec<u8>>() || size_of::<T>() == size_of::<Box<[u8]>>())
}

#[inline]
fn as_bytes(value: &dyn Any) -> Option<&[u8]> {
    macro_rules! try_each {
        ($($number:ty)*) => {$(
            if let Some(numbers) = value.downcast_ref::<Vec<$number>>() {
                return Some(bytemuck::must_cast_slice(numbers));
            }
            if let Some(numbers) = value.downcast_ref::<Box<[$number]>>() {
                return Some(bytemuck::must_cast_slice(numbers));
            }
        )*};
    }
    for_each_number!(try_each);
    None
}

/// Sets an `Option` of some vector type from bytes, unless they are not whole numbers.
type Fill = fn(&[u8], &mut dyn Any);

#[inline]
fn filler(slot: TypeId) -> Option<Fill> {
    macro_rules! try_each {
        ($($number:ty)*) => {$(
            if slot == TypeId::of::<Option<Vec<$number>>>() || slot == TypeId::of::<Option<Box<[$number]>>>() {
                // Not generic, so that it is compiled here and not again in every user's crate.
                fn fill_these(bytes: &[u8], slot: &mut dyn Any) {
                    fill::<$number>(bytes, slot);
                }
                return Some(fill_these);
            }
        )*};
    }
    for_each_number!(try_each);
    None
}

fn fill<N: Pod>(bytes: &[u8], slot: &mut dyn Any) {
    let numbers = vec_from_bytes::<N>(bytes);
    if let Some(slot) = slot.downcast_mut() {
        *slot = numbers;
    } else if let Some(slot) = slot.downcast_mut() {
        *slot = numbers.map(Vec::into_boxed_slice);
    }
}

/// The `N`s that `bytes` holds, however it is aligned.
pub(crate) fn vec_from_bytes<N: Pod>(bytes: &[u8]) -> Option<Vec<N>> {
    let len = bytes.len().checked_div(size_of::<N>())?;
    let mut numbers = Vec::with_capacity(len);
    extend_from_bytes(&mut numbers, bytes).then_some(numbers)
}

/// Appends the `N`s that `bytes` holds, and returns whether they were whole. `N` has a size.
#[allow(unsafe_code)]
pub(super) fn extend_from_bytes<N: Pod>(numbers: &mut Vec<N>, bytes: &[u8]) -> bool {
    let len = bytes.len() / size_of::<N>();
    numbers.reserve(len);
    // SAFETY: the copy fills exactly `len` spare items of the vector, and any bytes are a valid `N`.
    // The safe ways zero the vector first, or go item by item in an unoptimised build.
    unsafe {
        let end = numbers.as_mut_ptr().add(numbers.len());
        lamellae::copy::copy_nonoverlapping(bytes.as_ptr(), end.cast(), len * size_of::<N>());
        numbers.set_len(numbers.len() + len);
    }
    len * size_of::<N>() == bytes.len()
}

struct Numbers<T>(Fill, PhantomData<T>);

impl<T: 'static> Visitor<'_> for Numbers<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the bytes of a vector of numbers")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        let mut slot = None::<T>;
        (self.0)(bytes, &mut slot);
        slot.ok_or_else(|| E::invalid_length(bytes.len(), &self))
    }
}

#[cfg(test)]
mod tests {
    use crate::base::codec::{decode, to_bytes};

    #[test]
    fn numbers_travel_as_a_byte_count_and_their_bytes() {
        let numbers = vec![1.5f32, -2.0, f32::MAX];
        let bytes = to_bytes(&numbers).unwrap();
        assert_eq!(bytes, [&12u64.to_le_bytes(), bytemuck::cast_slice(&numbers)].concat());
        assert_eq!(*decode::<Box<[f32]>>(&bytes).unwrap(), numbers);
        assert!(decode::<Vec<u64>>(&bytes).is_err());
    }

    #[test]
    fn other_vectors_go_item_by_item() {
        let words = vec![String::from("one"), String::new()];
        assert_eq!(decode::<Vec<String>>(&to_bytes(&words).unwrap()).unwrap(), words);
    }
}
