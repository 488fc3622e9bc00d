//! Calls that differ, and arguments that are wrong.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::data::LONG;
use crate::support::expect_error;

/// Has each member in turn pass `true` to `call`, which must then fail everywhere, showing `both`.
async fn assert_mismatch(
    world: &World,
    both: [&str; 2],
    call: impl AsyncFn(&Team, bool) -> Result<()>,
) -> Result<()> {
    for odd_one in 0..world.num_pes() {
        let team = world.split(0, 0).await?;
        let outcome = call(&team, team.my_pe() == odd_one).await;
        for words in both {
            expect_error(outcome.clone(), ErrorKind::Mismatch, words);
        }
        expect_error(outcome, ErrorKind::Mismatch, &format!("PE {odd_one} called"));
        expect_error(team.barrier().await, ErrorKind::Mismatch, "calls differ");
    }
    Ok(())
}

#[lamellar::test(pes = [2, 3, 12])]
async fn lengths_differ(world: World) -> Result<()> {
    for odd_len in [0, 5, LONG] {
        assert_mismatch(
            &world,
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

#[lamellar::test(pes = [2, 3, 12])]
async fn types_of_one_size_differ(world: World) -> Result<()> {
    assert_mismatch(&world, ["1 × f32", "1 × u32"], async |team, odd| match odd {
        true => team.broadcast(0, &mut [1_f32]).await,
        false => team.broadcast(0, &mut [1_u32]).await,
    })
    .await?;
    assert_mismatch(&world, ["of i64", "of u64"], async |team, odd| match odd {
        true => team.all_gather_value(1_i64).await.map(drop),
        false => team.all_gather_value(1_u64).await.map(drop),
    })
    .await
}

#[lamellar::test(pes = [2, 3, 12])]
async fn roots_differ(world: World) -> Result<()> {
    assert_mismatch(&world, ["root 0", "root 1"], async |team, odd| {
        team.broadcast(odd.into(), &mut [1_u32]).await
    })
    .await
}

#[lamellar::test(pes = [2, 3, 12])]
async fn operations_differ(world: World) -> Result<()> {
    assert_mismatch(&world, ["by Max", "by Sum"], async |team, odd| match odd {
        true => team.all_reduce(&mut [1_u8], op::Max).await,
        false => team.all_reduce(&mut [1_u8], op::Sum).await,
    })
    .await
}

#[lamellar::test(pes = [2, 3, 12])]
async fn calls_differ(world: World) -> Result<()> {
    assert_mismatch(&world, ["`barrier`", "`quiesce`"], async |team, odd| match odd {
        true => team.barrier().await,
        false => team.quiesce().await,
    })
    .await?;
    assert_mismatch(&world, ["`scan`", "`exclusive_scan`"], async |team, odd| match odd {
        true => team.scan(&mut [1_u8], op::Sum).await,
        false => team.exclusive_scan(&mut [1_u8], 0, op::Sum).await,
    })
    .await
}

#[lamellar::test(pes = [2, 3, 12])]
async fn subteam_lists_differ(world: World) -> Result<()> {
    assert_mismatch(&world, ["[1, 0]", "[0, 1]"], async |team, odd| {
        team.subteam(if odd { &[1, 0] } else { &[0, 1] }).await.map(drop)
    })
    .await
}

#[lamellar::test(pes = [2, 12])]
async fn an_earlier_call_in_flight_survives_a_mismatch(world: World) -> Result<()> {
    let team = world.split(0, 0).await?;
    let earlier = team.all_reduce_value(1_usize, op::Sum);
    let own_root = team.broadcast(team.my_pe(), &mut [1_u32]).await;
    expect_error(own_root, ErrorKind::Mismatch, "calls differ");
    assert_eq!(earlier.await?, team.num_pes());
    Ok(())
}

#[lamellar::test(pes = [1, 3, 12])]
async fn a_root_outside_the_team_fails_only_that_call(world: World) -> Result<()> {
    for root in [world.num_pes(), usize::MAX] {
        let outcomes = [
            world.broadcast(root, &mut [1_u32]).await,
            world.gather(root, &[1_u32], &mut []).await,
            world.scatter(root, &[], &mut [1_u32]).await,
            world.reduce(root, &mut [1_u32], op::Sum).await,
            world.broadcast_value(root, Some(1_u64)).await.map(drop),
            world.gather_value(root, 1_u64).await.map(drop),
            world.scatter_value(root, vec![1_u64]).await.map(drop),
        ];
        for outcome in outcomes {
            expect_error(outcome, ErrorKind::InvalidPe, &format!("no PE {root}"));
        }
    }
    world.barrier().await
}

#[lamellar::test(pes = [1, 3, 12])]
async fn one_members_bad_buffer_fails_that_call_on_all(world: World) -> Result<()> {
    let size = world.num_pes();
    for culprit in 0..size {
        let is_culprit = world.my_pe() == culprit;
        let len = size + usize::from(is_culprit);
        let (mut all, mut mine) = (vec![7_u32; len], [9]);
        let outcomes = [
            world.gather(culprit, &mine, &mut all).await,
            world.all_gather(&mine, &mut all).await,
            world.scatter(culprit, &all, &mut mine).await,
            world.all_to_all(&vec![1; size], &mut all).await,
            world.scatter_value(culprit, vec![1_u64; len]).await.map(drop),
            world.all_to_all_value(vec![1_u64; len]).await.map(drop),
        ];
        let sizes = format!("has {} items on PE {culprit}, but needs {size}", size + 1);
        for outcome in outcomes {
            assert_eq!(expect_error(outcome, ErrorKind::Mismatch, &sizes).pe(), Some(culprit));
        }
        let too_long = &mut [9; 2][..1 + usize::from(is_culprit)];
        let outcome = world.reduce_scatter(&all[..size], too_long, op::Sum).await;
        expect_error(outcome, ErrorKind::Mismatch, &format!("on PE {culprit}"));
        let outcome = world.broadcast_value::<u64>(culprit, None).await;
        expect_error(outcome, ErrorKind::Mismatch, "no value to broadcast");
        assert_eq!((all, mine), (vec![7; len], [9]));
    }
    assert_eq!(world.all_reduce_value(1_usize, op::Sum).await?, size);
    Ok(())
}

#[lamellar::test(pes = [2, 12])]
async fn a_member_of_a_subteam_leaves_main(world: World) -> Result<()> {
    let team = world.split(0, 0).await?;
    if world.my_pe() != 1 {
        expect_error(team.barrier().await, ErrorKind::Mismatch, "`barrier`, but PE 1 left `main`");
    }
    Ok(())
}
