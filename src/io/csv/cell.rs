//! Cells as values. The `csv` crate's own conversion trims either all cells or none.

use std::any::type_name;
use std::fmt::Display;
use std::str::FromStr;

use csv::ByteRecord;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::header::Header;
use crate::io::columns::Columns;

#[inline]
pub(super) fn parse_row<T: DeserializeOwned>(
    row: &ByteRecord,
    header: &Header,
    columns: &Columns,
    is_text: &dyn Fn(usize) -> bool,
) -> Result<T, Error> {
    let cell = |&(index, at): &(usize, usize)| Cell {
        column: &columns.names[index],
        bytes: row.get(at).unwrap_or_default(),
        at,
        is_text,
    };
    let cells = header.positions.iter().map(cell);
    if columns.is_struct {
        T::deserialize(MapDeserializer::new(cells.map(|cell| (cell.column, cell))))
    } else {
        T::deserialize(SeqDeserializer::new(cells))
    }
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    column: &'a str,
    bytes: &'a [u8],
    at: usize,
    /// Whether the cell at a position is text even if it is blank.
    is_text: &'a dyn Fn(usize) -> bool,
}

impl<'a> Cell<'a> {
    #[inline]
    fn text(self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes).map_err(|_| self.error("is not UTF-8: save it in that encoding"))
    }

    #[inline]
    fn number<N: FromStr>(self) -> Result<N, Error> {
        let text = self.text()?.trim();
        text.parse().or_else(|_| self.with_decimal_comma(text))
    }

    fn with_decimal_comma<N: FromStr>(self, text: &str) -> Result<N, Error> {
        if text
            .split_once(',')
            .is_some_and(|(whole, rest)| rest.len() == 3 && !["0", "-0"].contains(&whole))
        {
            return Err(self.error("has a comma that may group thousands or start decimals"));
        }
        let parsed = text.replacen(',', ".", 1).parse();
        parsed.map_err(|_| self.error(format!("is not a number of the type {}", type_name::<N>())))
    }

    #[cold]
    fn error(self, cause: impl Display) -> Error {
        let start = String::from_iter(String::from_utf8_lossy(self.bytes).chars().take(60));
        de::Error::custom(format!("{start:?} in the column {:?} {cause}", self.column))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.number()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = visitor.visit_borrowed_str::<Error>(self.text()?);
        value.map_err(|cause| self.error(format!("does not fit: {cause}")))
    }

    numbers! {
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32,
        deserialize_i64 visit_i64, deserialize_i128 visit_i128, deserialize_u8 visit_u8,
        deserialize_u16 visit_u16, deserialize_u32 visit_u32, deserialize_u64 visit_u64,
        deserialize_u128 visit_u128, deserialize_f32 visit_f32, deserialize_f64 visit_f64
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &*self.text()?.trim().to_ascii_lowercase() {
            "true" | "yes" | "1" => visitor.visit_bool(true),
            "false" | "no" | "0" => visitor.visit_bool(false),
            _ => Err(self.error("is neither true nor false")),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.bytes.trim_ascii().is_empty() && !(self.is_text)(self.at) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let value = visitor.visit_enum(self.text()?.trim().into_deserializer());
        value.map_err(|cause: Error| self.error(format!("does not fit: {cause}")))
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier
        ignored_any
    }
}
