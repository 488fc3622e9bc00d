//! Reading a value by position. No length is trusted beyond the bytes that remain.

use bincode::BorrowDecode;
use bincode::error::DecodeError;
use serde::de::value::U32Deserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::BINCODE;
use crate::base::codec::depth::{POSITIONAL_LEVELS, descend};
use crate::base::codec::fault::Fault;
use crate::base::codec::shape::{self, Kind, mix};
use crate::base::codec::{Value, bulk};

type Result<T> = std::result::Result<T, Fault>;

/// Observes the shapes that a type reads. With `()`, computing them is optimised away.
pub(super) trait Observer {
    const IS_WATCHING: bool = false;

    /// The shape of the value that was read last.
    #[inline(always)]
    fn shape(&self) -> u64 {
        0
    }

    #[inline(always)]
    fn set_shape(&mut self, _shape: u64) {}

    /// That value was a part, and `_unread` bytes follow it.
    #[inline(always)]
    fn end_part(&mut self, _unread: usize) -> Result<()> {
        Ok(())
    }

    /// A sequence or map claims `_len` items.
    #[inline(always)]
    fn begin_items(&self, _len: usize, _unread: usize) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn note_variant(&mut self) {}
}

impl Observer for () {}

/// Reads a value from the front of `bytes`, and gives the bytes after it too.
#[inline(always)]
pub(in crate::base::codec) fn read<T: Value>(bytes: &[u8]) -> Result<(T, &[u8])> {
    let mut decoder = Decoder::new(bytes, ());
    let value = bulk::deserialize(&mut decoder)?;
    Ok((value, decoder.unread))
}

/// As `read`, for an `(H, K, V)`. The `K` is read into `key`, whose memory it can reuse.
#[inline(always)]
pub(in crate::base::codec) fn read_keyed<'a, H: Value, K: Value, V: Value>(
    bytes: &'a [u8],
    key: &mut Option<K>,
) -> Result<((H, V), &'a [u8])> {
    let mut decoder = Decoder::new(bytes, ());
    let head = H::deserialize(&mut decoder)?;
    match key {
        Some(key) if std::mem::needs_drop::<K>() => K::deserialize_in_place(&mut decoder, key)?,
        _ => *key = Some(K::deserialize(&mut decoder)?),
    }
    Ok(((head, V::deserialize(&mut decoder)?), decoder.unread))
}

pub(super) struct Decoder<'de, O> {
    pub(super) unread: &'de [u8],
    pub(super) observer: O,
    depth: u32,
}

#[cold]
fn malformed(cause: DecodeError) -> Fault {
    match cause {
        DecodeError::UnexpectedEnd { .. } => Fault::too_short(),
        _ => Fault::new("it reads another kind of value than it wrote"),
    }
}

#[inline(always)]
fn take<'de, T: BorrowDecode<'de, ()>>(unread: &mut &'de [u8]) -> Result<T> {
    let (value, len) = bincode::borrow_decode_from_slice(unread, BINCODE).map_err(malformed)?;
    *unread = &unread[len..];
    Ok(value)
}

impl<'de, O: Observer> Decoder<'de, O> {
    #[inline(always)]
    pub(super) fn new(unread: &'de [u8], observer: O) -> Self {
        Self { unread, observer, depth: 0 }
    }

    /// Reads the parts inside a value of `kind`. Every recursion passes through here.
    #[inline(always)]
    fn nested<T>(&mut self, kind: Kind, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.depth;
        self.depth = descend(outer, POSITIONAL_LEVELS)?;
        let value = read(self);
        self.depth = outer;
        self.observer.set_shape(kind as u64);
        value
    }

    /// Ends the part that `value` was read from.
    #[inline(always)]
    fn end_part<T>(&mut self, value: Result<T>) -> Result<T> {
        if O::IS_WATCHING && value.is_ok() {
            self.observer.end_part(self.unread.len())?;
        }
        value
    }

    #[inline(always)]
    fn items(&mut self) -> Result<Items<'_, 'de, O>> {
        let left = take::<usize>(&mut self.unread)?;
        self.observer.begin_items(left, self.unread.len())?;
        Ok(Items { decoder: self, left })
    }

    #[inline(always)]
    fn fields<V: Visitor<'de>>(
        &mut self,
        names: Option<&'static [&'static str]>,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        let shape = if names.is_some() { Kind::Struct } else { Kind::Tuple } as u64;
        self.observer.set_shape(shape);
        let names = names.filter(|_| O::IS_WATCHING);
        visitor.visit_seq(Fields { decoder: self, left: len, shape, names })
    }
}

macro_rules! primitives {
    ($($method:ident => $visit:ident, $kind:ident;)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.observer.set_shape(Kind::$kind as u64);
            visitor.$visit(take(&mut self.unread)?)
        }
    )*};
}

