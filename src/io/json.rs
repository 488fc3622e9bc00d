//! JSON lines.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::names::{field_names, refuse_partition_column};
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
        let is_partition =
            |field: &&str| lines.paths().any(|path| refuse_partition_column(path, field).is_err());
        let partition_fields = field_names::<T>().iter().copied().filter(is_partition).collect();
        Ok(JsonLines { lines, partition_fields, item: PhantomData })
    }
}

/// The iterator of [`json_lines`].
#[derive(Debug)]
pub struct JsonLines<T> {
    lines: Lines,
    /// The fields of `T` that the folder of some file names.
    partition_fields: Vec<&'static str>,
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
            for field in missing_keys(line, &self.partition_fields) {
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

/// Those of `keys` that `line` lacks, if it is an object.
fn missing_keys(line: &str, keys: &[&'static str]) -> Vec<&'static str> {
    if !keys.is_empty()
        && let Ok(object) = serde_json::from_str::<HashMap<String, IgnoredAny>>(line)
    {
        return keys.iter().copied().filter(|&key| !object.contains_key(key)).collect();
    }
    Vec::new()
}
