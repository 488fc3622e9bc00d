//! A `Team` inside messages, replies and collectives.

use std::collections::BTreeMap;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::members;
use crate::support::{expect_error, next_pe, reversed};

/// Checks that a handle still reaches the members of `reversed(world)`.
async fn assert_is_reversed(team: &Team) -> Result<()> {
    let world_rank = remote!(|cx| -> usize { members(cx.team())[cx.my_pe()] });
    assert_eq!(team.spawn_all(world_rank).await?, Vec::from_iter((0..team.num_pes()).rev()));
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_team_travels_at_depth_and_takes_the_receivers_rank(world: World) -> Result<()> {
    type Nest = BTreeMap<u8, Vec<Option<Box<Team>>>>;
    let (forwards, backwards) = (Team::clone(&world), reversed(&world).await?);
    let teams = [&backwards, &forwards, &backwards].map(|team| Some(Box::new(team.clone())));
    let nest = Nest::from([(0, vec![None]), (1, teams.into())]);
    let ranks = remote!(|_, nest: Nest| -> Vec<usize> {
        nest.values().flatten().flatten().map(|team| team.my_pe()).collect()
    });
    let last = world.num_pes() - 1;
    let expected = (0..=last).map(|pe| vec![last - pe, pe, last - pe]);
    assert_eq!(world.spawn_all(ranks).await?, Vec::from_iter(expected));
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_team_lives_while_its_only_handle_is_in_a_message_or_reply(world: World) -> Result<()> {
    for holder in 0..world.num_pes() {
        let kept = Some(reversed(&world).await?).filter(|_| world.my_pe() == holder);
        world.quiesce().await?;
        let reply = kept.map(|team| {
            drop(world.spawn_all(remote!(|_, team: &Team| -> Team { team.clone() })));
            let use_and_return = remote!(|_, team: Team| -> Team {
                assert_is_reversed(&team).await.unwrap();
                team
            });
            world.spawn(next_pe(&world), use_and_return)
        });
        // The reply has arrived by now, and nothing has decoded it.
        world.quiesce().await?;
        if let Some(reply) = reply {
            assert_is_reversed(&reply.await?).await?;
        }
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3, 6])]
async fn members_that_dropped_a_team_get_it_back_where_it_left_off(world: World) -> Result<()> {
    let size = world.num_pes();
    for root in 0..size {
        let team = reversed(&world).await?;
        team.barrier().await?;
        let kept = Some(team).filter(|_| world.my_pe() == root);
        world.quiesce().await?;
        let team = world.broadcast_value(root, kept).await?;
        assert_eq!(team.all_gather_value(world.my_pe()).await?, Vec::from_iter((0..size).rev()));
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_team_travels_in_every_value_collective(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let teams = world.all_gather_value(team).await?;
    let teams = world.all_to_all_value(teams).await?;
    let team = world.scatter_value(0, teams).await?;
    let team = world.all_reduce_value(team, |_, higher| higher).await?;
    let gathered = world.gather_value(0, team).await?;
    world.quiesce().await?;
    for team in gathered.unwrap_or_default() {
        assert_is_reversed(&team).await?;
    }
    Ok(())
}

#[am]
struct Wander {
    team: Team,
    hops: usize,
}

impl ActiveMessage for Wander {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        let Some(hops) = self.hops.checked_sub(1) else {
            return assert_is_reversed(&self.team).await.unwrap();
        };
        let pe = (cx.my_pe() + hops) % cx.num_pes();
        cx.team().send(pe, Self { hops, ..self }).await.unwrap();
    }
}

#[lamellar::test(pes = [2, 5])]
async fn handles_race_the_dropping_of_all_others(world: World) -> Result<()> {
    for round in 0..200 {
        let team = reversed(&world).await?;
        if (round + world.my_pe()).is_multiple_of(3) {
            world.send(next_pe(&world), Wander { team, hops: round % 11 }).await?;
        }
    }
    world.quiesce().await
}

#[lamellar::test(pes = 3)]
async fn a_team_is_refused_for_a_pe_outside_it(world: World) -> Result<()> {
    let pair = world.subteam(&[0, 1]).await?;
    if let Some(pair) = &pair {
        let carry = || remote!(|_, pair: &Team| assert_eq!(pair.num_pes(), 2));
        let error = expect_error(world.spawn(2, carry()).await, ErrorKind::InvalidPe, "outside");
        assert_eq!(error.pe(), Some(2));
        expect_error(world.send(2, carry()).await, ErrorKind::InvalidPe, "outside");
        world.spawn(1, carry()).await?;
    }
    let everyone = world.split(0, 0).await?;
    let shared = everyone.all_gather_value(pair).await;
    expect_error(shared, ErrorKind::InvalidPe, "outside");
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_team_is_refused_outside_a_message(world: World) {
    let written = serde_json::to_string(&*world).unwrap_err();
    assert!(written.to_string().contains("only inside a message"), "{written}");
    let read = serde_json::from_str::<Team>("0").unwrap_err();
    assert!(read.to_string().contains("only while the message"), "{read}");
}
