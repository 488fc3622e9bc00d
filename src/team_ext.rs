//! Collectives for jobs on data.

use std::cmp::Ordering;
use std::error::Error as StdError;

use crate::agreement::agree;
use crate::sort::sample_sort;
use crate::{DistBag, Error, Result, SendIterator, Team, Value, at_caller};

/// Collectives for jobs on data. Each takes several steps, so it must end before the team's next
/// collective begins.
pub trait TeamExt: sealed::AsTeam {
    /// Gives each member its own value if every `result` is `Ok`. Collective.
    ///
    /// # Errors
    /// Otherwise every member gets the error of the lowest rank that has one.
    #[track_caller]
    fn agree<T: Send>(
        &self,
        result: Result<T, impl Into<Box<dyn StdError + Send + Sync>>>,
    ) -> impl Future<Output = Result<T>> + Send {
        let result = result.map_err(Error::other);
        let outcome = result.as_ref().map(|_| None).map_err(Error::clone);
        let agreed = agree(self.as_team(), "calls", "`agree`".to_owned(), outcome);
        async move { agreed.await.and(result) }
    }

    /// Sends each row to the rank that `owner` gives. Returns those for this member, by the ranks
    /// that sent them and then in their order. Only a row need fit in a message. Collective.
    ///
    /// # Errors
    /// Fails on every member if a rank is not in the team, or a row cannot travel.
    #[track_caller]
    fn shuffle<T: Value>(
        &self,
        rows: impl IntoIterator<Item = T, IntoIter: SendIterator>,
        mut owner: impl FnMut(&T) -> usize + Send,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        let (team, rows) = (self.as_team(), rows.into_iter());
        at_caller(async move {
            let bag = DistBag::new(team).await?;
            team.agree(bag.batch_push_to(rows.map(move |row| (owner(&row), row))).await).await?;
            bag.drain_local().await
        })
    }

    /// Sorts all members' rows, and gives each a run of about the same length, in rank order. Equal
    /// rows keep their order, and may span members. Collective.
    ///
    /// # Errors
    /// Fails on every member if a row cannot travel.
    #[track_caller]
    fn sort_by<T: Value + Clone>(
        &self,
        rows: impl IntoIterator<Item = T>,
        compare: impl FnMut(&T, &T) -> Ordering + Send,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        at_caller(sample_sort(self.as_team(), Vec::from_iter(rows), compare))
    }

    /// As [`sort_by`](Self::sort_by). It calls `key` for each comparison.
    ///
    /// # Errors
    /// As for `sort_by`.
    #[track_caller]
    fn sort_by_key<T: Value + Clone, K: Ord>(
        &self,
        rows: impl IntoIterator<Item = T>,
        mut key: impl FnMut(&T) -> K + Send,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.sort_by(rows, move |a, b| key(a).cmp(&key(b)))
    }
}

impl TeamExt for Team {}

mod sealed {
    pub trait AsTeam {
        fn as_team(&self) -> &crate::Team;
    }

    impl AsTeam for crate::Team {
        fn as_team(&self) -> &Self {
            self
        }
    }
}
