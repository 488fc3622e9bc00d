//! Finds a field of a type that does not list its fields: an enum, or a struct with `flatten`.
//!
//! A struct refuses a field that comes twice. A map, or a struct that lacks it, treats it like any other key.
//! A flattened `Option` and an untagged enum discard that error, so errors are recorded where they are made.

use std::cell::RefCell;
use std::fmt::{self, Display};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Map, Value};

/// Whether the `T` that `object` stands for has a field `key`, which `object` lacks.
pub(super) fn has_field<T: DeserializeOwned>(object: &Map<String, Value>, key: &str) -> bool {
    const OTHER: &str = "no-such-field";
    let errors_with = |key: &str| {
        let entries = object.iter().map(|(key, value)| (key.as_str(), value));
        let mut entries = [(key, &Value::Null); 2].into_iter().chain(entries);
        let _ = T::deserialize(Object { entries: &mut entries, value: &Value::Null });
        ERRORS.take()
    };
    let other = errors_with(OTHER);
    !other.iter().map(|error| error.replace(OTHER, key)).eq(errors_with(key))
}

thread_local! {
    static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// An error whose text is in [`ERRORS`].
#[derive(Debug)]
struct Recorded;

impl de::Error for Recorded {
    fn custom<T: Display>(text: T) -> Self {
        ERRORS.with_borrow_mut(|errors| errors.push(text.to_string()));
        Self
    }
}

impl std::error::Error for Recorded {}

impl Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a recorded error")
    }
}

/// A JSON object in which keys may repeat.
struct Object<'a, 'de> {
    entries: &'a mut dyn Iterator<Item = (&'de str, &'de Value)>,
    /// The value of the last key that was read.
    value: &'de Value,
}

impl<'de> MapAccess<'de> for Object<'_, 'de> {
    type Error = Recorded;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Recorded> {
        let Some((key, value)) = self.entries.next() else { return Ok(None) };
        self.value = value;
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Recorded> {
        seed.deserialize(self.value).map_err(de::Error::custom)
    }
}

impl<'de> Deserializer<'de> for Object<'_, 'de> {
    type Error = Recorded;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Recorded> {
        visitor.visit_map(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Recorded> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Recorded> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
