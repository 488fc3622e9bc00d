//! `quiesce` returns when all is done, and no sooner.

use std::future::pending;
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

use crate::support::{Counter, expect_error, next_pe};

static HOPS: Counter = Counter::new();

#[am]
struct Token {
    hops_left: usize,
}

impl ActiveMessage for Token {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        if self.hops_left.is_multiple_of(50) {
            sleep(Duration::from_millis(2)).await;
        }
        HOPS.add(cx.team(), 1);
        let (pe, token) = (next_pe(cx.team()), Self { hops_left: self.hops_left - 1 });
        match token.hops_left {
            0 => {}
            odd if odd % 2 == 1 => drop(cx.team().spawn(pe, token)),
            _ => cx.team().send(pe, token).await.unwrap(),
        }
    }
}

#[lamellar::test(pes = [1, 2, 5])]
async fn a_token_is_followed_for_1000_hops(world: World) -> Result<()> {
    if world.my_pe() == 0 {
        world.send(0, Token { hops_left: 1000 }).await?;
    }
    world.quiesce().await?;
    assert_eq!(HOPS.take(&world), 1000 / world.num_pes());
    Ok(())
}

static LEAVES: Counter = Counter::new();

#[am]
struct Spread {
    depth: u32,
}

impl ActiveMessage for Spread {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        match self.depth.checked_sub(1) {
            Some(depth) => drop(cx.team().spawn_all(Self { depth })),
            None => _ = LEAVES.add(cx.team(), 1),
        }
    }
}

#[lamellar::test(pes = [2, 3], builder = World::builder().threads(2))]
async fn every_round_of_spreading_work_is_complete(world: World) -> Result<()> {
    for round in 0..100 {
        let depth = 1 + round % 4;
        world.send(next_pe(&world), Spread { depth }).await?;
        world.quiesce().await?;
        assert_eq!(LEAVES.take(&world), world.num_pes().pow(depth), "round {round}");
        // Keeps a faster PE's next round out of this one's count.
        world.barrier().await?;
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn a_late_pe_and_its_messages_are_awaited(world: World) -> Result<()> {
    static ARRIVED: Counter = Counter::new();
    if world.my_pe() == 2 {
        sleep(Duration::from_millis(100)).await;
        drop(world.spawn_all(remote!(|cx| _ = ARRIVED.add(cx.team(), 1))));
    }
    world.quiesce().await?;
    assert_eq!(ARRIVED.take(&world), 1);
    Ok(())
}

#[lamellar::test]
async fn local_tasks_are_not_awaited(world: World) -> Result<()> {
    let _endless = world.spawn_task(pending::<()>());
    world.quiesce().await
}

#[lamellar::test(pes = [1, 2])]
async fn quiesce_inside_a_handler_fails_at_once(world: World) -> Result<()> {
    let at_once = remote!(|cx| -> Result<()> { cx.team().quiesce().await });
    let after_a_wait = remote!(|cx| -> Result<()> {
        sleep(Duration::from_millis(1)).await;
        cx.team().quiesce().await
    });
    // Only on one PE, so that a collective number taken by mistake would show.
    if world.my_pe() == 0 {
        let pe = next_pe(&world);
        expect_error(world.spawn(pe, at_once).await?, ErrorKind::Mismatch, "inside a handler");
        expect_error(world.spawn(pe, after_a_wait).await?, ErrorKind::Mismatch, "inside a handler");
    }
    world.quiesce().await
}
