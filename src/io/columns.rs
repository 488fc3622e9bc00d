//! The columns that a program wants, and where a file has them.

use std::io;
use std::path::Path;

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::{invalid, refusal};
use crate::Result;

/// The columns that a program wants.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    /// A struct takes them by name, and decides itself which it can do without.
    pub(super) is_struct: bool,
}

impl Columns {
    pub(super) fn of_struct<T: DeserializeOwned>() -> Result<Self> {
        let mut fields: &[&str] = &[];
        let _ = T::deserialize(FieldNames(&mut fields));
        if fields.is_empty() {
            let name = std::any::type_name::<T>();
            let cause = "is not a struct with named fields and no `flatten`; for CSV there is `io::csv_columns`";
            return Err(refusal(format!("`{name}` {cause}")));
        }
        Ok(Self { names: fields.iter().map(|&name| name.into()).collect(), is_struct: true })
    }

    /// For each wanted column that a file with these `names` has, its index among the wanted and in the file.
    pub(super) fn find(&self, path: &Path, names: &[&[u8]]) -> io::Result<Vec<(usize, usize)>> {
        let (mut positions, mut missing) = (Vec::new(), None);
        for (index, name) in self.names.iter().enumerate() {
            let matching = |is_it: &dyn Fn(&[u8]) -> bool| {
                Vec::from_iter((0..names.len()).filter(|&at| is_it(names[at])))
            };
            let mut found = matching(&|its| its == name.as_bytes());
            if found.is_empty() {
                found = matching(&|its| plain_name(its) == plain_name(name.as_bytes()));
            }
            match found[..] {
                [] => {
                    refuse_partition_column(path, name)?;
                    missing = missing.or(Some(name));
                }
                // A field's alias can match the same column.
                [at] if self.is_struct && positions.iter().any(|&(_, taken)| taken == at) => {
                    let is_exact = names[at] == name.as_bytes();
                    if is_exact {
                        positions.retain(|&(_, taken)| taken != at);
                        positions.push((index, at));
                    }
                }
                [at] => positions.push((index, at)),
                _ => return Err(invalid(format!("several columns are called {name:?}"))),
            }
        }
        match missing {
            Some(name) if !self.is_struct || positions.is_empty() => {
                let names =
                    Vec::from_iter(names.iter().take(20).map(|it| String::from_utf8_lossy(it)));
                Err(invalid(format!(
                    "no column is called {name:?}: the header seems to be {names:?}"
                )))
            }
            _ => Ok(positions),
        }
    }
}

/// Spark and pandas keep a partition's column only in a folder's name, such as `year=2024`. An optional
/// field would be `None` in every row.
fn refuse_partition_column(path: &Path, column: &str) -> io::Result<()> {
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
