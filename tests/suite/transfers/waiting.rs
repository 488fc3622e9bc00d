//! When a transfer waits, and when it goes on alone.

use std::pin::pin;

use futures::{FutureExt, poll};
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::expect_noise;
use crate::support::data::{LONG, assert_same, junk, noise};
use crate::support::{
    assert_waits, block_until, expect_error, next_pe, previous_pe, with_and_without_rdma,
};

#[lamellar::test(pes = [1, 2])]
async fn a_long_send_waits_for_its_receiver_and_a_short_one_does_not(world: World) -> Result<()> {
    let (other, data) = (next_pe(&world), noise::<u8>(0, LONG));
    let mut long = pin!(world.send_slice(other, 0, &data));
    world.send_slice(other, 0, &noise::<u8>(1, 100)).await?;
    assert_waits(&mut long).await;
    world.barrier().await?;
    futures::try_join!(long, expect_noise(&world, other, 0, 0, LONG))?;
    expect_noise(&world, other, 0, 1, 100).await
}

with_and_without_rdma!(pes = [1, 3], vectors_move_while_the_program_only_computes);
async fn vectors_move_while_the_program_only_computes(world: World) -> Result<()> {
    for (len, room) in [(10, 0), (10, 50), (LONG, 3)] {
        let receive = world.receive_vec(None, 0, junk::<u8>(room));
        world.barrier().await?;
        assert!(!receive.is_finished());
        world.barrier().await?;
        let send = world.send_vec(next_pe(&world), 0, noise::<u8>(world.my_pe(), len));
        block_until("both are done", || send.is_finished() && receive.is_finished());

        assert_same(&send.now_or_never().unwrap()?, &noise(world.my_pe(), len));
        let (data, received) = receive.now_or_never().unwrap()?;
        assert_eq!((received.source, received.len), (previous_pe(&world), len));
        assert_same(&data, &noise(received.source, len));
    }
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn a_vector_is_sent_even_if_its_task_is_dropped(world: World) -> Result<()> {
    drop(world.send_vec(next_pe(&world), 0, noise::<u8>(0, LONG)));
    expect_noise(&world, next_pe(&world), 0, 0, LONG).await
}

#[lamellar::test(pes = 2)]
async fn a_receive_that_is_given_up_loses_nothing(world: World) -> Result<()> {
    let other = next_pe(&world);
    for len in [10, 100_000, LONG] {
        let mut buffer = junk::<u8>(len);
        assert_waits(world.receive_slice(other, 0, &mut buffer)).await;
        let matched_but_never_polled = world.receive_slice(None, 0, &mut buffer);
        world.barrier().await?;
        let sends = [0, 1].map(|seed| world.send_vec(other, 0, noise::<u8>(seed, len)));
        world.barrier().await?;
        drop(matched_but_never_polled);
        for seed in [0, 1] {
            expect_noise(&world, other, 0, seed, len).await?;
        }
        futures::future::try_join_all(sends).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], a_receive_that_is_given_up_midway_loses_nothing);
async fn a_receive_that_is_given_up_midway_loses_nothing(world: World) -> Result<()> {
    const LEN: usize = LONG;
    let (other, data, mut buffer) = (next_pe(&world), noise::<u8>(0, LEN), junk::<u8>(LEN));
    for sender_answers in [false, true] {
        let mut send = pin!(world.send_slice(other, 0, &data));
        world.send_slice(other, 0, &noise::<u8>(1, 10)).await?;
        world.barrier().await?;
        let mut receive = Box::pin(world.receive_slice(other, 0, &mut buffer));
        assert!(poll!(&mut receive).is_pending());
        world.barrier().await?;
        assert!(!sender_answers || poll!(&mut send).is_pending());
        world.barrier().await?;
        drop(receive);
        futures::try_join!(expect_noise(&world, other, 0, 0, LEN), send)?;
        expect_noise(&world, other, 0, 1, 10).await?;
    }
    Ok(())
}

#[lamellar::test(pes = [1, 2], builder = World::builder().buffer_bytes(64 << 10))]
async fn short_sends_past_the_budget_wait_and_keep_their_order(world: World) -> Result<()> {
    let other = next_pe(&world);
    let len_of = |index: usize| index % 4 * 300;
    for _ in 0..2 {
        let sends: Vec<_> = (0..500)
            .map(|index| world.send_vec(other, 0, noise::<u8>(index, len_of(index))))
            .collect();
        let mut sends = pin!(futures::future::try_join_all(sends).map(|sent| sent.map(drop)));
        assert_waits(&mut sends).await;
        world.barrier().await?;
        for index in 0..500 {
            expect_noise(&world, other, 0, index, len_of(index)).await?;
        }
        sends.await?;
        world.barrier().await?;
    }
    Ok(())
}

#[lamellar::test(pes = 2, builder = World::builder().buffer_bytes(64 << 10))]
async fn slices_left_in_a_team_that_ends_give_their_room_back(world: World) -> Result<()> {
    for _ in 0..200 {
        let team = world.split(0, 0).await?;
        team.send_slice(next_pe(&team), 0, &[0_u8; 1000]).await?;
        // Both slices have arrived once their senders have.
        team.barrier().await?;
        drop(team);
        expect_error(world.quiesce().await, ErrorKind::Mismatch, "never received");
    }
    Ok(())
}
