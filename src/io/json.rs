//! JSON lines.

use std::collections::{BTreeSet, HashMap};
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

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
            let is_wanted = |key: &&String| self.knows_fields || has_field::<T>(line, key);
            let wanted = self.partition_keys.iter().filter(is_wanted).collect();
            for field in missing_keys(line, wanted) {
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

/// Whether the `T` that `line` stands for has a field `key`. Enums and structs with `flatten` do not list theirs.
///
/// A struct refuses a field that comes twice. A map, or a struct that lacks it, treats it like any other key.
fn has_field<T: DeserializeOwned>(line: &str, key: &str) -> bool {
    const OTHER: &str = "no-such-field";
    let Some(rest) = line.trim_start().strip_prefix('{') else { return false };
    let comma = if rest.trim_start().starts_with('}') { "" } else { "," };
    let error_with = |key: &str| {
        let entry = format!("{}:\"\"", serde_json::Value::from(key));
        let error = serde_json::from_str::<T>(&format!("{{{entry},{entry}{comma}{rest}")).err()?;
        error.to_string().split(" at line ").next().map(str::to_owned)
    };
    error_with(key).is_some_and(|error| {
        error_with(OTHER).is_none_or(|other| other.replace(OTHER, key) != error)
    })
}

/// Those of `keys` that `line` lacks, if it is an object.
fn missing_keys<'a>(line: &str, mut keys: Vec<&'a String>) -> Vec<&'a String> {
    if !keys.is_empty()
        && let Ok(object) = serde_json::from_str::<HashMap<String, IgnoredAny>>(line)
    {
        keys.retain(|&key| !object.contains_key(key));
        return keys;
    }
    Vec::new()
}
