//! The columns that a program wants, and where a file has them.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::names::{field_names, plain_name, refuse_partition_column};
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
        let fields = field_names::<T>();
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
