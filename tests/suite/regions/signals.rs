//! Puts with a signal, and waiting for one.

use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures::{poll, try_join};
use lamellar::prelude::*;
use lamellar::{Result, Signal};

use super::one_each;
use crate::support::data::{LONG, assert_same, joined, noise};
use crate::support::{assert_waits, next_pe, previous_pe, reversed, with_and_without_rdma};

with_and_without_rdma!(pes = [1, 3], whoever_sees_the_signal_sees_the_data);
async fn whoever_sees_the_signal_sees_the_data(world: World) -> Result<()> {
    let (next, previous) = (next_pe(&world), previous_pe(&world));
    let data = SharedMemoryRegion::<u8>::new(&world, LONG).await?;
    let words = SharedMemoryRegion::<u64>::new(&world, 2).await?;
    for (round, len) in (1..=20).zip([1, 0, 20_000, LONG].into_iter().cycle()) {
        let items = |pe| noise::<u8>(3 * round as usize + pe, len);
        let expected = items(previous);
        let receive = async {
            assert_eq!(words.wait_until(0, |word| word >= round).await?, round);
            assert_same(&data.read_local(..len)?, &expected);
            words.store(previous, 1, round).await
        };
        let signal = Signal::set(&words, 0, round);
        try_join!(receive, data.put_with_signal(next, 0, items(world.my_pe()), signal))?;
        words.wait_until(1, |read| read == round).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 4, signals_add_up_on_the_pe_that_got_the_data);
async fn signals_add_up_on_the_pe_that_got_the_data(world: World) -> Result<()> {
    const LEN: usize = 50_000;
    let (me, size) = (world.my_pe(), world.num_pes());
    let inboxes = one_each(&world, &vec![0u8; size * LEN]).await?;
    // The same PE has another rank in this region's team.
    let words = SharedMemoryRegion::<u64>::new(&reversed(&world).await?, 2).await?;
    for (pe, inbox) in (1..).zip(&inboxes) {
        inbox.put_with_signal(me * LEN, noise::<u8>(me, LEN), Signal::add(&words, 1, pe)).await?;
    }
    let total = (size * (me + 1)) as u64;
    assert_eq!(words.wait_until(1, |sum| sum >= total).await?, total);
    assert_same(&inboxes[me].read_local(..)?, &joined(0..size, LEN));
    Ok(())
}

with_and_without_rdma!(pes = 2, every_write_wakes_every_sleeper);
async fn every_write_wakes_every_sleeper(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<f32>::new(&world, 2).await?;
    let (me, next) = (world.my_pe(), next_pe(&world));
    let staging = OneSidedMemoryRegion::<f32>::new(&world, 1)?;
    for way in 0..8 {
        let value = way as f32 + 1.0;
        let sleeper = || region.wait_until(1, move |item| item == value);
        let (mut first, mut second) = (pin!(sleeper()), pin!(sleeper()));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
        staging.write_local(0, &[value])?;
        world.barrier().await?;
        let write = async {
            match way {
                0 => region.put(next, 1, value).await?,
                1 => region.put_strided(next, 0, 1, 1, [value; 2]).await?,
                2 => region.store(next, 1, value).await?,
                3 => _ = region.fetch_add(next, 1, 1.0).await?,
                4 => region.put(me, 1, &staging).await?,
                5 => staging.get_into(0, &region.sub_region(1..)?).await?,
                6 => region.write_local(1, &[value])?,
                _ => region.as_atomics()?[1].store(value.to_bits(), SeqCst),
            }
            Ok(())
        };
        assert_eq!(try_join!(first, second, write)?, (value, value, ()));
        world.barrier().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_waiter_sleeps_rather_than_spins);
async fn a_waiter_sleeps_rather_than_spins(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<i64>::new(&world, 1).await?;
    let looks = AtomicUsize::new(0);
    let mut waiter = pin!(region.wait_until(0, |item| {
        looks.fetch_add(1, SeqCst);
        item < 0
    }));
    assert_waits(&mut waiter).await;
    assert!(looks.load(SeqCst) < 1000, "{looks:?}");
    world.barrier().await?;
    region.store(next_pe(&world), 0, -5).await?;
    assert_eq!(waiter.await?, -5);
    Ok(())
}

// A sleeper also looks ten times a second. Left to that, these rounds would outlast the time limit.
with_and_without_rdma!(pes = 2, no_wake_up_is_lost_in_a_long_exchange);
async fn no_wake_up_is_lost_in_a_long_exchange(world: World) -> Result<()> {
    let ball = SharedMemoryRegion::<u32>::new(&world, 1).await?;
    if world.my_pe() == 1 {
        for round in 1..=2000 {
            ball.wait_until(0, |item| item == round).await?;
            ball.store(0, 0, round).await?;
        }
        return Ok(());
    }
    for round in 1..=2000 {
        // Asleep before the other PE can answer.
        let answer = ball.wait_until(0, |item| item >= round);
        assert_eq!(try_join!(answer, ball.put(1, 0, round))?, (round, ()));
    }
    Ok(())
}
