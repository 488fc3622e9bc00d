//! A message's failure that nobody awaits fails the next `quiesce`.

use std::time::Duration;

use futures::StreamExt;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::support::{Counter, assert_waits, expect_error, next_pe, reversed};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Refusal {
    Overdrawn { by: u32 },
}

#[am]
struct Withdraw {
    amount: u32,
    awaits: bool,
}

impl ActiveMessage for Withdraw {
    type Output = Result<u32, Refusal>;

    async fn exec(self, _: &AmContext) -> Self::Output {
        if self.awaits {
            sleep(Duration::from_millis(1)).await;
        }
        withdraw(self.amount)
    }
}

fn withdraw(amount: u32) -> Result<u32, Refusal> {
    10u32.checked_sub(amount).ok_or_else(|| Refusal::Overdrawn { by: amount - 10 })
}

async fn expect_overdraft(team: &Team, type_name: &str) -> Result<()> {
    let error =
        expect_error(team.quiesce().await, ErrorKind::HandlerFailed, "{Overdrawn: {by: 5}}");
    assert!(error.to_string().contains(type_name), "{error}");
    assert_eq!(error.pe(), Some(1), "{error}");
    team.quiesce().await
}

#[lamellar::test(pes = [2, 3])]
async fn the_err_of_a_sent_message(world: World) -> Result<()> {
    for awaits in [false, true] {
        world.send(1, Withdraw { amount: 3, awaits }).await?;
        world.quiesce().await?;
        if world.my_pe() == 0 {
            world.send(1, Withdraw { amount: 15, awaits }).await?;
        }
        expect_overdraft(&world, "Withdraw").await?;
    }
    Ok(())
}

#[lamellar::test(pes = [1])]
async fn an_error_is_shown_by_its_text(world: World) -> Result<()> {
    let own = remote!(|_| -> Result<()> { Err(Error::new(ErrorKind::Config, "no such file")) });
    world.send(0, own).await?;
    expect_error(world.quiesce().await, ErrorKind::HandlerFailed, "awaited: no such file");
    world.send(0, remote!(|_| -> Result<(), String> { Err("disk full".into()) })).await?;
    expect_error(world.quiesce().await, ErrorKind::HandlerFailed, "awaited: disk full");
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn the_err_in_a_dropped_reply(world: World) -> Result<()> {
    let overdraw = |team: &Team, pe| team.spawn(pe, Withdraw { amount: 15, awaits: false });
    assert_eq!(overdraw(&world, 1).await?, Err(Refusal::Overdrawn { by: 5 }));
    drop(world.spawn(1, Withdraw { amount: 3, awaits: true }));
    world.quiesce().await?;

    drop(overdraw(&world, 1));
    expect_overdraft(&world, "Withdraw").await?;

    // This one is dropped after its output has come.
    let team = reversed(&world).await?;
    let reply = overdraw(&team, 0);
    team.quiesce().await?;
    drop(reply);
    expect_overdraft(&team, "Withdraw").await
}

#[lamellar::test(pes = [2], builder = World::builder().max_message(1000))]
async fn a_dropped_reply_to_a_message_that_was_never_sent(world: World) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    enum Payload {
        Bytes(Vec<u8>),
        #[serde(skip)]
        Local,
    }
    let spawn = |pe, payload| world.spawn(pe, remote!(|_, payload: Payload| drop(payload)));
    for (pe, payload, kind, words) in [
        (2, Payload::Bytes(Vec::new()), ErrorKind::InvalidPe, "2"),
        (next_pe(&world), Payload::Bytes(vec![0; 1001]), ErrorKind::TooLarge, "MAX_MESSAGE"),
        (next_pe(&world), Payload::Local, ErrorKind::Codec, "Local"),
    ] {
        drop(spawn(pe, payload));
        expect_error(world.quiesce().await, kind, words);
    }
    expect_error(spawn(2, Payload::Local).await, ErrorKind::InvalidPe, "2");
    world.quiesce().await
}

#[lamellar::test(pes = [2])]
async fn a_panic_in_a_spawn_all_that_timed_out(world: World) -> Result<()> {
    static RELEASED: Counter = Counter::new();
    if world.my_pe() == 0 {
        let reply = world.spawn_all(remote!(async |cx| {
            assert_ne!(cx.my_pe(), 0, "the first PE");
            while RELEASED.take(cx.team()) == 0 {
                sleep(Duration::from_millis(1)).await;
            }
        }));
        assert_waits(reply).await;
    }
    world.barrier().await?;
    RELEASED.add(&world, world.my_pe());
    expect_error(world.quiesce().await, ErrorKind::Panicked, "the first PE");
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn spawn_all_counts_the_failures_after_its_first(world: World) -> Result<()> {
    let reply = world.spawn_all(remote!(|_| -> () { panic!("everywhere") })).await;
    expect_error(reply, ErrorKind::Panicked, "2 more of the call's PEs failed too");
    world.quiesce().await
}

struct Account;

impl Actor for Account {
    type Message = Option<u32>;
    type Reply = Result<u32, Refusal>;

    fn handle(&mut self, amount: Option<u32>, _: &mut ActorContext<'_, Self>) -> Self::Reply {
        withdraw(amount.expect("an amount"))
    }
}

#[lamellar::test(pes = [2])]
async fn the_err_of_an_actor(world: World) -> Result<()> {
    let mut sender = ActorGroup::new(&world, Account).await?.sender();
    let amounts = [1, 15, 2].map(|amount| (1, Some(amount)));
    assert_eq!(sender.ask_all(amounts).await?, [1, 15, 2].map(withdraw));
    sender.send(1, Some(3)).await?;
    world.quiesce().await?;

    sender.send_all(amounts).await?;
    expect_overdraft(&world, "Account").await?;

    assert_eq!(sender.ask_stream(amounts).next().await.unwrap()?, Ok(9));
    expect_overdraft(&world, "Account").await
}

#[lamellar::test(pes = [2], builder = World::builder().threads(2))]
async fn failures_in_an_ask_all_that_timed_out(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Account).await?;
    for (amount, kind) in [(Some(15), ErrorKind::HandlerFailed), (None, ErrorKind::Panicked)] {
        let (held, is_held) = futures::channel::oneshot::channel();
        let (release, is_released) = std::sync::mpsc::channel::<()>();
        // This PE's actor is kept busy, so that its answer never comes in time.
        let (own, thread_group) = (world.my_pe(), group.clone());
        let holder = world.spawn_blocking(move || {
            futures::executor::block_on(thread_group.with_local(0, move |_| {
                held.send(()).unwrap();
                is_released.recv().unwrap_err();
            }))
        });
        is_held.await.unwrap();
        if own == 1 {
            drop(release);
            holder.await??;
            world.barrier().await?;
        } else {
            world.barrier().await?;
            assert_waits(group.sender().ask_all([(1, amount), (0, Some(1))])).await;
            drop(release);
            holder.await??;
        }
        expect_error(world.quiesce().await, kind, "Account");
    }
    Ok(())
}
