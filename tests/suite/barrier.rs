//! `barrier`.

use std::pin::pin;
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::{sleep, timeout};
use lamellar::{ErrorKind, Result};

use crate::support::{Counter, block_until};

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn nobody_passes_before_the_last_arrives(world: World) -> Result<()> {
    static ARRIVALS: Counter = Counter::new();
    for round in 0..2 * world.num_pes() {
        if round % world.num_pes() == world.my_pe() {
            sleep(Duration::from_millis(20)).await;
        }
        ARRIVALS.add(&world, 1);
        world.barrier().await?;
        let arrivals = world.spawn_all(remote!(|cx| -> usize { ARRIVALS.get(cx.team()) })).await?;
        assert!(arrivals.iter().all(|&count| count > round), "round {round}: {arrivals:?}");
    }
    world.quiesce().await?;
    ARRIVALS.take(&world);
    Ok(())
}

#[lamellar::test]
async fn a_barrier_that_timed_out_can_be_awaited_again(world: World) -> Result<()> {
    static RELEASED: Counter = Counter::new();
    if world.my_pe() == 0 {
        let mut barrier = pin!(world.barrier());
        let early = timeout(Duration::from_millis(30), &mut barrier).await;
        assert_eq!(early.unwrap_err().kind(), ErrorKind::Timeout);
        world.send(1, remote!(|cx| _ = RELEASED.add(cx.team(), 1))).await?;
        barrier.await?;
    } else {
        block_until("PE 0 has timed out", || RELEASED.get(&world) == 1);
        world.barrier().await?;
    }
    world.barrier().await?;
    world.quiesce().await
}

#[lamellar::test]
async fn a_barrier_does_not_wait_for_handlers(world: World) -> Result<()> {
    static PASSED: Counter = Counter::new();
    let outlast_the_barrier = remote!(|cx| {
        while PASSED.get(cx.team()) == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    });
    let handlers = world.spawn_all(outlast_the_barrier);
    world.barrier().await?;
    PASSED.add(&world, 1);
    assert_eq!(handlers.await?.len(), world.num_pes());
    Ok(())
}
