//! Checks that all members of a team passed the same arguments to a constructor.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, Team};

/// What one member passed, and its world rank.
type Arguments = (usize, String);

/// The summary of some consecutive members. Its size does not depend on their number, but for `lens`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Agreement {
    first: Arguments,
    first_differing: Option<Arguments>,
    first_failure: Option<(usize, Error)>,
    /// The lengths that the members gave, in rank order.
    pub(crate) lens: Vec<usize>,
    /// The most handler threads that any member has.
    pub(crate) most_threads: usize,
}

impl Agreement {
    fn join(mut self, later: Self) -> Self {
        let differing =
            if later.first.1 == self.first.1 { later.first_differing } else { Some(later.first) };
        self.first_differing = self.first_differing.or(differing);
        self.first_failure = self.first_failure.or(later.first_failure);
        self.lens.extend(later.lens);
        self.most_threads = self.most_threads.max(later.most_threads);
        self
    }
}

/// Takes this member's `description` of its arguments, and the `outcome` of its part of the work, with
/// any length that the others need. Fails on all members if the descriptions differ or an outcome is an
/// error. `things` names the objects in the message. Collective.
#[track_caller]
pub(crate) fn agree<'a>(
    team: &'a Team,
    things: &'static str,
    description: String,
    outcome: Result<Option<usize>>,
) -> impl Future<Output = Result<Agreement>> + Send + 'a {
    // The call fails anyway if this does.
    let pe = team.to_world(team.my_pe()).unwrap_or_default();
    let mine = Agreement {
        first: (pe, description),
        first_differing: None,
        lens: outcome.iter().flatten().copied().collect(),
        first_failure: outcome.err().map(|error| (pe, error)),
        most_threads: team.num_threads(),
    };
    let all = team.all_reduce_value(mine, Agreement::join);
    async move {
        let all = all.await?;
        if let ((first, expected), Some((other, found))) = (&all.first, &all.first_differing) {
            let message = format!(
                "the {things} differ: PE {first} asked for {expected}, but PE {other} for {found}"
            );
            return Err(Error::new(ErrorKind::Mismatch, message).with_pe(*other));
        }
        match all.first_failure {
            Some((pe, error)) => {
                Err(Error::new(error.kind(), format!("PE {pe}: {error}")).with_pe(pe))
            }
            None => Ok(all),
        }
    }
}
