//! Names of types for a manifest. They must not change with the compiler, or when a type moves to
//! another module.

use std::any::type_name;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use crate::{Remote, Value};

/// Whether `T` is a number or an array of them.
pub(super) fn is_built_in<T>() -> bool {
    !type_name::<T>().contains("::")
}

/// A number or an array of them by its name. Any other type has its size too, and no parameters, since
/// compilers write those differently.
pub(super) fn element_type<T: Remote>() -> String {
    let name = type_name::<T>();
    if is_built_in::<T>() {
        return name.replace("size", &usize::BITS.to_string());
    }
    let path = name.split(['<', ';']).next().unwrap_or(name);
    format!("{} of {} bytes", path.rsplit("::").next().unwrap_or(path), size_of::<T>())
}

/// What a `T` first asks of a deserializer. A struct or an enum has its name in serde.
pub(crate) fn value_type<T: Value>() -> String {
    T::deserialize(Probe(0)).err().map_or_else(|| "()".to_owned(), |Name(name)| name)
}

/// Fails with the name. It knows how deep it is, since a type may contain itself.
#[derive(Clone, Copy)]
struct Probe(u8);

const DEEPEST: u8 = 4;

impl Probe {
    fn inside<T>(
        self,
        outer: &str,
        visit: impl FnOnce(Self) -> Result<T, Name>,
    ) -> Result<T, Name> {
        let inner = (self.0 < DEEPEST).then(|| visit(Self(self.0 + 1)).err()).flatten();
        Err(Name(format!("{outer}<{}>", inner.map_or("_".to_owned(), |Name(name)| name))))
    }
}

#[derive(Debug)]
struct Name(String);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Name {}

impl de::Error for Name {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self("_".to_owned())
    }
}

macro_rules! names {
    ($($method:ident($($parameter:tt: $type:ty),*) => $name:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($parameter: $type,)* _: V) -> Result<V::Value, Name> {
            Err(Name($name.to_string()))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Name;

    names! {
        deserialize_any() => "_", deserialize_ignored_any() => "_", deserialize_identifier() => "_",
        deserialize_bool() => "bool", deserialize_char() => "char", deserialize_unit() => "()",
        deserialize_i8() => "i8", deserialize_i16() => "i16", deserialize_i32() => "i32",
        deserialize_i64() => "i64", deserialize_i128() => "i128", deserialize_f32() => "f32",
        deserialize_u8() => "u8", deserialize_u16() => "u16", deserialize_u32() => "u32",
        deserialize_u64() => "u64", deserialize_u128() => "u128", deserialize_f64() => "f64",
        deserialize_str() => "String", deserialize_string() => "String",
        deserialize_bytes() => "Bytes", deserialize_byte_buf() => "Bytes",
        deserialize_map() => "Map",
        deserialize_tuple(len: usize) => format!("Tuple{len}"),
        deserialize_unit_struct(name: &'static str) => name,
        deserialize_newtype_struct(name: &'static str) => name,
        deserialize_tuple_struct(name: &'static str, _: usize) => name,
        deserialize_struct(name: &'static str, _: &'static [&'static str]) => name,
        deserialize_enum(name: &'static str, _: &'static [&'static str]) => name,
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Name> {
        self.inside("Option", |probe| visitor.visit_some(probe))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Name> {
        self.inside("Vec", |probe| visitor.visit_seq(probe))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> SeqAccess<'de> for Probe {
    type Error = Name;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Name> {
        seed.deserialize(*self).map(|_| None)
    }
}
