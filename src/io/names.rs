//! The names of a struct's fields, and how they match those of columns and folders.

use std::io;
use std::path::Path;

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::invalid;

/// Spark and pandas keep a partition's column only in a folder's name, such as `year=2024`. An optional
/// field would be `None` in every row.
pub(super) fn refuse_partition_column(path: &Path, column: &str) -> io::Result<()> {
    let prefix = plain_name(column.as_bytes()) + "=";
    for folder in path.parent().into_iter().flatten() {
        if plain_name(folder.as_encoded_bytes()).starts_with(&prefix) {
            return Err(invalid(format!(
                "the column {column:?} is only in the name of the folder {folder:?}, which is not read: \
                 leave it out, or save it in the files"
            )));
        }
    }
    Ok(())
}

/// The columns that the folders above `path` name, as they are spelled there and as plain names.
#[cfg(feature = "json")]
pub(super) fn partition_columns(path: &Path) -> Vec<String> {
    let mut columns = Vec::new();
    for folder in path.parent().into_iter().flatten() {
        if let Some((column, _)) = folder.to_string_lossy().split_once('=') {
            columns.extend([column.to_owned(), plain_name(column.as_bytes())]);
        }
    }
    columns
}

/// Empty unless `T` is a struct with named fields and no `flatten`.
pub(super) fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut fields: &[&str] = &[];
    let _ = T::deserialize(FieldNames(&mut fields));
    fields
}

/// Learns the names of a struct's fields, and gives no value.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

pub(super) fn plain_name(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    name.trim_start_matches('\u{feff}').trim().to_lowercase().replace(' ', "_")
}
