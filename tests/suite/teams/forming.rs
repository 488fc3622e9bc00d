//! `split`, `subteam` and `split_by_host`, and the ranks that they give.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::members;
use crate::support::{expect_error, reversed};

/// Checks that `team` is the world ranks `pes`, by its own account and by its members'.
async fn assert_team_is(world: &World, team: &Team, pes: &[usize]) -> Result<()> {
    assert_eq!(members(team), pes);
    assert_eq!(pes[team.my_pe()], world.my_pe());
    for pe in (0..=world.num_pes()).chain([usize::MAX]) {
        assert_eq!(team.rank_of(pe), pes.iter().position(|&member| member == pe));
    }
    expect_error(team.to_world(pes.len()), ErrorKind::InvalidPe, "no PE");
    assert_eq!(team.all_gather_value(world.my_pe()).await?, pes);
    Ok(())
}

#[lamellar::test(pes = [1, 2, 7, 12])]
async fn split_ranks_by_key_and_then_by_rank(world: World) -> Result<()> {
    let color = |pe: usize| usize::MAX - pe % 3;
    let key = |pe: usize| usize::MAX - pe / 6;
    let me = world.my_pe();
    let mut pes: Vec<_> = (0..world.num_pes()).filter(|&pe| color(pe) == color(me)).collect();
    pes.sort_by_key(|&pe| (key(pe), pe));
    assert_team_is(&world, &world.split(color(me), key(me)).await?, &pes).await
}

#[lamellar::test(pes = 5)]
async fn subteam_ranks_follow_the_list(world: World) -> Result<()> {
    for pes in [&[4, 0, 2][..], &[3], &[], &[1, 2, 3, 4, 0]] {
        let team = world.subteam(pes).await?;
        assert_eq!(team.is_some(), pes.contains(&world.my_pe()));
        if let Some(team) = team {
            assert_team_is(&world, &team, pes).await?;
        }
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn a_bad_list_fails_only_that_call(world: World) -> Result<()> {
    expect_error(world.subteam(&[0, 3]).await, ErrorKind::InvalidPe, "no PE 3");
    expect_error(world.subteam(&[1, 0, 1]).await, ErrorKind::InvalidPe, "PE 1 is listed twice");
    assert_team_is(&world, &world, &[0, 1, 2]).await
}

#[lamellar::test(pes = [1, 6, 12])]
async fn teams_nest_and_outlive_their_parents(world: World) -> Result<()> {
    let mut pes: Vec<_> = (0..world.num_pes()).rev().collect();
    let mut team = reversed(&world).await?;
    for _ in 0..5 {
        let parity = team.my_pe() % 2;
        team = team.split(parity, 0).await?;
        pes = pes.into_iter().skip(parity).step_by(2).collect();
        assert_team_is(&world, &team, &pes).await?;

        let rotated: Vec<_> = (1..pes.len()).chain([0]).collect();
        team = team.subteam(&rotated).await?.unwrap();
        pes.rotate_left(1);
        assert_team_is(&world, &team, &pes).await?;

        let host = members(&world.split_by_host().await?);
        team = team.split_by_host().await?;
        pes.retain(|pe| host.contains(pe));
        assert_team_is(&world, &team, &pes).await?;
    }
    Ok(())
}
