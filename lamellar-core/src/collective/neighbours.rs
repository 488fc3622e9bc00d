//! An exchange of values between neighbours in a graph, whose cost follows their number.

use super::opening::Opening;
use super::signature::{Collective, Signature};
use crate::{Result, Team, Value};

/// A collective call that has its place in the team's order, and learns its neighbours later.
pub struct NeighbourExchange<'a>(Opening<'a>);

impl<'a> NeighbourExchange<'a> {
    /// Makes the call. Collective.
    #[track_caller]
    pub fn open(team: &'a Team) -> Self {
        Self(team.open(Signature::of(Collective::NeighbourExchange), Ok(())))
    }

    /// Sends each listed rank its value, and returns what each sent, in the same order. Those ranks
    /// must list this one too.
    pub async fn run<V: Value>(self, outgoing: Vec<(usize, V)>) -> Result<Vec<V>> {
        let call = self.0.agree().await?;
        for (rank, value) in &outgoing {
            call.send_value(*rank, value)?;
        }
        let mut incoming = Vec::new();
        for (rank, _) in outgoing {
            incoming.push(call.receive_value(rank).await?);
        }
        call.end(incoming)
    }
}
