//! JSON lines.

use std::marker::PhantomData;
use std::path::Path;

use serde::de::DeserializeOwned;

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
    async move { Ok(JsonLines(lines.await?, PhantomData)) }
}

/// The iterator of [`json_lines`].
#[derive(Debug)]
pub struct JsonLines<T>(Lines, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Iterator for JsonLines<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        loop {
            let parsed = match self.0.next_str()? {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => serde_json::from_str(line),
                Err(error) => return Some(Err(error)),
            };
            // The parser sees one line, and calls it the first.
            let cause = |error: serde_json::Error| error.to_string().replace(" line 1 col", " col");
            return Some(parsed.map_err(|error| self.0.error(cause(error))));
        }
    }
}
