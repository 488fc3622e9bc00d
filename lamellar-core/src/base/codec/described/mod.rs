//! The described format, for types that skip fields or variants, or ask what kind of value is next.
//!
//! Its model is JSON's: a struct is a map of its fields' names, a variant is its name or a map from
//! that to its contents, and a newtype or `Some` is the value inside. So such types behave as their
//! authors have tested. JSON, CBOR and MessagePack themselves would turn `Some(None)` into `None`
//! with no error. This keeps that, and also `NaN`, 128-bit numbers and keys of any type.

mod decoder;
mod encoder;
mod text;
mod tokens;

use bincode::{BorrowDecode, Encode};
pub(super) use decoder::read;
pub(super) use encoder::write;
use serde::de::{Error, Expected, Unexpected};
pub(super) use text::to_text;

use super::fault::Fault;

const BINCODE: bincode::config::Configuration = bincode::config::standard();

/// A described value is a series of these.
#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Null,
    /// A `Some` that only `Null` or another `Some` follows, with the id of the type inside it.
    Some(u64),
    Bool(bool),
    Unsigned(u128),
    Negative(i128),
    F32(f32),
    F64(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    /// Items follow, up to an `End`.
    Seq,
    /// Keys and values follow in turn, up to an `End`.
    Map,
    End,
    /// Between entries: a field was left out here, or the last was only the struct's name.
    Irregular,
}

/// Gives each token a number, which bincode writes before its contents.
macro_rules! numbering {
    ($($number:literal => $token:ident $(($content:ident))?,)*) => {
        impl<'a> Token<'a> {
            #[inline]
            #[expect(unused_variables)]
            fn number(self) -> u8 {
                match self {
                    $(Self::$token $(($content))? => $number,)*
                }
            }

            fn encode(self, writer: impl bincode::enc::write::Writer) -> Result<(), Fault> {
                let mut encoder = bincode::enc::EncoderImpl::new(writer, BINCODE);
                match self {
                    $(Self::$token $(($content))? => {
                        (self.number(), $($content)?).encode(&mut encoder)
                    })*
                }
                .map_err(|_| Fault::no_room())
            }

            fn take(bytes: &mut &'a [u8]) -> Result<Self, Fault> {
                Ok(match take::<u8>(bytes)? {
                    $($number => {
                        $(let $content = take(bytes)?;)?
                        Self::$token $(($content))?
                    })*
                    _ => return Err(Fault::too_short()),
                })
            }
        }
    };
}

numbering! {
    0 => Null,
    1 => Some(inner),
    2 => Bool(value),
    3 => Unsigned(value),
    4 => Negative(value),
    5 => F32(value),
    6 => F64(value),
    7 => Str(value),
    8 => Bytes(value),
    9 => Seq,
    10 => Map,
    11 => End,
    12 => Irregular,
}

impl Token<'_> {
    /// The error of a type that asks for another kind of value.
    #[cold]
    fn unexpected(self, expected: &dyn Expected) -> Fault {
        let kind = match self {
            Self::Null => Unexpected::Unit,
            Self::Some(_) => Unexpected::Option,
            Self::Bool(value) => Unexpected::Bool(value),
            Self::Unsigned(_) | Self::Negative(_) => Unexpected::Other("integer"),
            Self::F32(value) => Unexpected::Float(value.into()),
            Self::F64(value) => Unexpected::Float(value),
            Self::Str(value) => Unexpected::Str(value),
            Self::Bytes(value) => Unexpected::Bytes(value),
            Self::Seq => Unexpected::Seq,
            Self::Map => Unexpected::Map,
            Self::End | Self::Irregular => return Fault::too_short(),
        };
        Fault::invalid_type(kind, expected)
    }
}

#[inline]
fn take<'a, T: BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> Result<T, Fault> {
    let (value, len) =
        bincode::borrow_decode_from_slice(bytes, BINCODE).map_err(|_| Fault::too_short())?;
    *bytes = &bytes[len..];
    Ok(value)
}

/// The name and contents of the newtype variant that `bytes` hold.
pub(super) fn split_variant(mut bytes: &[u8]) -> Option<(&str, &[u8])> {
    match (Token::take(&mut bytes), Token::take(&mut bytes), bytes.split_last()) {
        (Ok(Token::Map), Ok(Token::Str(name)), Some((_end, contents))) => Some((name, contents)),
        _ => None,
    }
}
