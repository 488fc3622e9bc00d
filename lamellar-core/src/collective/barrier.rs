//! A dissemination barrier.

use super::{Call, Collective, Signature};
use crate::{Result, Team};

/// PEs heard from in a round. With a high radix, PEs that share a core each need it only once or
/// twice a barrier.
const RADIX: usize = 8;

impl Team {
    /// Waits until every member has called `barrier`. Collective.
    ///
    /// It only synchronises: to wait for messages too, use [`quiesce`](Self::quiesce).
    ///
    /// # Errors
    /// A member has failed, or made a different collective call.
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send {
        let call =
            Call::begin(self, Signature::of(Collective::Barrier)).inspect(|call| call.signal(1));
        async move {
            let call = call?;
            let outcome = call.disseminate().await;
            call.end(outcome)
        }
    }
}

impl Call<'_> {
    /// How far away the partners of a round are. Before it, each PE has heard from `reach` PEs.
    #[inline]
    fn distances(&self, reach: usize) -> impl Iterator<Item = usize> + use<> {
        let size = self.team.num_pes();
        (1..RADIX)
            .map(move |multiple| multiple * reach)
            .take_while(move |&distance| distance < size)
    }

    #[inline]
    fn signal(&self, reach: usize) {
        self.distances(reach)
            .for_each(|distance| self.send(self.team.rank_after(distance), 0, &[]));
    }

    async fn disseminate(&self) -> Result<()> {
        let mut reach = 1;
        while reach < self.team.num_pes() {
            for distance in self.distances(reach) {
                self.receive(self.team.rank_before(distance), 0).await?;
            }
            reach *= RADIX;
            self.signal(reach);
        }
        Ok(())
    }
}
