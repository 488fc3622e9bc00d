//! Making a team from members of another.

use std::collections::HashSet;

use lamellae::sort_by_number;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::signature::{Collective, Signature};
use super::{call_table, value_algorithms};
use crate::base::IdMap;
use crate::engine::group::GroupRef;
use crate::engine::members::Members;
use crate::engine::objects::lifecycle;
use crate::team::Team;
use crate::{Error, ErrorKind, Result};

impl Team {
    /// Makes a team of the members that give the same `color`, ranked by `key` and then by their
    /// rank here. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives).
    #[track_caller]
    pub fn split(&self, color: usize, key: usize) -> impl Future<Output = Result<Team>> + Send {
        self.split_as(Collective::Split, color as u64, key)
    }

    /// Makes a team of the members on each host, in their order here. Collective.
    #[track_caller]
    pub fn split_by_host(&self) -> impl Future<Output = Result<Team>> + Send {
        self.split_as(Collective::SplitByHost, self.engine().host_id, 0)
    }

    #[track_caller]
    fn split_as(
        &self,
        collective: Collective,
        color: u64,
        key: usize,
    ) -> impl Future<Output = Result<Team>> + Send {
        let opening = self.open(Signature::of(collective), Ok(()));
        async move {
            let mut call = opening.agree().await?;
            let id = lifecycle::fresh_object_id(self.engine());
            let (id, members) = find_team(&call, Choice { color, key, id }).await?;
            let team = Team::new(GroupRef::install(self.engine(), id, members));
            call.synchronise().await.inspect_err(|error| team.fail_new_team(error))?;
            call.end(team)
        }
    }

    /// Makes a team of the members with the ranks `pes`, ranked in that order. The other members
    /// get `None`. Collective: every member of this team calls it, with the same list.
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// let first = world.subteam(&[0]).await?;
    /// assert_eq!(first.is_some(), world.my_pe() == 0);
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidPe`](ErrorKind::InvalidPe) if a rank is out of range or listed twice.
    #[track_caller]
    pub fn subteam(&self, pes: &[usize]) -> impl Future<Output = Result<Option<Team>>> + Send {
        let opening =
            self.open(Signature::of(Collective::Subteam).with_len(pes.len()), self.check_list(pes));
        async move {
            let mut call = opening.agree().await?;
            let id = agree_on_list(&call, pes).await?;
            let team = id.filter(|_| pes.contains(&self.my_pe())).map(|id| {
                Team::new(GroupRef::install(
                    self.engine(),
                    id,
                    self.members_of(pes.iter().copied()),
                ))
            });
            let fail_new_team = |error: &Error| {
                if let Some(team) = &team {
                    team.fail_new_team(error);
                }
            };
            call.synchronise().await.inspect_err(fail_new_team)?;
            call.end(team)
        }
    }

    /// Fails a new team's collectives after its creation failed here. Creation may have succeeded on
    /// other members, which would otherwise wait for this one.
    fn fail_new_team(&self, error: &Error) {
        call_table::fail_all_calls(self.group(), self.engine(), error);
    }

    fn check_list(&self, ranks: &[usize]) -> Result<()> {
        let mut seen = HashSet::new();
        for &rank in ranks {
            if !seen.insert(self.to_world(rank)?) {
                return Err(Error::new(ErrorKind::InvalidPe, format!("PE {rank} is listed twice")));
            }
        }
        Ok(())
    }

    fn members_of(&self, ranks: impl Iterator<Item = usize>) -> Members {
        Members::new(&Vec::from_iter(ranks.map(|rank| self.group().pe_of(rank))))
    }
}

/// One member's arguments to `split`, and an id for its new team in case it is the first there.
#[derive(Serialize, Deserialize)]
struct Choice {
    color: u64,
    key: usize,
    id: u64,
}

/// The id and the members of some new teams, by color.
type Teams = IdMap<u64, (u64, Members)>;

/// Gathers the choices up a binomial tree, and sends each subtree the teams that it has a member of.
/// So only the members near the root ever hold much.
async fn find_team(call: &Call<'_>, mine: Choice) -> Result<(u64, Members)> {
    let (parent, children) = call.everyone().tree(0);
    let (color, mut choices, mut subtrees) = (mine.color, vec![mine], Vec::new());
    // Subtrees have consecutive ranks, so this keeps the choices in rank order.
    for &child in children.iter().rev() {
        let start = choices.len();
        choices.extend(call.receive_own::<Vec<Choice>>(child).await?);
        subtrees.push((child, start..choices.len()));
    }
    let mut teams = match parent {
        None => form_teams(call.team, &choices),
        Some(parent) => {
            call.send_own(parent, &choices);
            call.receive_own(parent).await?
        }
    };
    for (child, subtree) in subtrees {
        let mut theirs = Teams::default();
        for &Choice { color, .. } in &choices[subtree] {
            theirs.entry(color).or_insert_with(|| teams[&color].clone());
        }
        call.send_own(child, &theirs);
    }
    Ok(teams.remove(&color).expect("every color has a team"))
}

fn form_teams(parent: &Team, choices: &[Choice]) -> Teams {
    let mut ranks = Vec::from_iter(0..choices.len());
    sort_by_number(&mut ranks, |&rank| choices[rank].key as u64);
    sort_by_number(&mut ranks, |&rank| choices[rank].color);
    let team = |ranks: &[usize]| {
        let Choice { color, id, .. } = choices[ranks[0]];
        (color, (id, parent.members_of(ranks.iter().copied())))
    };
    ranks.chunk_by(|&a, &b| choices[a].color == choices[b].color).map(team).collect()
}

/// Checks that all members passed the same list. Returns a new id from its first rank, unless it is
/// empty.
async fn agree_on_list(call: &Call<'_>, ranks: &[usize]) -> Result<Option<u64>> {
    let team = call.team;
    call.send_own(team.rank_after(1), &ranks.to_vec());
    let theirs: Vec<usize> = call.receive_own(team.rank_before(1)).await?;
    if theirs != ranks {
        let (me, other) = (team.engine().my_pe, team.group().pe_of(team.rank_before(1)));
        let message = format!(
            "collective calls differ: PE {other} called `subteam` of {theirs:?}, but PE {me} called `subteam` of {ranks:?}"
        );
        return Err(call.fail(Error::on_pe(ErrorKind::Mismatch, other, message)));
    }
    let id =
        (ranks.first() == Some(&team.my_pe())).then(|| lifecycle::fresh_object_id(team.engine()));
    value_algorithms::all_reduce_own(call, id, Option::or).await
}
