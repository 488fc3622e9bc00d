//! Reading a value by its names and kinds. It accepts what `serde_json` does.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, Visitor};

use super::Token;
use super::tokens::Decoder;
use crate::base::codec::fault::Fault;
use crate::base::codec::shape;

type Result<T> = std::result::Result<T, Fault>;

pub(in crate::base::codec) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let start = Decoder {
        unread: bytes,
        is_raw: false,
        is_key: false,
        depth: 0,
        shows_somes: true,
        has_shown_some: false,
        ignored: 0,
    };
    let mut decoder = start;
    let mut value = T::deserialize(&mut decoder);
    // Serde's buffer keeps a `Some` that it is shown, and a `deserialize_with` may expect none.
    if value.is_err() && decoder.has_shown_some {
        decoder = Decoder { shows_somes: false, ..start };
        value = T::deserialize(&mut decoder);
    }
    if value.is_ok() && !decoder.unread.is_empty() {
        return Err(Fault::too_long());
    }
    value
}

fn visit_number<'de, V: Visitor<'de>>(token: Token<'_>, visitor: V) -> Result<V::Value> {
    match token {
        Token::Unsigned(value) => match value.try_into() {
            Ok(narrow) => visitor.visit_u64(narrow),
            Err(_) => visitor.visit_u128(value),
        },
        Token::Negative(value) => match value.try_into() {
            Ok(narrow) => visitor.visit_i64(narrow),
            Err(_) => visitor.visit_i128(value),
        },
        Token::F32(value) => visitor.visit_f32(value),
        Token::F64(value) => visitor.visit_f64(value),
        other => Err(other.unexpected(&visitor)),
    }
}

/// Reads the sequence that `token` starts, or with `has_fields` the values of a struct.
fn visit_items<'de, V: Visitor<'de>>(
    decoder: &mut Decoder<'de>,
    token: Token<'de>,
    has_fields: bool,
    visitor: V,
) -> Result<V::Value> {
    let mut raw = None;
    let items = open_items(decoder, token, has_fields, &mut raw, &visitor)?;
    let value = visitor.visit_seq(items)?;
    match raw {
        Some(raw) if !raw.unread.is_empty() => Err(Fault::too_long()),
        Some(_) => Ok(value),
        None => decoder.close().map(|()| value),
    }
}

/// `raw` gets the decoder of the items, if they are bytes.
fn open_items<'a, 'de>(
    decoder: &'a mut Decoder<'de>,
    token: Token<'de>,
    has_fields: bool,
    raw: &'a mut Option<Decoder<'de>>,
    expected: &dyn Expected,
) -> Result<Items<'a, 'de>> {
    match token {
        Token::Bytes(unread) => {
            let decoder = raw.insert(Decoder { unread, is_raw: true, ..*decoder });
            return Ok(Items { decoder, are_fields: false });
        }
        Token::Seq => {}
        Token::Map if has_fields => {}
        other => return Err(other.unexpected(expected)),
    }
    decoder.descend()?;
    Ok(Items { decoder, are_fields: token == Token::Map })
}

/// Reads the map whose first token has been taken.
fn visit_entries<'de, V: Visitor<'de>>(decoder: &mut Decoder<'de>, visitor: V) -> Result<V::Value> {
    decoder.descend()?;
    let value = visitor.visit_map(&mut *decoder)?;
    decoder.close().map(|()| value)
}

macro_rules! forward {
    ($($method:ident)* => $to:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.$to(visitor)
        }
    )*};
}

