//! Messages, `barrier`, `quiesce` and collectives in teams other than the world.

use std::time::Duration;

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

use super::members;
use crate::collectives::serial::every_collective;
use crate::support::data::Affine;
use crate::support::{Counter, expect_error, next_pe, reversed, with_and_without_rdma};

/// The even PEs and the odd ones, each in reverse.
async fn halves(world: &World) -> Result<Team> {
    world.split(world.my_pe() % 2, world.num_pes() - world.my_pe()).await
}

#[lamellar::test(pes = [1, 5])]
async fn a_handler_sees_the_teams_ranks(world: World) -> Result<()> {
    let team = halves(&world).await?;
    let look = remote!(|cx| -> ([usize; 3], Vec<usize>) {
        ([cx.my_pe(), cx.num_pes(), cx.source()], members(cx.team()))
    });
    let size = team.num_pes();
    let expected = (0..size).map(|rank| ([rank, size, team.my_pe()], members(&team)));
    assert_eq!(team.spawn_all(look).await?, Vec::from_iter(expected));
    expect_error(team.spawn(size, remote!(|_| {})).await, ErrorKind::InvalidPe, "no PE");
    expect_error(team.send(size, remote!(|_| {})).await, ErrorKind::InvalidPe, "no PE");
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn one_message_type_keeps_its_team_within_a_batch(world: World) -> Result<()> {
    let backwards = reversed(&world).await?;
    let ask =
        |team: &Team| team.spawn(team.rank_of(0).unwrap(), remote!(|cx| -> usize { cx.my_pe() }));
    let replies = [&world, &backwards].repeat(100).into_iter().map(ask);
    assert_eq!(try_join_all(replies).await?, [0, 2].repeat(100));
    Ok(())
}

#[lamellar::test(pes = 4)]
async fn a_teams_barrier_waits_for_its_members_only(world: World) -> Result<()> {
    static ARRIVED: Counter = Counter::new();
    if let Some(team) = world.subteam(&[3, 1]).await? {
        sleep(Duration::from_millis(20) * team.my_pe() as u32).await;
        ARRIVED.add(&team, 1);
        team.barrier().await?;
        assert_eq!(
            team.spawn_all(remote!(|cx| -> usize { ARRIVED.get(cx.team()) })).await?,
            [1, 1]
        );
    }
    Ok(())
}

/// Goes slowly round `teams[0]`, changing to the next team at each hop.
#[am]
struct Hop {
    teams: Vec<Team>,
    left: usize,
    across_teams: bool,
}

static LANDED: [Counter; 2] = [const { Counter::new() }; 2];

impl ActiveMessage for Hop {
    type Output = ();

    async fn exec(mut self, cx: &AmContext) {
        sleep(Duration::from_millis(1)).await;
        if self.left == 0 {
            LANDED[usize::from(self.across_teams)].add(cx.team(), 1);
            return;
        }
        self.left -= 1;
        self.teams.rotate_left(1);
        let team = self.teams[0].clone();
        team.send(next_pe(&team), self).await.unwrap();
    }
}

#[lamellar::test(pes = [2, 5])]
async fn a_teams_quiesce_waits_for_its_own_work_only(world: World) -> Result<()> {
    static RELEASED: Counter = Counter::new();
    let team = halves(&world).await?;
    let outlast_the_quiesce = remote!(|cx| {
        while RELEASED.get(cx.team()) == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    });
    let in_the_world = world.spawn_all(outlast_the_quiesce);
    let hop = Hop { teams: vec![team.clone()], left: 20, across_teams: false };
    team.send(next_pe(&team), hop).await?;
    team.quiesce().await?;
    assert_eq!(LANDED[0].take(&team), 1);

    RELEASED.add(&world, 1);
    in_the_world.await?;
    world.quiesce().await?;
    RELEASED.take(&world);
    Ok(())
}

#[lamellar::test(pes = [1, 4])]
async fn the_worlds_quiesce_follows_work_across_teams(world: World) -> Result<()> {
    let teams = vec![reversed(&world).await?, world.split(0, 0).await?];
    teams[0].clone().send(teams[0].my_pe(), Hop { teams, left: 21, across_teams: true }).await?;
    world.quiesce().await?;
    assert_eq!(LANDED[1].take(&world), 1);
    Ok(())
}

#[lamellar::test(pes = 4)]
async fn an_unawaited_panic_fails_its_own_teams_quiesce(world: World) -> Result<()> {
    let (team, bystander) = (halves(&world).await?, halves(&world).await?);
    team.send(0, remote!(|_| panic!("in a team"))).await?;
    bystander.quiesce().await?;
    expect_error(team.quiesce().await, ErrorKind::Panicked, "in a team");
    team.quiesce().await
}

with_and_without_rdma!(pes = 6, disjoint_and_overlapping_teams_work_at_once);
async fn disjoint_and_overlapping_teams_work_at_once(world: World) -> Result<()> {
    let mut teams = vec![
        Team::clone(&world),
        reversed(&world).await?,
        halves(&world).await?,
        world.split(world.my_pe() / 3, 0).await?,
    ];
    teams.extend(world.subteam(&[5, 0, 3, 2]).await?);
    teams.rotate_left(world.my_pe() % 4);
    for len in [1, 30, 1000] {
        try_join_all(teams.iter().map(|team| every_collective::<Affine>(team, 1, len))).await?;
    }
    Ok(())
}
