//! Several collectives at once, and on executors other than `main`'s.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use futures::future::{join, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;

use super::layouts::also_on_hosts;
use super::serial;
use crate::support::data::{Affine, Item, LONG, assert_same, combined, joined, junk, noise};
use crate::support::{next_pe, previous_pe, with_and_without_rdma, with_own_worlds};

with_and_without_rdma!(pes = [2, 3, 9], the_call_sets_the_order_and_not_the_poll);
async fn the_call_sets_the_order_and_not_the_poll(world: World) -> Result<()> {
    let (me, size) = (world.my_pe(), world.num_pes());
    for len in [1, 100, LONG / 3 / size_of::<Affine>()] {
        // Two calls with one signature, which only their order tells apart.
        let [mut first, mut second] = [me, size + me].map(|seed| noise::<Affine>(seed, len));
        let [mine, mut copied, mut scanned] = [(); 3].map(|()| first.clone());
        let mut all = junk(len * size);
        let mut calls = vec![
            world.all_reduce(&mut first, Affine::then).boxed(),
            world.all_reduce(&mut second, Affine::then).boxed(),
            world.broadcast(1, &mut copied).boxed(),
            world.barrier().boxed(),
            world
                .split(0, size - me)
                .map(|team| team.map(|team| assert_eq!(team.my_pe(), size - 1 - me)))
                .boxed(),
            world.all_gather(&mine, &mut all).boxed(),
            world.scan(&mut scanned, Affine::then).boxed(),
        ];
        let messages = async {
            for index in 0..100 {
                let echo = remote!(|_, index: usize| -> usize { index });
                assert_eq!(world.spawn(index % size, echo).await?, index);
            }
            Ok(())
        };
        calls.push(messages.boxed());
        calls.rotate_left(me % 8);
        try_join_all(calls).await?;

        assert_same(&first, &combined(0..size, len));
        assert_same(&second, &combined(size..2 * size, len));
        assert_same(&copied, &noise(1, len));
        assert_same(&all, &joined(0..size, len));
        assert_same(&scanned, &combined(0..me + 1, len));
    }
    Ok(())
}

also_on_hosts!(pes = [2, 9], hundreds_can_be_in_flight);
async fn hundreds_can_be_in_flight(team: &Team) -> Result<()> {
    let size = team.num_pes();
    let sums = (0..300).map(|term: usize| team.all_reduce_value(term, op::Sum));
    assert_eq!(try_join_all(sums).await?, Vec::from_iter((0..300).map(|term| term * size)));
    Ok(())
}

/// Short calls in shared memory are multicast, or sent as frames if they are too long or too far ahead, or a member
/// has stopped polling.
#[lamellar::test(pes = [2, 3, 8])]
async fn short_calls_are_right_however_far_a_member_lags(world: World) -> Result<()> {
    let (me, size) = (world.my_pe(), world.num_pes());
    let mut alike = fastrand::Rng::with_seed(1);
    for round in 0..150 {
        let lens = [0, 1, 24, 25, 30, 31, 1024 / size, 1024 / size + 1, 1024, 1025];
        let len = alike.choice(lens).unwrap();
        let (count, late) = (alike.choice([1, 2, 16, 17, 40]).unwrap(), alike.usize(..4 * size));
        if late == me {
            sleep(Duration::from_millis(1)).await;
        }
        let block = |call: usize, from: usize, to: usize| {
            noise::<u8>(((round * 40 + call) * size + from) * size + to, len)
        };
        let blocks = |of: &dyn Fn(usize) -> Vec<u8>| Vec::from_iter((0..size).flat_map(of));
        let outgoing = Vec::from_iter((0..count).map(|call| blocks(&|to| block(call, me, to))));
        let mut incoming = vec![junk::<u8>(size * len); count];
        let mut calls = Vec::new();
        for (call, (outgoing, incoming)) in outgoing.iter().zip(&mut incoming).enumerate() {
            calls.push(match (round + call) % 2 {
                0 => world.all_to_all(outgoing, incoming).boxed(),
                _ => world.all_gather(&outgoing[..len], incoming).boxed(),
            });
        }
        calls.rotate_left(me % count);
        try_join_all(calls).await?;
        for (call, incoming) in incoming.iter().enumerate() {
            let to = if (round + call) % 2 == 0 { me } else { 0 };
            assert_same(incoming, &blocks(&|from| block(call, from, to)));
        }
    }
    Ok(())
}

