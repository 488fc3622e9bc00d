//! Checks that all members of a team passed the same arguments to a constructor.

use crate::{Error, ErrorKind, Result, Team};

/// Takes each member's description of its arguments and its result, and returns the values. Fails if
/// the descriptions differ or a result is an error. `things` names the objects in the message.
pub(crate) fn same_everywhere<V>(
    team: &Team,
    things: &str,
    all: Vec<(String, Result<V>)>,
) -> Result<Vec<V>> {
    if let Some(rank) = all.iter().position(|(other, _)| *other != all[0].0) {
        let (first, other) = (team.to_world(0)?, team.to_world(rank)?);
        let message = format!(
            "the {things} differ: PE {first} asked for {}, but PE {other} for {}",
            all[0].0, all[rank].0
        );
        return Err(Error::new(ErrorKind::Mismatch, message).with_pe(other));
    }
    let blame = |rank, error: Error| {
        let pe = team.to_world(rank)?;
        Err(Error::new(error.kind(), format!("PE {pe}: {error}")).with_pe(pe))
    };
    (0..).zip(all).map(|(rank, (_, value))| value.or_else(|error| blame(rank, error))).collect()
}
