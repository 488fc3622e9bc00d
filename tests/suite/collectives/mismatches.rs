//! Calls that differ, and arguments that are wrong.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::layouts::{also_on_hosts, on_hosts};
use crate::support::data::LONG;
use crate::support::expect_error;

/// Has each member in turn pass `true` to `call`, which must then fail everywhere, showing `both`.
async fn assert_mismatch(
    parent: &Team,
    both: [&str; 2],
    call: impl AsyncFn(&Team, bool) -> Result<()>,
) -> Result<()> {
    for odd_one in 0..parent.num_pes() {
        let team = parent.split(0, 0).await?;
        let outcome = call(&team, team.my_pe() == odd_one).await;
        for words in both {
            expect_error(outcome.clone(), ErrorKind::Mismatch, words);
        }
        expect_error(
            outcome,
            ErrorKind::Mismatch,
            &format!("PE {} called", team.to_world(odd_one)?),
        );
        expect_error(team.barrier().await, ErrorKind::Mismatch, "calls differ");
    }
    Ok(())
}

also_on_hosts!(pes = [2, 3, 12], lengths_differ);
async fn lengths_differ(parent: &Team) -> Result<()> {
    for odd_len in [0, 5, LONG] {
        assert_mismatch(
            parent,
            [&format!("of {odd_len} × u8"), "of 4 × u8"],
            async |team, odd| {
                let mut data = vec![1_u8; if odd { odd_len } else { 4 }];
                let outcome = team.all_reduce(&mut data, op::Sum).await;
                assert!(data.iter().take(5).all(|&item| item == 1));
                outcome
            },
        )
        .await?;
    }
    Ok(())
}

also_on_hosts!(pes = [2, 3, 12], types_of_one_size_differ);
async fn types_of_one_size_differ(parent: &Team) -> Result<()> {
    assert_mismatch(parent, ["1 × f32", "1 × u32"], async |team, odd| match odd {
        true => team.broadcast(0, &mut [1_f32]).await,
        false => team.broadcast(0, &mut [1_u32]).await,
    })
    .await?;
    assert_mismatch(parent, ["of i64", "of u64"], async |team, odd| match odd {
        true => team.all_gather_value(1_i64).await.map(drop),
        false => team.all_gather_value(1_u64).await.map(drop),
    })
    .await
}

also_on_hosts!(pes = [2, 3, 12], roots_differ);
async fn roots_differ(parent: &Team) -> Result<()> {
    assert_mismatch(parent, ["root 0", "root 1"], async |team, odd| {
        team.broadcast(odd.into(), &mut [1_u32]).await
    })
    .await
}

also_on_hosts!(pes = [2, 3, 12], operations_differ);
async fn operations_differ(parent: &Team) -> Result<()> {
    assert_mismatch(parent, ["by Max", "by Sum"], async |team, odd| match odd {
        true => team.all_reduce(&mut [1_u8], op::Max).await,
        false => team.all_reduce(&mut [1_u8], op::Sum).await,
    })
    .await
}

also_on_hosts!(pes = [2, 3, 12], calls_differ);
async fn calls_differ(parent: &Team) -> Result<()> {
    assert_mismatch(parent, ["`barrier`", "`quiesce`"], async |team, odd| match odd {
        true => team.barrier().await,
        false => team.quiesce().await,
    })
    .await?;
    assert_mismatch(parent, ["`scan`", "`exclusive_scan`"], async |team, odd| match odd {
        true => team.scan(&mut [1_u8], op::Sum).await,
        false => team.exclusive_scan(&mut [1_u8], 0, op::Sum).await,
    })
    .await
}

also_on_hosts!(pes = [2, 3, 12], subteam_lists_differ);
async fn subteam_lists_differ(parent: &Team) -> Result<()> {
    assert_mismatch(parent, ["[1, 0]", "[0, 1]"], async |team, odd| {
        team.subteam(if odd { &[1, 0] } else { &[0, 1] }).await.map(drop)
    })
    .await
}

