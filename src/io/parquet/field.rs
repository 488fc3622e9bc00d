//! The fields of a row as values.

use parquet::record::{Field, Row};
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

/// `names` are the program's for the row's columns.
pub(super) fn parse_row<T: DeserializeOwned>(row: &Row, names: &[String]) -> Result<T, Error> {
    let mut last = "";
    let cells =
        names.iter().zip(row.get_column_iter()).map(|(name, (_, field))| (&**name, Cell(field)));
    // After the last column, an error is about the whole row.
    let mut cells = cells.fuse();
    let noted = std::iter::from_fn(|| {
        let cell = cells.next();
        last = cell.as_ref().map_or("", |(name, _)| name);
        cell
    });
    let parsed = T::deserialize(MapDeserializer::new(noted));
    parsed.map_err(|cause| match last {
        "" => cause,
        column => de::Error::custom(format!("in the column {column:?}: {cause}")),
    })
}

struct Cell<'a>(&'a Field);

impl<'de> IntoDeserializer<'de, Error> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Field::Null => visitor.visit_none(),
            &Field::Bool(value) => visitor.visit_bool(value),
            &Field::Byte(value) => visitor.visit_i8(value),
            &Field::Short(value) => visitor.visit_i16(value),
            &(Field::Int(value) | Field::Date(value) | Field::TimeMillis(value)) => {
                visitor.visit_i32(value)
            }
            &(Field::Long(value)
            | Field::TimeMicros(value)
            | Field::TimestampMillis(value)
            | Field::TimestampMicros(value)) => visitor.visit_i64(value),
            &Field::UByte(value) => visitor.visit_u8(value),
            &Field::UShort(value) => visitor.visit_u16(value),
            &Field::UInt(value) => visitor.visit_u32(value),
            &Field::ULong(value) => visitor.visit_u64(value),
            &Field::Float16(value) => visitor.visit_f32(value.into()),
            &Field::Float(value) => visitor.visit_f32(value),
            &Field::Double(value) => visitor.visit_f64(value),
            Field::Decimal(_) => {
                let text = decimal_text(self.0);
                match (text.parse(), text.parse()) {
                    (Ok(whole), _) => visitor.visit_i64(whole),
                    (_, Ok(whole)) => visitor.visit_u64(whole),
                    _ => visitor.visit_f64(text.parse().map_err(de::Error::custom)?),
                }
            }
            Field::Str(text) => visitor.visit_borrowed_str(text),
            Field::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes.data()),
            Field::Group(row) => {
                let fields = row.get_column_iter().map(|(name, field)| (&**name, Cell(field)));
                MapDeserializer::new(fields).deserialize_any(visitor)
            }
            Field::ListInternal(list) => {
                SeqDeserializer::new(list.elements().iter().map(Cell)).deserialize_any(visitor)
            }
            Field::MapInternal(map) => {
                let entries = map.entries().iter().map(|(key, value)| (Cell(key), Cell(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Field::Decimal(_) => {
                visitor.visit_i128(decimal_text(self.0).parse().map_err(de::Error::custom)?)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_i128(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Field::Decimal(_) => visitor.visit_string(decimal_text(self.0)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Field::Bytes(bytes) => {
                SeqDeserializer::new(bytes.data().iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.0, Field::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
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
        match self.0 {
            Field::Str(name) => visitor.visit_enum(name.as_str().into_deserializer()),
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        tuple tuple_struct map struct identifier ignored_any
    }
}

fn decimal_text(decimal: &Field) -> String {
    decimal.to_string().trim_end_matches('.').to_owned()
}
