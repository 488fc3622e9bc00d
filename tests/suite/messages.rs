//! `spawn`, `spawn_all` and `send`.

use std::time::Duration;

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

use crate::support::{Counter, expect_error, next_pe};

#[am]
struct WhoAmI;

impl ActiveMessage for WhoAmI {
    type Output = [usize; 3];

    async fn exec(self, cx: &AmContext) -> [usize; 3] {
        [cx.my_pe(), cx.num_pes(), cx.source()]
    }
}

#[lamellar::test(pes = [1, 2, 5])]
async fn spawn_runs_on_the_pe_named(world: World) -> Result<()> {
    for pe in 0..world.num_pes() {
        assert_eq!(world.spawn(pe, WhoAmI).await?, [pe, world.num_pes(), world.my_pe()]);
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3, 64])]
async fn spawn_all_answers_in_pe_order(world: World) -> Result<()> {
    let expected = (0..world.num_pes()).map(|pe| [pe, world.num_pes(), world.my_pe()]);
    assert_eq!(world.spawn_all(WhoAmI).await?, Vec::from_iter(expected));
    world.barrier().await
}

#[lamellar::test(pes = [1, 3])]
async fn each_reply_finds_its_request(world: World) -> Result<()> {
    let square = |x: usize| {
        let slow_square = remote!(|_, x: usize| -> usize {
            if x.is_multiple_of(7) {
                sleep(Duration::from_millis(2)).await;
            }
            x * x
        });
        world.spawn(x % world.num_pes(), slow_square)
    };
    let squares = try_join_all((0..5000).map(square)).await?;
    assert_eq!(squares, Vec::from_iter((0..5000).map(|x| x * x)));
    Ok(())
}

#[lamellar::test(pes = [1, 4], builder = World::builder().buffer_bytes(64 << 10))]
async fn every_send_runs_exactly_once(world: World) -> Result<()> {
    const EACH: usize = 20_000;
    static COUNT: Counter = Counter::new();
    static SUM: Counter = Counter::new();

    for index in 0..EACH {
        let serial = world.my_pe() * EACH + index;
        for pe in 0..world.num_pes() {
            let record = remote!(|cx, serial: usize| {
                COUNT.add(cx.team(), 1);
                SUM.add(cx.team(), serial * serial);
            });
            world.send(pe, record).await?;
        }
    }
    world.quiesce().await?;
    let serials = 0..EACH * world.num_pes();
    assert_eq!(COUNT.take(&world), serials.len());
    assert_eq!(SUM.take(&world), serials.map(|serial| serial * serial).sum::<usize>());
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_message_runs_though_its_reply_is_dropped(world: World) -> Result<()> {
    static RUNS: Counter = Counter::new();
    let run = || remote!(|cx| -> usize { RUNS.add(cx.team(), 1) });

    drop(world.spawn(next_pe(&world), run()));
    drop(world.spawn_all(run()));
    world.send(next_pe(&world), run()).await?;
    world.quiesce().await?;
    assert_eq!(RUNS.take(&world), 2 + world.num_pes());
    Ok(())
}

#[lamellar::test]
async fn a_pe_out_of_range_is_an_error(world: World) -> Result<()> {
    for pe in [world.num_pes(), 1 << 32, usize::MAX] {
        expect_error(world.spawn(pe, WhoAmI).await, ErrorKind::InvalidPe, &pe.to_string());
        expect_error(world.send(pe, WhoAmI).await, ErrorKind::InvalidPe, &pe.to_string());
    }
    world.quiesce().await
}

#[lamellar::test]
async fn a_handler_can_return_an_error(world: World) -> Result<()> {
    let ask_nobody = remote!(|cx| -> Result<[usize; 3]> { cx.team().spawn(99, WhoAmI).await });
    expect_error(world.spawn(next_pe(&world), ask_nobody).await?, ErrorKind::InvalidPe, "99");
    Ok(())
}

#[am]
struct Fibonacci(usize);

impl ActiveMessage for Fibonacci {
    type Output = Result<usize>;

    async fn exec(self, cx: &AmContext) -> Result<usize> {
        let Self(n @ 2..) = self else { return Ok(self.0) };
        let [a, b] = [n - 1, n - 2].map(|n| cx.team().spawn(n % cx.num_pes(), Self(n)));
        Ok(a.await?? + b.await??)
    }
}

#[lamellar::test(pes = [1, 3], builder = World::builder().threads(1))]
async fn handlers_await_other_handlers(world: World) -> Result<()> {
    assert_eq!(world.spawn(0, Fibonacci(15)).await??, 610);
    Ok(())
}