macro_rules! undescribed {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
            Err(Fault::new("it asks what kind of value was written, as it did not on the sender"))
        }
    )*};
}

impl<'de, O: Observer> Deserializer<'de> for &mut Decoder<'de, O> {
    type Error = Fault;

    primitives! {
        deserialize_bool => visit_bool, Bool;
        deserialize_u8 => visit_u8, U8;
        deserialize_u16 => visit_u16, U16;
        deserialize_u32 => visit_u32, U32;
        deserialize_u64 => visit_u64, U64;
        deserialize_u128 => visit_u128, U128;
        deserialize_i8 => visit_i8, I8;
        deserialize_i16 => visit_i16, I16;
        deserialize_i32 => visit_i32, I32;
        deserialize_i64 => visit_i64, I64;
        deserialize_i128 => visit_i128, I128;
        deserialize_f32 => visit_f32, F32;
        deserialize_f64 => visit_f64, F64;
        deserialize_char => visit_char, Char;
        deserialize_str => visit_borrowed_str, Str;
        deserialize_string => visit_borrowed_str, Str;
        deserialize_bytes => visit_borrowed_bytes, Bytes;
    }

    undescribed!(deserialize_any deserialize_identifier deserialize_ignored_any);

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.observer.set_shape(Kind::Bytes as u64);
        visitor.visit_byte_buf(take::<&[u8]>(&mut self.unread)?.to_vec())
    }

    #[inline(always)]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.observer.set_shape(Kind::Unit as u64);
        visitor.visit_unit()
    }

    #[inline(always)]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !take::<bool>(&mut self.unread)? {
            self.observer.set_shape(Kind::Option as u64);
            return visitor.visit_none();
        }
        self.nested(Kind::Option, |decoder| {
            let value = visitor.visit_some(&mut *decoder);
            decoder.end_part(value)
        })
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.nested(Kind::Seq, |decoder| visitor.visit_seq(decoder.items()?))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.nested(Kind::Map, |decoder| visitor.visit_map(decoder.items()?))
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.fields(None, len, visitor)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.fields(None, len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.fields(Some(names), names.len(), visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let index: u32 = take(&mut self.unread)?;
        self.nested(Kind::Enum, |decoder| {
            let value = visitor.visit_enum(Variant { decoder, index });
            if O::IS_WATCHING {
                let start = shape::of_variant(index, names.get(index as usize).unwrap_or(&""));
                decoder.observer.set_shape(mix(start, decoder.observer.shape()));
                decoder.observer.note_variant();
            }
            decoder.end_part(value)
        })
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Fields<'a, 'de, O> {
    decoder: &'a mut Decoder<'de, O>,
    left: usize,
    shape: u64,
    names: Option<&'static [&'static str]>,
}

impl<'de, O: Observer> de::SeqAccess<'de> for Fields<'_, 'de, O> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        let value = seed.deserialize(&mut *self.decoder)?;
        if O::IS_WATCHING {
            let field = self.decoder.observer.shape();
            self.shape = match self.names {
                Some(names) => shape::with_field(self.shape, names[names.len() - self.left], field),
                None => mix(self.shape, field),
            };
            self.decoder.observer.set_shape(self.shape);
        }
        self.left -= 1;
        Ok(Some(value))
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

struct Items<'a, 'de, O> {
    decoder: &'a mut Decoder<'de, O>,
    left: usize,
}

impl<'de, O: Observer> de::SeqAccess<'de> for Items<'_, 'de, O> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        de::MapAccess::next_value_seed(self, seed).map(Some)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.decoder.unread.len()))
    }
}

impl<'de, O: Observer> de::MapAccess<'de> for Items<'_, 'de, O> {
    type Error = Fault;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let value = seed.deserialize(&mut *self.decoder);
        self.decoder.end_part(value)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

struct Variant<'a, 'de, O> {
    decoder: &'a mut Decoder<'de, O>,
    index: u32,
}

impl<'de, O: Observer> de::EnumAccess<'de> for Variant<'_, 'de, O> {
    type Error = Fault;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(U32Deserializer::<Fault>::new(self.index))?, self))
    }
}

impl<'de, O: Observer> de::VariantAccess<'de> for Variant<'_, 'de, O> {
    type Error = Fault;

    #[inline(always)]
    fn unit_variant(self) -> Result<()> {
        self.decoder.observer.set_shape(Kind::Unit as u64);
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        let value = seed.deserialize(&mut *self.decoder);
        let observer = &mut self.decoder.observer;
        observer.set_shape(mix(Kind::Tuple as u64, observer.shape()));
        value
    }

    #[inline(always)]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.decoder.fields(None, len, visitor)
    }

    #[inline(always)]
    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.decoder.fields(Some(names), names.len(), visitor)
    }
}