#[test]
fn a_member_that_always_finds_multicasts_still_lets_other_futures_run() {
    with_own_worlds(2, |world| {
        world.block_on(be_last_in_every_barrier(&world))?;
        world.shutdown()
    });
}

async fn be_last_in_every_barrier(world: &World) -> Result<()> {
    const CALLS: usize = 600;
    if world.my_pe() > 0 {
        // Several calls ahead, so that even after a delay PE 0 finds their steps.
        let barriers = stream::repeat_with(|| world.barrier()).take(CALLS);
        return barriers.buffered(12).try_collect().await;
    }
    let has_run = AtomicBool::new(false);
    let calls = async {
        thread::sleep(Duration::from_millis(20));
        for _ in 0..CALLS {
            thread::sleep(Duration::from_micros(500));
            world.barrier().await?;
        }
        assert!(has_run.load(Relaxed));
        Ok(())
    };
    join(calls, async { has_run.store(true, Relaxed) }).await.0
}

/// Holds every kind of future across an await, with borrowing closures for operations.
async fn use_everything(team: Team) -> Result<()> {
    let (me, size) = (team.my_pe(), team.num_pes());
    for len in [1, LONG / 8 / size_of::<Affine>()] {
        serial::every_collective::<Affine>(&team, 0, len).await?;
    }
    let modulus = 7;
    let mut sum = [me];
    team.all_reduce(&mut sum, |a, b| (a + b) % modulus).await?;
    assert_eq!(team.all_reduce_value(me, |a, b| (a + b) % modulus).await?, sum[0]);

    // A value need not be `Sync`.
    let value = std::cell::Cell::new;
    assert_eq!(team.broadcast_value(0, Some(value(me))).await?.get(), 0);
    assert_eq!(team.gather_value(0, value(me)).await?.is_some(), me == 0);
    assert_eq!(team.all_gather_value(value(me)).await?.len(), size);
    assert_eq!(team.scatter_value(0, (0..size).map(value).collect()).await?.get(), me);
    assert_eq!(team.all_to_all_value(vec![value(me); size]).await?[0].get(), 0);

    let team = team.split(0, 0).await?.split_by_host().await?;
    let (me, first) = (team.my_pe(), team.subteam(&[0]).await?);
    assert_eq!(first.is_some(), me == 0);
    assert_eq!(generic_library::tour(&team, me).await?.0, me);

    let (outgoing, mut incoming) = (noise::<u8>(me, LONG), junk::<u8>(LONG));
    futures::try_join!(
        team.send_slice(next_pe(&team), 0, &outgoing),
        team.receive_slice(previous_pe(&team), 0, &mut incoming),
    )?;
    assert_same(&incoming, &noise(previous_pe(&team), LONG));
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn everything_runs_in_a_handler(world: World) -> Result<()> {
    let team = world.split(0, 0).await?;
    if world.my_pe() == 0 {
        let work = remote!(|cx| -> Result<()> { use_everything(cx.team().clone()).await });
        team.spawn_all(work).await?.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn everything_runs_in_a_tokio_task(world: World) -> Result<()> {
    let run = move || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        runtime.block_on(runtime.spawn(use_everything(Team::clone(&world)))).unwrap()
    };
    // The PE's own thread only waits, so that nothing but tokio polls.
    thread::spawn(run).join().unwrap()
}
