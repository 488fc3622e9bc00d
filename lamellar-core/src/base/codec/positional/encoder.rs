//! Writing a value by position. Each call returns the shape of what it wrote.

use bincode::Encode;
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::ser::{self, Serialize, Serializer};

use super::BINCODE;
use crate::base::codec::Outgoing;
use crate::base::codec::depth::{POSITIONAL_LEVELS, descend};
use crate::base::codec::fault::Fault;
use crate::base::codec::shape::{self, Kind, Shapes, mix};

type Result<T> = std::result::Result<T, Fault>;

/// Receives the encoded bytes, and the shape of each part.
pub(in crate::base::codec) trait Output {
    /// Appends `bytes`, or returns `false` if they cannot be taken.
    #[must_use]
    fn put(&mut self, bytes: &[u8]) -> bool;

    /// A part has ended. Returns whether to go on.
    #[must_use]
    fn end_part(&mut self, key: u64, shape: u64) -> bool;

    /// The value cannot be written by position.
    fn note_unsuitable(&mut self) {}
}

/// Takes a short value, if all its shapes have been verified and used lately.
pub(crate) struct Scratch<'a> {
    pub(in crate::base::codec) free: &'a mut [u8],
    pub(in crate::base::codec) shapes: &'a Shapes,
}

impl Output for Scratch<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> bool {
        self.free.split_off_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).is_some()
    }

    #[inline(always)]
    fn end_part(&mut self, key: u64, _: u64) -> bool {
        self.shapes.is_recent(key)
    }
}

#[inline(always)]
pub(in crate::base::codec) fn write<T: Serialize + 'static>(
    value: &T,
    output: &mut impl Output,
) -> Result<()> {
    let place = shape::of_type::<T>();
    Encoder { output, place, rust_type: place, depth: 0 }.part(0, &Outgoing(value))
}

struct OutputWriter<'a, O>(&'a mut O);

impl<O: Output> Writer for OutputWriter<'_, O> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> std::result::Result<(), EncodeError> {
        if self.0.put(bytes) { Ok(()) } else { Err(EncodeError::UnexpectedEnd) }
    }
}

/// Writes one value.
struct Encoder<'a, O> {
    output: &'a mut O,
    /// Where the value lies in the nearest named type around it. Starting anew at each such type
    /// gives a recursive one only a few places.
    place: u64,
    rust_type: u64,
    depth: u32,
}

impl<'a, O: Output> Encoder<'a, O> {
    #[inline(always)]
    fn put(&mut self, value: impl Encode) -> Result<()> {
        bincode::encode_into_writer(value, OutputWriter(self.output), BINCODE)
            .map_err(|_| Fault::no_room())
    }

    #[inline(always)]
    fn nested(self) -> Result<Self> {
        Ok(Self { depth: descend(self.depth, POSITIONAL_LEVELS)?, ..self })
    }

    #[inline(always)]
    fn named(self, name: &str, variant: u32) -> Result<Self> {
        Self { place: mix(self.rust_type, shape::of_variant(variant, name)), ..self }.nested()
    }

    #[inline(always)]
    fn child<T: Serialize + ?Sized>(&mut self, index: u64, value: &T) -> Result<u64> {
        let (place, rust_type) = (mix(self.place, index), shape::of_type::<T>());
        value.serialize(Encoder { output: &mut *self.output, place, rust_type, depth: self.depth })
    }

    #[inline(always)]
    fn part<T: Serialize + ?Sized>(&mut self, index: u64, value: &T) -> Result<()> {
        let shape = self.child(index, value)?;
        self.end_part(mix(self.place, index), shape)
    }

    #[inline(always)]
    fn end_part(&mut self, place: u64, shape: u64) -> Result<()> {
        if self.output.end_part(mix(place, shape), shape) { Ok(()) } else { Err(self.unsuitable()) }
    }

    #[inline(always)]
    fn unsuitable(&mut self) -> Fault {
        self.output.note_unsuitable();
        Fault::new("it cannot be written by position")
    }

    #[inline(always)]
    fn variant(
        mut self,
        name: &str,
        index: u32,
        variant: &str,
        kind: Kind,
    ) -> Result<Fields<'a, O>> {
        self.put(index)?;
        let variant = Some((self.place, shape::of_variant(index, variant)));
        Ok(Fields { variant, ..self.named(name, index)?.fields(kind) })
    }

    #[inline(always)]
    fn fields(self, kind: Kind) -> Fields<'a, O> {
        Fields { encoder: self, shape: kind as u64, count: 0, variant: None }
    }

    #[inline(always)]
    fn items(mut self, len: Option<usize>) -> Result<Items<'a, O>> {
        let Some(len) = len else { return Err(self.unsuitable()) };
        self.put(len as u64)?;
        Ok(Items { encoder: self.nested()?, left: len, latest: [0; 2] })
    }
}

macro_rules! primitives {
    ($($method:ident($type:ty) => $kind:ident,)*) => {$(
        #[inline(always)]
        fn $method(mut self, value: $type) -> Result<u64> {
            self.put(value).map(|()| Kind::$kind as u64)
        }
    )*};
}

impl<'a, O: Output> Serializer for Encoder<'a, O> {
    type Ok = u64;
    type Error = Fault;
    type SerializeSeq = Items<'a, O>;
    type SerializeMap = Items<'a, O>;
    type SerializeTuple = Fields<'a, O>;
    type SerializeTupleStruct = Fields<'a, O>;
    type SerializeTupleVariant = Fields<'a, O>;
    type SerializeStruct = Fields<'a, O>;
    type SerializeStructVariant = Fields<'a, O>;