/// A request for one kind of value, like `serde_json`'s, offers the visitor only that kind. Each of a
/// visitor's methods that is offered is compiled, for every type in every message.
impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.next()? {
            Token::Some(_) if self.shows_somes => {
                self.has_shown_some = true;
                visitor.visit_some(self)
            }
            Token::Some(_) => self.deserialize_any(visitor),
            Token::Null => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Str(value) => visitor.visit_borrowed_str(value),
            token @ (Token::Bytes(_) | Token::Seq) => visit_items(self, token, false, visitor),
            Token::Map => visit_entries(self, visitor),
            other => visit_number(other, visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take_scalar()? {
            Token::Bool(value) => visitor.visit_bool(value),
            other => Err(other.unexpected(&visitor)),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visit_number(self.take_scalar()?, visitor)
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take_scalar()? {
            Token::Unsigned(value) => visitor.visit_u128(value),
            other => visit_number(other, visitor),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take_scalar()? {
            Token::Negative(value) => visitor.visit_i128(value),
            Token::Unsigned(value) if value.cast_signed() >= 0 => {
                visitor.visit_i128(value.cast_signed())
            }
            other => visit_number(other, visitor),
        }
    }

    forward! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_i8 deserialize_i16
        deserialize_i32 deserialize_i64 deserialize_f32 deserialize_f64 => deserialize_u64
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take()? {
            Token::Str(value) => visitor.visit_borrowed_str(value),
            other => {
                let text = self.key_text(other, &visitor)?;
                visitor.visit_str(&text)
            }
        }
    }

    forward!(deserialize_char deserialize_string => deserialize_str);

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        // A struct with a flattened field keeps the keys that it does not know, of whatever kind.
        if const { std::mem::needs_drop::<V::Value>() } {
            return self.deserialize_any(visitor);
        }
        match self.take()? {
            Token::Str(name) => visitor.visit_borrowed_str(name),
            Token::Unsigned(index) if index <= u64::MAX.into() => visitor.visit_u64(index as u64),
            other => Err(other.unexpected(&visitor)),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take()? {
            Token::Null => visitor.visit_unit(),
            other => Err(other.unexpected(&visitor)),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.take()?;
        visit_items(self, token, false, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.take()? {
            Token::Map => visit_entries(self, visitor),
            other => Err(other.unexpected(&visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek()? {
            Token::Null => self.take().and_then(|_| visitor.visit_none()),
            Token::Some(inner) => {
                self.next()?;
                // A `deserialize_with` that adds the `Some` itself asks for the type inside it.
                if inner == shape::of_type::<V::Value>() {
                    return self.deserialize_option(visitor);
                }
                visitor.visit_some(self)
            }
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let bytes = match self.take()? {
            Token::Bytes(bytes) => bytes,
            Token::Str(text) => text.as_bytes(),
            other => return visit_items(self, other, false, visitor),
        };
        visitor.visit_borrowed_bytes(bytes)
    }

    forward!(deserialize_byte_buf => deserialize_bytes);

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let mut start = *self;
        let value = match self.take()? {
            Token::Map => visit_entries(self, visitor),
            other => return visit_items(self, other, false, visitor),
        };
        if self.ignored != start.ignored {
            start.take().and_then(|_| start.check_names(names))?;
        }
        value
    }

    /// A hand-written `Deserialize` often reads a derived struct as the tuple of its fields.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let token = self.take()?;
        visit_items(self, token, true, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.take()? {
            Token::Str(name) => visitor.visit_enum(BorrowedStrDeserializer::new(name)),
            Token::Map => {
                self.descend()?;
                let value = visitor.visit_enum(&mut *self)?;
                self.close().map(|()| value)
            }
            _ => Err(Fault::new("it reads an enum where it wrote something else")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.ignored += 1;
        self.skip_value().and_then(|()| visitor.visit_unit())
    }
}

/// The items of a sequence, or the values of a struct's fields.
struct Items<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    are_fields: bool,
}

impl Items<'_, '_> {
    /// Whether there is another value. No field may have been skipped.
    fn advance(&mut self) -> Result<bool> {
        if !self.are_fields {
            return Ok(self.decoder.has_item());
        }
        match self.decoder.take()? {
            Token::Str(_name) => Ok(true),
            _ => Err(Fault::new("it reads a tuple, but did not write all of its fields")),
        }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.advance()? { seed.deserialize(&mut *self.decoder).map(Some) } else { Ok(None) }
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.has_item() {
            return Ok(None);
        }
        self.is_key = true;
        let key = seed.deserialize(&mut *self);
        self.is_key = false;
        key.map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_struct("", names, visitor)
    }
}
