//! Collectives that are dropped or forgotten.

use futures::poll;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::layouts::also_on_hosts;
use crate::support::data::{LONG, assert_same, noise};
use crate::support::{assert_waits, expect_error, with_and_without_rdma};

also_on_hosts!(pes = [2, 3, 12], a_dropped_call_gives_right_data_or_an_error_and_fails_the_next);
async fn a_dropped_call_gives_right_data_or_an_error_and_fails_the_next(
    parent: &Team,
) -> Result<()> {
    for len in [8, LONG] {
        for quitter in [0, 1] {
            let team = parent.split(0, 0).await?;
            let blame = format!("PE {} dropped `broadcast` of {len} × u8", team.to_world(quitter)?);
            let mut data = noise::<u8>(team.my_pe(), len);
            let broadcast = team.broadcast(0, &mut data);
            if team.my_pe() == quitter {
                drop(broadcast);
            } else {
                match broadcast.await {
                    Ok(()) => assert_same(&data, &noise(0, len)),
                    failed => drop(expect_error(failed, ErrorKind::Mismatch, &blame)),
                }
            }
            expect_error(team.broadcast(0, &mut data).await, ErrorKind::Mismatch, &blame);
        }
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn messages_outlive_a_teams_collectives(world: World) -> Result<()> {
    let team = world.split(0, 0).await?;
    drop(team.barrier());
    expect_error(team.barrier().await, ErrorKind::Mismatch, "dropped `barrier`");
    assert_eq!(team.spawn_all(remote!(|cx| -> usize { cx.my_pe() })).await?, [0, 1, 2]);
    Ok(())
}

with_and_without_rdma!(pes = 2, a_slice_that_is_reused_after_its_offer_is_never_accepted);
async fn a_slice_that_is_reused_after_its_offer_is_never_accepted(world: World) -> Result<()> {
    for forgets in [false, true] {
        let team = world.split(0, 0).await?;
        let mut data = vec![1_u8; LONG];
        let mut broadcast = Box::pin(team.broadcast(0, &mut data));
        // Both have made the call by the end of this, so the root's next poll offers its slice.
        world.barrier().await?;
        if team.my_pe() == 0 {
            assert!(poll!(&mut broadcast).is_pending());
            if forgets {
                std::mem::forget(broadcast)
            } else {
                drop(broadcast)
            }
            data.fill(2);
            world.barrier().await?;
        } else {
            world.barrier().await?;
            if forgets {
                assert_waits(broadcast).await;
            } else {
                expect_error(broadcast.await, ErrorKind::Mismatch, "PE 0 dropped");
            }
        }
        world.barrier().await?;
    }
    Ok(())
}