    primitives! {
        serialize_bool(bool) => Bool,
        serialize_u8(u8) => U8,
        serialize_u16(u16) => U16,
        serialize_u32(u32) => U32,
        serialize_u64(u64) => U64,
        serialize_u128(u128) => U128,
        serialize_i8(i8) => I8,
        serialize_i16(i16) => I16,
        serialize_i32(i32) => I32,
        serialize_i64(i64) => I64,
        serialize_i128(i128) => I128,
        serialize_f32(f32) => F32,
        serialize_f64(f64) => F64,
        serialize_char(char) => Char,
        serialize_str(&str) => Str,
        serialize_bytes(&[u8]) => Bytes,
    }

    #[inline(always)]
    fn serialize_unit(self) -> Result<u64> {
        Ok(Kind::Unit as u64)
    }

    #[inline(always)]
    fn serialize_unit_struct(self, _: &'static str) -> Result<u64> {
        self.serialize_unit()
    }

    #[inline(always)]
    fn serialize_none(mut self) -> Result<u64> {
        self.put(false).map(|()| Kind::Option as u64)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<u64> {
        self.put(true)?;
        self.nested()?.part(0, value).map(|()| Kind::Option as u64)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<u64> {
        self.named(name, 0)?.child(0, value)
    }

    #[inline(always)]
    fn serialize_unit_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
    ) -> Result<u64> {
        self.variant(name, index, variant, Kind::Unit)?.finish()
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<u64> {
        let mut fields = self.variant(name, index, variant, Kind::Tuple)?;
        fields.add(value)?;
        fields.finish()
    }

    #[inline(always)]
    fn serialize_seq(self, len: Option<usize>) -> Result<Items<'a, O>> {
        self.items(len)
    }

    #[inline(always)]
    fn serialize_map(self, len: Option<usize>) -> Result<Items<'a, O>> {
        self.items(len)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Fields<'a, O>> {
        Ok(self.nested()?.fields(Kind::Tuple))
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Fields<'a, O>> {
        Ok(self.named(name, 0)?.fields(Kind::Tuple))
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Fields<'a, O>> {
        Ok(self.named(name, 0)?.fields(Kind::Struct))
    }

    #[inline(always)]
    fn serialize_tuple_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Fields<'a, O>> {
        self.variant(name, index, variant, Kind::Tuple)
    }

    #[inline(always)]
    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Fields<'a, O>> {
        self.variant(name, index, variant, Kind::Struct)
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// A tuple, struct or variant that is being written.
struct Fields<'a, O> {
    encoder: Encoder<'a, O>,
    shape: u64,
    count: u64,
    /// A variant's place, and the start of its shape.
    variant: Option<(u64, u64)>,
}

impl<O: Output> Fields<'_, O> {
    #[inline(always)]
    fn next<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<u64> {
        self.count += 1;
        self.encoder.child(self.count, value)
    }

    #[inline(always)]
    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.shape = mix(self.shape, self.next(value)?);
        Ok(())
    }

    #[inline(always)]
    fn finish(mut self) -> Result<u64> {
        let Some((place, start)) = self.variant else { return Ok(self.shape) };
        self.encoder.end_part(place, mix(start, self.shape)).map(|()| Kind::Enum as u64)
    }
}

macro_rules! tuples {
    ($($trait:ident::$method:ident),*) => {$(
        impl<O: Output> ser::$trait for Fields<'_, O> {
            type Ok = u64;
            type Error = Fault;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.add(value)
            }

            #[inline(always)]
            fn end(self) -> Result<u64> {
                self.finish()
            }
        }
    )*};
}

tuples!(
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl<O: Output> ser::$trait for Fields<'_, O> {
            type Ok = u64;
            type Error = Fault;

            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<()> {
                self.shape = shape::with_field(self.shape, name, self.next(value)?);
                Ok(())
            }

            #[inline(always)]
            fn skip_field(&mut self, _: &'static str) -> Result<()> {
                Err(self.encoder.unsuitable())
            }

            #[inline(always)]
            fn end(self) -> Result<u64> {
                self.finish()
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

/// A sequence or map that is being written.
struct Items<'a, O> {
    encoder: Encoder<'a, O>,
    /// How many of the announced items are yet to come.
    left: usize,
    /// The shapes of the latest item or key, and of the latest value, which need no second check.
    latest: [u64; 2],
}

impl<O: Output> Items<'_, O> {
    #[inline(always)]
    fn add<T: Serialize + ?Sized>(&mut self, index: usize, value: &T) -> Result<()> {
        let shape = self.encoder.child(index as u64, value)?;
        if std::mem::replace(&mut self.latest[index], shape) == shape {
            return Ok(());
        }
        self.encoder.end_part(mix(self.encoder.place, index as u64), shape)
    }

    #[inline(always)]
    fn finish(mut self, kind: Kind) -> Result<u64> {
        if self.left == 0 { Ok(kind as u64) } else { Err(self.encoder.unsuitable()) }
    }
}

impl<O: Output> ser::SerializeSeq for Items<'_, O> {
    type Ok = u64;
    type Error = Fault;

    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.left = self.left.wrapping_sub(1);
        self.add(0, value)
    }

    #[inline(always)]
    fn end(self) -> Result<u64> {
        self.finish(Kind::Seq)
    }
}

impl<O: Output> ser::SerializeMap for Items<'_, O> {
    type Ok = u64;
    type Error = Fault;

    #[inline(always)]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(self, key)
    }

    #[inline(always)]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.add(1, value)
    }

    #[inline(always)]
    fn end(self) -> Result<u64> {
        self.finish(Kind::Map)
    }
}
