//! A panic in a handler is contained, and one in a test is not.

use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

use crate::support::{expect_error, next_pe};

#[am]
enum Panic {
    Never,
    AtOnce,
    AfterAwaiting,
    OnPe(usize),
}

impl ActiveMessage for Panic {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        match self {
            Self::Never => return,
            Self::OnPe(pe) if pe != cx.my_pe() => return,
            Self::AfterAwaiting => sleep(Duration::from_millis(1)).await,
            Self::AtOnce | Self::OnPe(_) => {}
        }
        panic!("as asked");
    }
}

#[lamellar::test(pes = [1, 2])]
async fn a_panic_reaches_the_caller_and_nobody_else(world: World) -> Result<()> {
    let pe = next_pe(&world);
    for panic in [Panic::AtOnce, Panic::AfterAwaiting] {
        let [before, failed, after] =
            [Panic::Never, panic, Panic::Never].map(|m| world.spawn(pe, m));
        assert_eq!(expect_error(failed.await, ErrorKind::Panicked, "as asked").pe(), Some(pe));
        before.await?;
        after.await?;
    }
    world.quiesce().await
}

#[lamellar::test(pes = 3)]
async fn spawn_all_names_the_pe_that_panicked(world: World) -> Result<()> {
    let result = world.spawn_all(Panic::OnPe(1)).await;
    assert_eq!(expect_error(result, ErrorKind::Panicked, "as asked").pe(), Some(1));
    world.quiesce().await
}

async fn expect_one_failed_quiesce(world: &World, culprit: usize) -> Result<()> {
    let error = expect_error(world.quiesce().await, ErrorKind::Panicked, "as asked");
    assert_eq!(error.pe(), Some(culprit));
    world.quiesce().await
}

#[lamellar::test(pes = [1, 3])]
async fn a_panic_in_a_send_fails_the_next_quiesce_everywhere(world: World) -> Result<()> {
    let last = world.num_pes() - 1;
    for panic in [Panic::AtOnce, Panic::AfterAwaiting] {
        if world.my_pe() == 0 {
            world.send(last, panic).await?;
        }
        expect_one_failed_quiesce(&world, last).await?;
        world.barrier().await?;
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn a_panic_whose_reply_was_dropped_fails_the_next_quiesce(world: World) -> Result<()> {
    if world.my_pe() == 0 {
        drop(world.spawn(2, Panic::AfterAwaiting));
    }
    expect_one_failed_quiesce(&world, 2).await
}

#[lamellar::test]
async fn a_panic_need_not_carry_text(world: World) -> Result<()> {
    let result = world.spawn(next_pe(&world), remote!(|_| std::panic::panic_any(7))).await;
    expect_error(result, ErrorKind::Panicked, "panic");
    world.quiesce().await
}

#[lamellar::test(pes = [1, 3])]
#[should_panic = "only the last job"]
async fn a_test_fails_if_one_pe_panics(world: World) -> Result<()> {
    assert_ne!(world.my_pe(), 2, "only the last job");
    world.barrier().await
}

#[lamellar::test]
#[should_panic]
async fn a_test_fails_if_one_pe_returns_an_error(world: World) -> Result<(), &'static str> {
    if world.my_pe() == 1 { Err("as asked") } else { Ok(()) }
}

#[lamellar::test(timeout = 1)]
#[should_panic]
async fn a_test_fails_if_it_takes_too_long(_: World) {
    sleep(Duration::from_secs(20)).await;
}