also_on_hosts!(pes = [2, 12], an_earlier_call_in_flight_survives_a_mismatch);
async fn an_earlier_call_in_flight_survives_a_mismatch(parent: &Team) -> Result<()> {
    let team = parent.split(0, 0).await?;
    let earlier = team.all_reduce_value(1_usize, op::Sum);
    let own_root = team.broadcast(team.my_pe(), &mut [1_u32]).await;
    expect_error(own_root, ErrorKind::Mismatch, "calls differ");
    assert_eq!(earlier.await?, team.num_pes());
    Ok(())
}

also_on_hosts!(pes = [1, 3, 12], a_root_outside_the_team_fails_only_that_call);
async fn a_root_outside_the_team_fails_only_that_call(team: &Team) -> Result<()> {
    for root in [team.num_pes(), usize::MAX] {
        let outcomes = [
            team.broadcast(root, &mut [1_u32]).await,
            team.gather(root, &[1_u32], &mut []).await,
            team.scatter(root, &[], &mut [1_u32]).await,
            team.reduce(root, &mut [1_u32], op::Sum).await,
            team.broadcast_value(root, Some(1_u64)).await.map(drop),
            team.gather_value(root, 1_u64).await.map(drop),
            team.scatter_value(root, vec![1_u64]).await.map(drop),
        ];
        for outcome in outcomes {
            expect_error(outcome, ErrorKind::InvalidPe, &format!("no PE {root}"));
        }
    }
    team.barrier().await
}

also_on_hosts!(pes = [1, 3, 12], one_members_bad_buffer_fails_that_call_on_all);
async fn one_members_bad_buffer_fails_that_call_on_all(team: &Team) -> Result<()> {
    let size = team.num_pes();
    for culprit in 0..size {
        let pe = team.to_world(culprit)?;
        let is_culprit = team.my_pe() == culprit;
        let len = size + usize::from(is_culprit);
        let (mut all, mut mine) = (vec![7_u32; len], [9]);
        let outcomes = [
            team.gather(culprit, &mine, &mut all).await,
            team.all_gather(&mine, &mut all).await,
            team.scatter(culprit, &all, &mut mine).await,
            team.all_to_all(&vec![1; size], &mut all).await,
            team.scatter_value(culprit, vec![1_u64; len]).await.map(drop),
            team.all_to_all_value(vec![1_u64; len]).await.map(drop),
        ];
        let sizes = format!("has {} items on PE {pe}, but needs {size}", size + 1);
        for outcome in outcomes {
            assert_eq!(expect_error(outcome, ErrorKind::Mismatch, &sizes).pe(), Some(pe));
        }
        let too_long = &mut [9; 2][..1 + usize::from(is_culprit)];
        let outcome = team.reduce_scatter(&all[..size], too_long, op::Sum).await;
        expect_error(outcome, ErrorKind::Mismatch, &format!("on PE {pe}"));
        let outcome = team.broadcast_value::<u64>(culprit, None).await;
        expect_error(outcome, ErrorKind::Mismatch, "no value to broadcast");
        assert_eq!((all, mine), (vec![7; len], [9]));
    }
    assert_eq!(team.all_reduce_value(1_usize, op::Sum).await?, size);
    Ok(())
}

async fn leave_main(world: World, leaver: usize) -> Result<()> {
    let team = world.split(0, 0).await?;
    if world.my_pe() != leaver {
        let blame = format!("`barrier`, but PE {leaver} left `main`");
        expect_error(team.barrier().await, ErrorKind::Mismatch, &blame);
    }
    Ok(())
}

#[lamellar::test(pes = [2, 12])]
async fn a_member_of_a_subteam_leaves_main(world: World) -> Result<()> {
    leave_main(world, 1).await
}

#[lamellar::test(pes = 5, builder = on_hosts())]
async fn a_hosts_leader_leaves_main(world: World) -> Result<()> {
    leave_main(world, 3).await
}

#[lamellar::test(pes = 5, builder = on_hosts())]
async fn a_member_that_does_not_lead_its_host_leaves_main(world: World) -> Result<()> {
    leave_main(world, 4).await
}
