//! Transfers that do not fit, or that one side abandons.

use futures::poll;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::expect_noise;
use crate::support::data::{LONG, assert_same, junk, noise};
use crate::support::{assert_waits, expect_error, next_pe, with_and_without_rdma};

/// Checks that `receive` refuses a short and a long slice of bytes, and that the next is intact.
async fn assert_refused(
    world: &World,
    receive: impl AsyncFn(usize) -> Result<()>,
    complaint: impl Fn(usize) -> String,
) -> Result<()> {
    let other = next_pe(world);
    for len in [10, LONG] {
        let [refused, next] = [0, 1].map(|seed| world.send_vec(other, 0, noise::<u8>(seed, len)));
        let error = expect_error(receive(len).await, ErrorKind::Mismatch, &complaint(len));
        assert_eq!(error.pe(), Some(other));
        expect_noise(world, other, 0, 1, len).await?;
        next.await?;
        // Only a sender that waits hears of it.
        match refused.await.map(drop) {
            refused if len == LONG => drop(expect_error(refused, error.kind(), &complaint(len))),
            sent => sent?,
        }
    }
    Ok(())
}

#[lamellar::test(pes = [1, 2])]
async fn a_short_buffer_is_an_error_with_both_sizes(world: World) -> Result<()> {
    let receive = async |len| {
        let mut buffer = junk::<u8>(len - 1);
        let outcome = world.receive_slice(None, 0, &mut buffer).await;
        assert_same(&buffer, &junk(len - 1));
        outcome.map(drop)
    };
    let complaint =
        |len| format!("sent {len} items with tag 0, but the receive buffer holds {}", len - 1);
    assert_refused(&world, receive, complaint).await
}

#[lamellar::test(pes = [1, 2])]
async fn another_type_is_an_error_with_both_types(world: World) -> Result<()> {
    let receive = async |_| world.receive_vec(None, 0, Vec::<i8>::new()).await.map(drop);
    let complaint = |len| format!("sent {len} × u8 with tag 0, but the receive is for i8");
    assert_refused(&world, receive, complaint).await
}

#[lamellar::test(pes = 2)]
async fn a_rank_outside_the_team_is_an_error(world: World) {
    let outcomes = [
        world.send_slice(2, 0, &[0_u8]).await,
        world.send_vec(2, 0, vec![0_u8]).await.map(drop),
        world.receive_slice(2, 0, &mut [0_u8]).await.map(drop),
        world.receive_vec(2, 0, vec![0_u8]).await.map(drop),
    ];
    for outcome in outcomes {
        expect_error(outcome, ErrorKind::InvalidPe, "no PE 2");
    }
}

#[lamellar::test(pes = [1, 2])]
async fn a_long_send_that_is_dropped_is_withdrawn(world: World) -> Result<()> {
    let other = next_pe(&world);
    // Often enough that some barrier ends while the withdrawal is still on its way, if it can.
    for receive_is_posted in [false, true].repeat(100) {
        let mut buffer = junk::<u8>(LONG);
        let early = Some(world.receive_slice(other, 0, &mut buffer)).filter(|_| receive_is_posted);
        world.barrier().await?;
        drop(world.send_slice(other, 0, &noise::<u8>(0, LONG)));
        world.send_slice(other, 0, &noise::<u8>(1, 10)).await?;
        world.barrier().await?;
        match early {
            Some(receive) => assert_eq!(receive.await?.len, 10),
            None => expect_noise(&world, other, 0, 1, 10).await?,
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 1, a_send_abandoned_midway_is_never_accepted);
async fn a_send_abandoned_midway_is_never_accepted(world: World) -> Result<()> {
    for forgets in [false, true] {
        let (mut data, mut buffer) = (vec![1_u8; LONG], junk::<u8>(LONG));
        let send = world.send_slice(0, 0, &data);
        let mut receive = Box::pin(world.receive_slice(0, 0, &mut buffer));
        if forgets {
            std::mem::forget(send);
            data.fill(2);
            assert_waits(receive).await;
            // The offer would fail the shutdown.
            expect_error(
                world.receive_slice(0, 0, &mut [0_u8]).await,
                ErrorKind::Mismatch,
                "holds 1",
            );
        } else {
            assert!(poll!(&mut receive).is_pending());
            drop(send);
            expect_error(receive.await, ErrorKind::Mismatch, "dropped its side");
        }
    }
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_slice_that_both_sides_abandon_midway_is_gone(world: World) -> Result<()> {
    for send_goes_first in [false, true] {
        let (data, mut buffer) = (vec![1_u8; LONG], junk::<u8>(LONG));
        let mut send = Box::pin(world.send_slice(0, 0, &data));
        let mut receive = Box::pin(world.receive_slice(0, 0, &mut buffer));
        assert!(poll!(&mut receive).is_pending() && poll!(&mut send).is_pending());
        if send_goes_first {
            drop((send, receive))
        } else {
            drop((receive, send))
        }
        world.send_slice(0, 0, &noise::<u8>(1, 10)).await?;
        expect_noise(&world, 0, 0, 1, 10).await?;
    }
    Ok(())
}
