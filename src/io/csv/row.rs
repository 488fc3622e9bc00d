//! A value as the cells of a row. The `csv` crate's own conversion writes `None` and empty text alike.

use std::fmt::Display;
use std::io::{self, Write};

use serde::de::value::Error;
use serde::ser::{self, Error as _, Impossible, Serialize, Serializer};

use crate::io::invalid;

#[derive(Default)]
pub(super) struct Row {
    /// Those of a struct's fields.
    pub(super) names: Vec<&'static str>,
    text: Vec<u8>,
    /// Where each cell that has a value ends in `text`.
    ends: Vec<Option<usize>>,
    is_in_field: bool,
}

impl Row {
    pub(super) fn fill(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.names.clear();
        self.text.clear();
        self.ends.clear();
        value.serialize(&mut *self).map_err(invalid)?;
        // A tuple of a struct and more has no name for each column.
        if self.names.len() != self.len() {
            self.names.clear();
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| Some(&self.text[std::mem::replace(&mut start, end?)..end?]))
    }

    fn push(&mut self, value: impl Display) -> Result<(), Error> {
        write!(self.text, "{value}").map_err(Error::custom)?;
        self.ends.push(Some(self.text.len()));
        Ok(())
    }

    fn several(&mut self) -> Result<&mut Self, Error> {
        if self.is_in_field {
            refuse("a struct's field that holds several values")
        } else {
            Ok(self)
        }
    }
}

fn refuse<T>(what: &str) -> Result<T, Error> {
    Err(Error::custom(format!("{what} cannot be written as CSV")))
}

macro_rules! scalars {
    ($format:literal: $($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            self.push(format_args!($format, value))
        }
    )*};
}

impl Serializer for &mut Row {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeMap = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeStructVariant = Impossible<(), Error>;

    scalars! { "{}":
        serialize_bool bool, serialize_char char, serialize_i8 i8, serialize_i16 i16, serialize_i32 i32,
        serialize_i64 i64, serialize_i128 i128, serialize_u8 u8, serialize_u16 u16, serialize_u32 u32,
        serialize_u64 u64, serialize_u128 u128
    }
    scalars! { "{:?}": serialize_f32 f32, serialize_f64 f64 }

    fn serialize_str(self, text: &str) -> Result<(), Error> {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Error> {
        self.text.extend_from_slice(bytes);
        self.ends.push(Some(self.text.len()));
        Ok(())
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.ends.push(None);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<(), Error> {
        self.push(name)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &'static str) -> Result<(), Error> {
        self.push(name)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: &T,
    ) -> Result<(), Error> {
        refuse("a variant with contents")
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.several()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.several()
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.several()
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.several()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Error> {
        refuse("a map, or a struct with `flatten`,")
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Error> {
        refuse("a variant with contents")
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, Error> {
        refuse("a variant with contents")
    }
}

macro_rules! sequences {
    ($($kind:ident $method:ident),*) => {$(
        impl ser::$kind for &mut Row {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
                value.serialize(&mut **self)
            }

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

sequences! {
    SerializeSeq serialize_element, SerializeTuple serialize_element, SerializeTupleStruct serialize_field
}

impl ser::SerializeStruct for &mut Row {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.names.push(name);
        self.is_in_field = true;
        let written = value.serialize(&mut **self);
        self.is_in_field = false;
        written
    }

    /// A field that `skip_serializing_if` leaves out keeps its column.
    fn skip_field(&mut self, name: &'static str) -> Result<(), Error> {
        self.serialize_field(name, &())
    }

    fn end(self) -> Result<(), Error> {
        Ok(())
    }
}
