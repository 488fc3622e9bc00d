//! Writing a value with its names and kinds.

use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::ser::{self, Serialize, Serializer};

use super::Token;
use crate::base::codec::depth::{DESCRIBED_LEVELS, descend};
use crate::base::codec::fault::Fault;
use crate::base::codec::{Buffer, shape};

type Result<T> = std::result::Result<T, Fault>;

pub(in crate::base::codec) fn write(value: &impl Serialize, buffer: &mut Buffer<'_>) -> Result<()> {
    value.serialize(&mut Encoder { buffer, depth: 0, somes: Vec::new(), struct_name: None })
}

impl Writer for Buffer<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> std::result::Result<(), EncodeError> {
        if self.put(bytes) { Ok(()) } else { Err(EncodeError::UnexpectedEnd) }
    }
}

struct Encoder<'a, 'b> {
    buffer: &'a mut Buffer<'b>,
    depth: u32,
    /// The `Some`s around the next token, which are written only if that is `Null`.
    somes: Vec<u64>,
    /// The name of the struct whose field the next token starts.
    struct_name: Option<&'static str>,
}

impl<'a, 'b> Encoder<'a, 'b> {
    fn put(&mut self, token: Token<'_>) -> Result<()> {
        if matches!(token, Token::Null) {
            for &inner in &self.somes {
                Token::Some(inner).encode(&mut *self.buffer)?;
            }
        }
        self.somes.clear();
        token.encode(&mut *self.buffer)?;
        // `#[serde(tag = "..")]` on a struct adds a field that nothing reads.
        match self.struct_name.take() {
            Some(name) if token == Token::Str(name) => Token::Irregular.encode(&mut *self.buffer),
            _ => Ok(()),
        }
    }

    fn signed(&mut self, value: i128) -> Result<()> {
        self.put(u128::try_from(value).map_or(Token::Negative(value), Token::Unsigned))
    }

    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.depth = descend(self.depth, DESCRIBED_LEVELS)?;
        value.serialize(&mut *self)?;
        self.depth -= 1;
        Ok(())
    }

    fn open(&mut self, token: Token<'_>) -> Result<Compound<'_, 'a, 'b>> {
        self.put(token)?;
        Ok(Compound { encoder: self, ends: 1, name: None })
    }

    fn open_variant(&mut self, variant: &str, token: Token<'_>) -> Result<Compound<'_, 'a, 'b>> {
        self.put(Token::Map)?;
        self.put(Token::Str(variant))?;
        Ok(Compound { ends: 2, ..self.open(token)? })
    }
}

macro_rules! primitives {
    ($($method:ident($value:ident: $type:ty) => $put:ident($token:expr),)*) => {$(
        fn $method(self, $value: $type) -> Result<()> {
            self.$put($token)
        }
    )*};
}

impl<'e, 'a, 'b> Serializer for &'e mut Encoder<'a, 'b> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Compound<'e, 'a, 'b>;
    type SerializeMap = Compound<'e, 'a, 'b>;
    type SerializeTuple = Compound<'e, 'a, 'b>;
    type SerializeTupleStruct = Compound<'e, 'a, 'b>;
    type SerializeTupleVariant = Compound<'e, 'a, 'b>;
    type SerializeStruct = Compound<'e, 'a, 'b>;
    type SerializeStructVariant = Compound<'e, 'a, 'b>;

    primitives! {
        serialize_bool(value: bool) => put(Token::Bool(value)),
        serialize_u8(value: u8) => put(Token::Unsigned(value.into())),
        serialize_u16(value: u16) => put(Token::Unsigned(value.into())),
        serialize_u32(value: u32) => put(Token::Unsigned(value.into())),
        serialize_u64(value: u64) => put(Token::Unsigned(value.into())),
        serialize_u128(value: u128) => put(Token::Unsigned(value)),
        serialize_i8(value: i8) => signed(value.into()),
        serialize_i16(value: i16) => signed(value.into()),
        serialize_i32(value: i32) => signed(value.into()),
        serialize_i64(value: i64) => signed(value.into()),
        serialize_i128(value: i128) => signed(value),
        serialize_f32(value: f32) => put(Token::F32(value)),
        serialize_f64(value: f64) => put(Token::F64(value)),
        serialize_char(value: char) => put(Token::Str(value.encode_utf8(&mut [0; 4]))),
        serialize_str(value: &str) => put(Token::Str(value)),
        serialize_bytes(value: &[u8]) => put(Token::Bytes(value)),
        serialize_unit_struct(_name: &'static str) => put(Token::Null),
    }

    fn serialize_unit(self) -> Result<()> {
        self.put(Token::Null)
    }

    fn serialize_none(self) -> Result<()> {
        self.put(Token::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.somes.push(shape::of_type::<T>());
        self.nested(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        self.nested(value)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &'static str) -> Result<()> {
        self.put(Token::Str(variant))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        let mut entry = self.open(Token::Map)?;
        entry.field(variant, value)?;
        entry.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self::SerializeSeq> {
        self.open(Token::Seq)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap> {
        self.open(Token::Map)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self::SerializeTuple> {
        self.open(Token::Seq)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self::SerializeTupleStruct> {
        self.open(Token::Seq)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Self::SerializeStruct> {
        Ok(Compound { name: Some(name), ..self.open(Token::Map)? })
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant> {
        self.open_variant(variant, Token::Seq)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant> {
        self.open_variant(variant, Token::Map)
    }

    /// Serde's buffering for `flatten` and tagged enums always answers `true`, so this must too.
    fn is_human_readable(&self) -> bool {
        true
    }
}

/// A sequence, map, struct or variant that is being written.
struct Compound<'e, 'a, 'b> {
    encoder: &'e mut Encoder<'a, 'b>,
    ends: usize,
    /// A struct's, until its first field has been written.
    name: Option<&'static str>,
}

impl Compound<'_, '_, '_> {
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        self.encoder.put(Token::Str(name))?;
        self.encoder.struct_name = self.name.take();
        self.encoder.nested(value)
    }

    fn close(self) -> Result<()> {
        for _ in 0..self.ends {
            self.encoder.put(Token::End)?;
        }
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident)* })*) => {$(
        impl ser::$trait for Compound<'_, '_, '_> {
            type Ok = ();
            type Error = Fault;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.encoder.nested(value)
            })*

            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element }
    SerializeTuple { serialize_element }
    SerializeTupleStruct { serialize_field }
    SerializeTupleVariant { serialize_field }
    SerializeMap { serialize_key serialize_value }
}

macro_rules! structs {
    ($($trait:ident)*) => {$(
        impl ser::$trait for Compound<'_, '_, '_> {
            type Ok = ();
            type Error = Fault;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
                self.field(name, value)
            }

            fn skip_field(&mut self, _: &str) -> Result<()> {
                self.encoder.put(Token::Irregular)
            }

            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

structs!(SerializeStruct SerializeStructVariant);
