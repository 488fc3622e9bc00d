//! Keeping the first error of a call that continues after a failure.

use super::Team;
use crate::engine::returned_errors;
use crate::{Error, Result};

/// The first error among a call's operations. If the call is dropped before it returns the error, the
/// team's next `quiesce` reports it.
#[derive(Debug)]
pub struct FirstError<'a> {
    team: &'a Team,
    first: Option<Error>,
    others: usize,
}

impl<'a> FirstError<'a> {
    /// No error yet.
    #[inline]
    pub fn new(team: &'a Team) -> Self {
        Self { team, first: None, others: 0 }
    }

    /// Gives the value of `result`, or keeps its error.
    #[inline(always)]
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    #[cold]
    fn add(&mut self, error: Error) {
        match self.first {
            None => self.first = Some(error),
            Some(_) => self.others += 1,
        }
    }

    /// Whether there is an error to take.
    pub fn has_failed(&self) -> bool {
        self.first.is_some()
    }

    /// Takes the error, which also says how many more there were.
    #[inline]
    pub fn take(&mut self) -> Result<()> {
        self.first.take().map_or(Ok(()), |first| Err(first.first_of(self.others, "operations")))
    }
}

impl Drop for FirstError<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.take() {
            returned_errors::note_unawaited(self.team.engine(), self.team.group(), error);
        }
    }
}
