//! Collects several failures into one error, in bounded memory.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::Error;

/// How many different failures are kept. The rest are only counted.
const MOST_KEPT: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Failures {
    /// In order of first occurrence, each with its count.
    kept: Vec<(Error, u64)>,
    others: u64,
}

impl Failures {
    pub(crate) fn add(&mut self, error: Error) {
        self.add_times(error, 1);
    }

    fn add_times(&mut self, error: Error, times: u64) {
        let text = error.to_string();
        match self.kept.iter().position(|(known, _)| known.to_string() == text) {
            Some(index) => self.kept[index].1 += times,
            None if self.kept.len() < MOST_KEPT => self.kept.push((error, times)),
            None => self.others += times,
        }
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.others += later.others;
        for (error, times) in later.kept {
            self.add_times(error, times);
        }
    }

    /// One error with a line for each failure, and with the kind and the PE of the first.
    pub(crate) fn into_error(self) -> Option<Error> {
        let (first, _) = self.kept.first()?;
        let line = |(error, times): &(Error, u64)| match times {
            1 => error.to_string(),
            _ => format!("{error} ({times} times)"),
        };
        let mut text = Vec::from_iter(self.kept.iter().map(line)).join("\n  ");
        if self.others > 0 {
            let _ = write!(text, "\n  and {} more", self.others);
        }
        Some(reworded(first, text))
    }
}

/// Merges two optional errors into one.
pub(crate) fn merge_errors(first: Option<Error>, second: Option<Error>) -> Option<Error> {
    match (first, second) {
        (Some(first), Some(second)) => Some(reworded(&first, format!("{first}\n  {second}"))),
        (first, second) => first.or(second),
    }
}

/// An error with the message `text`, and the kind and the PE of `error`.
pub(crate) fn reworded(error: &Error, text: String) -> Error {
    match error.pe() {
        Some(pe) => Error::on_pe(error.kind(), pe, text),
        None => Error::new(error.kind(), text),
    }
}
