//! JSON lines.

use std::collections::{BTreeSet, HashMap};
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use super::json_fields::has_field;
use super::names::{field_names, partition_columns, refuse_partition_column};
use super::{Lines, lines};
use crate::{Result, Team};

/// This member's share of the JSON values in `paths`, which have one on each line. Blank lines are
/// skipped. Collective.
///
/// # Errors
/// As for [`lines`]. The iterator also gives one for a line that is no `T`, and goes on.
#[track_caller]
pub fn json_lines<T: DeserializeOwned>(
    team: &Team,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> impl Future<Output = Result<JsonLines<T>>> + Send {
    let lines = lines(team, paths);
    async move {
        let lines = lines.await?;
        let fields = field_names::<T>();
        let is_partition =
            |field: &&&str| lines.paths().any(|path| refuse_partition_column(path, field).is_err());
        let partition_keys = if fields.is_empty() {
            lines.paths().flat_map(partition_columns).collect()
        } else {
            fields.iter().filter(is_partition).map(ToString::to_string).collect()
        };
        Ok(JsonLines { lines, partition_keys, knows_fields: !fields.is_empty(), item: PhantomData })
    }
}

/// The iterator of [`json_lines`].
#[derive(Debug)]
pub struct JsonLines<T> {
    lines: Lines,
    /// The keys that the folder of some file names. With `knows_fields`, only those that are fields of `T`.
    partition_keys: BTreeSet<String>,
    knows_fields: bool,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Iterator for JsonLines<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        loop {
            let line = match self.lines.next_str()? {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => line,
                Err(error) => return Some(Err(error)),
            };
            let parsed = serde_json::from_str(line);
            for field in missing_fields::<T>(line, &self.partition_keys, self.knows_fields) {
                let path = self.lines.paths().next().expect("a line has been read");
                if let Err(cause) = refuse_partition_column(path, field) {
                    return Some(Err(self.lines.error(cause)));
                }
            }
            // The parser sees one line, and calls it the first.
            let cause = |error: serde_json::Error| error.to_string().replace(" line 1 col", " col");
            return Some(parsed.map_err(|error| self.lines.error(cause(error))));
        }
    }
}

/// Those of `keys` that are fields of `T` and that `line` lacks, if it is an object.
fn missing_fields<'a, T: DeserializeOwned>(
    line: &str,
    keys: &'a BTreeSet<String>,
    are_fields: bool,
) -> Vec<&'a String> {
    if keys.is_empty() {
        return Vec::new();
    }
    // The values are skipped, since one that `T` ignores need not fit a `Value`.
    let Ok(present) = serde_json::from_str::<HashMap<String, IgnoredAny>>(line) else {
        return Vec::new();
    };
    let mut missing = Vec::from_iter(keys.iter().filter(|&key| !present.contains_key(key)));
    if !are_fields
        && !missing.is_empty()
        && let Ok(object) = serde_json::from_str::<Map<String, Value>>(line)
    {
        missing.retain(|key| has_field::<T>(&object, key));
    }
    missing
}
