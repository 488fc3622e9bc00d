//! `register`, for message types that no `#[am(instances(..))]` lists.

use generic_library::tour;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, Value};

use crate::support::{Counter, expect_error, next_pe, reversed};

#[lamellar::test(pes = [1, 4])]
async fn another_crates_generic_handler_sends_in_turn(world: World) -> Result<()> {
    let backwards = reversed(&world).await?;
    let route = |team: &Team| {
        Vec::from_iter((1..=team.num_pes()).map(|hop| (team.my_pe() + hop) % team.num_pes()))
    };
    let text = String::from("luggage");
    // The teams meet the types in opposite orders, and each type twice.
    for _ in 0..2 {
        assert_eq!(tour(&world, 7_usize).await?, (7, route(&world)));
        assert_eq!(tour(&backwards, text.clone()).await?, (text.clone(), route(&backwards)));
        assert_eq!(tour(&world, text.clone()).await?, (text.clone(), route(&world)));
        assert_eq!(tour(&backwards, 7_usize).await?, (7, route(&backwards)));
    }
    Ok(())
}

#[am]
struct Add<T>(T);

static TOTAL: Counter = Counter::new();

impl<T: Value + Into<usize>> ActiveMessage for Add<T> {
    type Output = usize;

    async fn exec(self, cx: &AmContext) -> usize {
        TOTAL.add(cx.team(), self.0.into());
        cx.my_pe()
    }
}

#[lamellar::test(pes = [1, 3])]
async fn a_messenger_spawns_and_sends_in_its_teams_ranks(world: World) -> Result<()> {
    let messenger = reversed(&world).await?.register::<Add<u16>>().await?;
    let (team, size) = (messenger.team(), world.num_pes());
    assert_eq!(messenger.spawn(next_pe(team), Add(100)).await?, next_pe(team));
    assert_eq!(messenger.spawn_all(Add(1)).await?, Vec::from_iter(0..size));
    messenger.send(next_pe(team), Add(1000)).await?;
    expect_error(messenger.send(size, Add(1)).await, ErrorKind::InvalidPe, "no PE");
    team.quiesce().await?;
    assert_eq!(TOTAL.take(team), 1100 + size);
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn registering_different_types_is_a_mismatch(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let outcome = match team.my_pe() {
        0 => team.register::<Add<u8>>().await.map(drop),
        _ => team.register::<Add<u16>>().await.map(drop),
    };
    expect_error(outcome, ErrorKind::Mismatch, "`register`");
    Ok(())
}
