//! The dissemination barrier with which every collective begins.
//!
//! All calls begin with the same pattern of signals, and the first round leaves when the call is
//! made. So if any two members' calls differ, two neighbours' do, and one of them sees it at once.
//! No member gets further until all have made the same call with good arguments.
//!
//! The signals can carry a little cargo, which makes a small collective no slower than a barrier.

use super::{Call, Collective, Signature};
use crate::transfer::{Line, Step};
use crate::{Error, Result, Team, codec};

/// PEs heard from in a round. With a high radix, PEs that share a core each need it only once or
/// twice.
const RADIX: usize = 8;

// What leads a signal.
const CARGO: u8 = 0;
const OBJECTION: u8 = 1;

#[derive(Clone, Copy)]
pub(super) enum Cargo<'a> {
    None,
    /// Every member's block reaches all (Bruck's all-gather).
    Block(&'a [u8]),
    /// What one member gives reaches all. The others give nothing.
    Rumour(&'a [u8]),
}

/// A call whose first signals have left.
pub(crate) struct Opening<'a>(Result<Spreading<'a>>);

struct Spreading<'a> {
    call: Call<'a>,
    rounds: Rounds,
}

#[derive(Default)]
struct Rounds {
    /// The length of each member's block, unless the cargo is a rumour.
    block_len: Option<usize>,
    /// Some member's bad arguments, this one's for preference.
    objection: Option<Error>,
}

impl Team {
    /// Waits until every member has called `barrier`. Collective.
    ///
    /// It only synchronises: to wait for messages too, use [`quiesce`](Self::quiesce).
    ///
    /// # Errors
    /// A member has failed, or made a different collective call.
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send {
        let opening = self.open(Signature::of(Collective::Barrier), Ok(()));
        async { opening.agree().await?.end(()) }
    }

    /// Begins a call. `checked` is this member's verdict on its arguments.
    #[inline]
    pub(crate) fn open(&self, signature: Signature, checked: Result<()>) -> Opening<'_> {
        self.open_with(signature, checked, Cargo::None)
    }

    pub(super) fn open_with(
        &self,
        signature: Signature,
        checked: Result<()>,
        cargo: Cargo<'_>,
    ) -> Opening<'_> {
        Opening(Call::begin(self, signature).map(|mut call| {
            let (mine, block_len) = match cargo {
                Cargo::None => (&[][..], None),
                Cargo::Block(block) => (block, Some(block.len())),
                Cargo::Rumour(rumour) => (rumour, None),
            };
            let rounds = Rounds { block_len, objection: checked.err() };
            rounds.signal(&call, 1, mine);
            if !mine.is_empty() {
                call.cargo = self
                    .engine()
                    .pool
                    .take(block_len.map_or(mine.len(), |len| len * self.num_pes()));
                call.cargo.extend_from_slice(mine);
            }
            Spreading { call, rounds }
        }))
    }
}

impl<'a> Opening<'a> {
    pub(super) fn fail_earlier_calls(&self) {
        self.0.iter().for_each(|spreading| spreading.call.fail_earlier_calls());
    }

    #[inline]
    pub(crate) async fn agree(self) -> Result<Call<'a>> {
        let Spreading { mut call, mut rounds } = self.0?;
        rounds.finish(&mut call).await?;
        match rounds.objection {
            None => Ok(call),
            Some(objection) => call.end(()).and(Err(objection)),
        }
    }
}

impl Call<'_> {
    /// A further barrier within this call.
    pub(crate) async fn synchronise(&mut self) -> Result<()> {
        let mut rounds = Rounds::default();
        self.cargo.clear();
        rounds.signal(self, 1, &[]);
        rounds.finish(self).await
    }

    /// The block that `rank` gave as cargo.
    #[inline]
    pub(super) fn block_of(&self, rank: usize) -> &[u8] {
        let (me, size) = (self.team.my_pe(), self.team.num_pes());
        let (distance, len) =
            (if rank <= me { me - rank } else { me + size - rank }, self.cargo.len() / size);
        &self.cargo[distance * len..][..len]
    }
}

/// How far away the partners of a round are. Before it, each PE has heard from `reach` PEs.
#[inline]
fn distances(reach: usize, size: usize) -> impl Iterator<Item = usize> {
    (1..RADIX).map(move |multiple| multiple * reach).take_while(move |&distance| distance < size)
}

impl Rounds {
    #[inline]
    fn signal(&self, call: &Call<'_>, reach: usize, cargo: &[u8]) {
        let size = call.team.num_pes();
        for distance in distances(reach, size) {
            let to = call.team.rank_after(distance);
            if let Some(objection) = &self.objection {
                call.send(
                    to,
                    Step::Signal,
                    &[&[OBJECTION], &codec::to_bytes(objection).expect("an error can be encoded")],
                );
            } else {
                let needed =
                    self.block_len.map_or(cargo.len(), |len| len * reach.min(size - distance));
                call.send(to, Step::Signal, &[&[CARGO], &cargo[..needed]]);
            }
        }
    }

    /// Runs the rounds, of which the first has been sent. Blocks pile up in `call.cargo` from this
    /// member's backwards.
    #[inline]
    async fn finish(&mut self, call: &mut Call<'_>) -> Result<()> {
        let (team, mut reach) = (call.team, 1);
        while reach < team.num_pes() {
            for distance in distances(reach, team.num_pes()) {
                let signal = call.receive(team.rank_before(distance), Step::Signal).await?;
                match signal.split_first() {
                    Some((&OBJECTION, error)) if self.objection.is_none() => {
                        self.objection = Some(codec::decode(error).unwrap_or_else(|error| error));
                    }
                    Some((&CARGO, cargo)) if self.block_len.is_some() || call.cargo.is_empty() => {
                        call.cargo.extend_from_slice(cargo);
                    }
                    _ => {}
                }
                team.engine().recycle(signal);
            }
            reach *= RADIX;
            self.signal(call, reach, &call.cargo);
        }
        Ok(())
    }
}
