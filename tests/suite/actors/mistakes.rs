//! Panics, bad indices and bad encodings.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt};
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Log, with_and_without_routing};
use crate::support::{expect_error, previous_pe, reversed};

/// Keeps every number but 13, and passes 99 to an actor that is not there.
struct Wary(Vec<u8>);

impl Actor for Wary {
    type Message = u8;
    type Reply = u8;

    fn handle(&mut self, number: u8, cx: &mut ActorContext<'_, Self>) -> u8 {
        assert_ne!(number, 13, "unlucky");
        if number == 99 {
            cx.send(99, 0);
        }
        self.0.push(number);
        number
    }
}

async fn a_panic_costs_only_its_own_message(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Wary(Vec::new())).await?;
    let (mut sender, target) = (group.sender(), previous_pe(&world));
    let numbers = [1, 13, 2, 13, 13, 3].map(|number| (target, number));
    let take = |wary: &mut Wary| std::mem::take(&mut wary.0);

    sender.send_all(numbers).await?;
    expect_error(group.end_epoch(take).await, ErrorKind::Panicked, "unlucky");
    assert_eq!(group.end_epoch(take).await?, [[1, 2, 3]]);

    let error = expect_error(sender.ask_all(numbers).await, ErrorKind::Panicked, "Wary");
    assert_eq!(error.pe(), Some(target));
    let replies: Vec<_> = sender.ask_stream(numbers).map(Result::ok).collect().await;
    assert_eq!(replies, [Some(1), None, Some(2), None, None, Some(3)]);
    assert_eq!(group.end_epoch(take).await?, [[1, 2, 3, 1, 2, 3]]);

    // With its asker gone, a panic goes to `quiesce`.
    assert_eq!(sender.ask_stream(numbers).next().await.unwrap()?, 1);
    expect_error(world.quiesce().await, ErrorKind::Panicked, "unlucky");
    Ok(())
}
with_and_without_routing!(pes = [1, 4], a_panic_costs_only_its_own_message);

/// So many small messages are decoded and handled in groups.
#[lamellar::test(pes = [1])]
async fn a_mistake_inside_a_group_spares_its_neighbours(world: World) -> Result<()> {
    let numbers = || (1..30).cycle().take(2000);
    let group = ActorGroup::new(&world, Wary(Vec::new())).await?;
    group.sender().send_all(numbers().map(|number| (0, number))).await?;
    expect_error(world.quiesce().await, ErrorKind::Panicked, "unlucky");
    let kept = group.with_local(0, |wary| wary.0.clone()).await?;
    assert!(kept.into_iter().eq(numbers().filter(|&number| number != 13)));

    let group = Log::<Even>::group(&world, 1).await?;
    let messages = (0..2000).map(|position| (0, Even(u8::from(position == 11))));
    group.sender().send_all(messages).await?;
    expect_error(world.quiesce().await, ErrorKind::Codec, "odd");
    assert_eq!(group.with_local(0, Log::take).await?.len(), 1999);
    Ok(())
}

#[lamellar::test(pes = [2], builder = World::builder().max_message(1000))]
async fn a_bad_message_is_refused_and_the_rest_go_on(world: World) -> Result<()> {
    let group = Log::<Vec<u8>>::group(&world, 2).await?;
    let (mut sender, own) = (group.sender(), 2 * world.my_pe());
    let messages = [(own, vec![1]), (4, vec![2]), (own, vec![3])];
    expect_error(sender.send_all(messages.clone()).await, ErrorKind::InvalidPe, "no actor 4");
    expect_error(sender.ask_all(messages).await, ErrorKind::InvalidPe, "0 to 3");
    expect_error(sender.send(own, vec![0; 1001]).await, ErrorKind::TooLarge, "MAX_MESSAGE");
    sender.send(own, vec![4]).await?;
    expect_error(group.with_local(2, |_| ()).await, ErrorKind::OutOfBounds, "no shard 2");
    let log = group.end_epoch(Log::take).await?.remove(0);
    assert_eq!(super::from(&log, world.my_pe()), [[1], [1], [4]]);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_handlers_bad_index_fails_the_epoch(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Wary(Vec::new())).await?;
    group.sender().send(0, 99).await?;
    expect_error(group.end_epoch(|_| ()).await, ErrorKind::InvalidPe, "no actor 99");
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn members_must_have_the_same_shards_and_some(world: World) -> Result<()> {
    expect_error(Log::<u8>::group(&world, 0).await, ErrorKind::Config, "0 shards");
    let team = reversed(&world).await?;
    expect_error(
        Log::<u8>::group(&team, 1 + team.my_pe()).await,
        ErrorKind::Mismatch,
        "ActorGroup",
    );
    Ok(())
}

#[lamellar::test(pes = [1])]
async fn a_callers_panic_leaves_the_actor_usable(world: World) -> Result<()> {
    let group = Log::<u8>::group(&world, 2).await?;
    assert!(AssertUnwindSafe(group.with_local(1, |_| panic!())).catch_unwind().await.is_err());
    assert!(AssertUnwindSafe(group.end_epoch(|_| panic!())).catch_unwind().await.is_err());
    assert_eq!(group.sender().ask_all([(0, 5), (1, 6)]).await?, [5, 6]);
    Ok(())
}

/// Cannot be decoded if it is odd.
#[derive(Clone, Debug, Serialize)]
struct Even(u8);

impl<'de> Deserialize<'de> for Even {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u8::deserialize(deserializer)?;
        number.is_multiple_of(2).then_some(Self(number)).ok_or_else(|| de::Error::custom("odd"))
    }
}

#[lamellar::test(pes = [1])]
async fn an_undecodable_message_loses_only_itself(world: World) -> Result<()> {
    let group = Log::<Vec<Even>>::group(&world, 1).await?;
    let mut sender = group.sender();
    // The first messages have one length, and the later ones several.
    for lengths in [[1, 1, 1, 1], [1, 300, 0, 2]] {
        let messages: Vec<_> =
            [2, 3, 4, 6].into_iter().zip(lengths).map(|(n, len)| (0, vec![Even(n); len])).collect();
        sender.send_all(messages.clone()).await?;
        expect_error(world.quiesce().await, ErrorKind::Codec, "odd");
        let log = group.with_local(0, Log::take).await?;
        assert!(log.iter().map(|(_, message)| message.len()).eq([0, 2, 3].map(|at| lengths[at])));

        let answered: Vec<_> =
            sender.ask_stream(messages).map(|reply| reply.is_ok()).collect().await;
        assert_eq!(answered, [true, false, true, true]);
        assert_eq!(group.with_local(0, Log::take).await?.len(), 3);
    }
    Ok(())
}

struct Halver;

impl Actor for Halver {
    type Message = u8;
    type Reply = Even;

    fn handle(&mut self, number: u8, _: &mut ActorContext<'_, Self>) -> Even {
        Even(number / 2)
    }
}

#[lamellar::test(pes = [1])]
async fn an_undecodable_reply_loses_only_itself(world: World) -> Result<()> {
    let mut sender = ActorGroup::new(&world, Halver).await?.sender();
    let replies = sender.ask_stream([4, 6, 8, 12].map(|number| (0, number)));
    let halves: Vec<_> = replies.map(|reply| reply.ok().map(|half| half.0)).collect().await;
    assert_eq!(halves, [Some(2), None, Some(4), Some(6)]);
    Ok(())
}
