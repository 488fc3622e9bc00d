//! Replies.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt};
use lamellar::Result;
use lamellar::prelude::*;

use super::{Log, from, with_and_without_routing};
use crate::support::{next_pe, previous_pe};

async fn replies_come_in_request_order(world: World) -> Result<()> {
    let group = Log::<u32>::group(&world, 3).await?;
    let (mut sender, actors) = (group.sender(), group.num_actors());
    let questions = |count| (0..count).map(move |n: u32| ((n as usize).pow(2) / 7 % actors, n));
    for count in [0, 1, 63, 64, 65, 40_000] {
        assert!(sender.ask_all(questions(count)).await?.into_iter().eq(0..count));
    }
    assert_eq!(sender.ask(actors - 1, 9).await?, 9);
    Ok(())
}
with_and_without_routing!(pes = [1, 5], replies_come_in_request_order);

async fn questions_and_updates_share_one_order(world: World) -> Result<()> {
    let group = Log::<u32>::group(&world, 1).await?;
    let (mut sender, target) = (group.sender(), previous_pe(&world));
    for n in (0..300).step_by(3) {
        sender.send_all([(target, n), (target, n + 1)]).await?;
        assert_eq!(sender.ask(target, n + 2).await?, n + 2);
    }
    let log = group.end_epoch(Log::take).await?.remove(0);
    assert!(from(&log, next_pe(&world)).into_iter().eq(0..300));
    Ok(())
}
with_and_without_routing!(pes = [4], questions_and_updates_share_one_order);

/// Answers with so many bytes.
struct Source;

impl Actor for Source {
    type Message = usize;
    type Reply = Vec<u8>;

    fn handle(&mut self, len: usize, _: &mut ActorContext<'_, Self>) -> Vec<u8> {
        vec![len as u8; len]
    }
}

#[lamellar::test(pes = [2])]
async fn a_stream_asks_only_so_far_ahead(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Source).await?;
    let mut sender = group.sender();
    for (len, taken, most_ahead) in [(1, 100_000, 40_000), (100_000, 300, 100)] {
        let asked = AtomicUsize::new(0);
        let endless = std::iter::repeat_with(|| (asked.fetch_add(1, Relaxed) % 2, len));
        let mut replies = sender.ask_stream(endless).take(taken).enumerate();
        while let Some((index, reply)) = replies.next().await {
            assert!(reply? == vec![len as u8; len]);
            assert!(asked.load(Relaxed) <= index + most_ahead);
        }
    }
    // The answers to a stream that was dropped reach no later call.
    let later: Vec<_> = sender.ask_stream([(0, 3), (1, 0)]).try_collect().await?;
    assert_eq!(later, [vec![3; 3], vec![]]);
    Ok(())
}
