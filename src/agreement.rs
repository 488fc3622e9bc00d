//! Checking that the members of a team have asked a constructor for the same thing.

use crate::{Error, ErrorKind, Result};

/// Gives every member's value, unless one has an error or describes the `things` differently.
pub(crate) fn same_everywhere<V>(things: &str, all: Vec<(String, Result<V>)>) -> Result<Vec<V>> {
    if let Some(rank) = all.iter().position(|(other, _)| *other != all[0].0) {
        let (first, other) = (&all[0].0, &all[rank].0);
        let message =
            format!("the {things} differ: PE 0 asked for {first}, but PE {rank} for {other}");
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    let blame = |rank, error: Error| Error::new(error.kind(), format!("PE {rank}: {error}"));
    (0..).zip(all).map(|(rank, (_, value))| value.map_err(|error| blame(rank, error))).collect()
}
