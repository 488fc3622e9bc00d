//! Random workloads, compared with the same work done serially.

use fastrand::Rng;
use lamellar::Result;
use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

use super::with_and_without_routing;
use crate::support::scaled;

/// A number that sets off more, to a depth.
#[derive(Clone, Serialize, Deserialize)]
struct Seed {
    value: u64,
    depth: u8,
    padding: Vec<u8>,
}

fn seeds(
    value: u64,
    depth: u8,
    count: usize,
    actors: usize,
) -> impl Iterator<Item = (usize, Seed)> {
    let mut rng = Rng::with_seed(value);
    (0..count).map(move |_| {
        let padding = vec![7; if rng.u8(..) == 0 { rng.usize(..3000) } else { rng.usize(..4) }];
        (rng.usize(..actors), Seed { value: rng.u64(..), depth, padding })
    })
}

impl Seed {
    fn children(&self, actors: usize) -> impl Iterator<Item = (usize, Self)> + use<> {
        let count = if self.depth == 0 { 0 } else { self.value as usize % 4 };
        seeds(self.value, self.depth.saturating_sub(1), count, actors)
    }

    /// Depends on everything that must arrive intact.
    fn mark(&self, actor: usize, source: usize) -> u64 {
        let mixed = [actor, source, self.padding.len()].map(|part| part as u64);
        mixed.into_iter().fold(self.value, |mark, part| Rng::with_seed(mark ^ part).u64(..))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Digest {
    handled: usize,
    marks: u64,
}

impl Digest {
    fn add(&mut self, mark: u64) {
        *self = Self { handled: self.handled + 1, marks: self.marks.wrapping_add(mark) };
    }
}

impl Actor for Digest {
    type Message = Seed;
    type Reply = u64;

    fn handle(&mut self, seed: Seed, cx: &mut ActorContext<'_, Self>) -> u64 {
        for (to, child) in seed.children(cx.num_actors()) {
            cx.send(to, child);
        }
        let mark = seed.mark(cx.index(), cx.source());
        self.add(mark);
        mark
    }
}

async fn a_random_workload_equals_its_serial_result(world: World) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    for shards in 1..=4 {
        let actors = pes * shards;
        let work_of = |pe: usize, part: usize| {
            seeds((100 * pe + 10 * shards + part) as u64, 3, scaled(200, 600) / pes, actors)
        };
        let mut expected = vec![Digest::default(); actors];
        let mut pending: Vec<_> = (0..pes)
            .flat_map(|pe| {
                work_of(pe, 0).chain(work_of(pe, 1)).map(move |(to, seed)| (pe, to, seed))
            })
            .collect();
        while let Some((source, to, seed)) = pending.pop() {
            expected[to].add(seed.mark(to, source));
            pending.extend(seed.children(actors).map(|(next, child)| (to / shards, next, child)));
        }

        let group = ActorGroup::with_shards(&world, vec![Digest::default(); shards]).await?;
        let mut sender = group.sender();
        sender.send_all(work_of(me, 0)).await?;
        let marks: Vec<_> = work_of(me, 1).map(|(to, seed)| seed.mark(to, me)).collect();
        assert_eq!(sender.ask_all(work_of(me, 1)).await?, marks);
        assert_eq!(group.end_epoch(|digest| *digest).await?, expected[me * shards..][..shards]);
    }
    Ok(())
}
with_and_without_routing!(
    pes = [1, 2, 3, 5, 7, crate::support::scaled(9, 16)],
    a_random_workload_equals_its_serial_result
);

#[lamellar::test(pes = [4, 6, 8, 9, 10, 11, 12, 13, 14, 15], builder = World::builder().routing(lamellar::Routing::TwoHop))]
#[ignore = "slow"]
async fn two_hops_serve_every_other_size(world: World) -> Result<()> {
    a_random_workload_equals_its_serial_result(world).await
}

#[lamellar::test(pes = [4, 6, 8, 9, 10, 11, 12, 13, 14, 15], builder = World::builder().routing(lamellar::Routing::Direct))]
#[ignore = "slow"]
async fn one_hop_serves_every_other_size(world: World) -> Result<()> {
    a_random_workload_equals_its_serial_result(world).await
}

#[lamellar::test(pes = [8], builder = World::builder().routing(lamellar::Routing::TwoHop).pes_per_host(3).backend(lamellar::Backend::Local))]
async fn two_hops_serve_unequal_hosts(world: World) -> Result<()> {
    a_random_workload_equals_its_serial_result(world).await
}

/// Passes a countdown to the next actor.
struct Countdown(usize);

impl Actor for Countdown {
    type Message = u32;
    type Reply = ();

    fn handle(&mut self, left: u32, cx: &mut ActorContext<'_, Self>) {
        self.0 += 1;
        if left > 1 {
            cx.send((cx.index() + 1) % cx.num_actors(), left - 1);
        }
    }
}

#[lamellar::test(pes = [1])]
async fn deep_recursion_takes_no_stack(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Countdown(0)).await?;
    let depth = scaled(20_000, 200_000);
    group.sender().send(0, depth as u32).await?;
    assert_eq!(group.end_epoch(|countdown| countdown.0).await?, [depth]);
    Ok(())
}

/// Turns each update back into a message, which sleeps now and then.
struct Hopper(usize);

#[am]
struct Token {
    hoppers: ActorGroup<Hopper>,
    hops_left: usize,
}

impl ActiveMessage for Token {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        if self.hops_left.is_multiple_of(100) {
            lamellar::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        self.hoppers.sender().send((cx.my_pe() + 2) % cx.num_pes(), self).await.unwrap();
    }
}

impl Actor for Hopper {
    type Message = Token;
    type Reply = ();

    fn handle(&mut self, token: Token, cx: &mut ActorContext<'_, Self>) {
        self.0 += 2;
        if token.hops_left > 2 {
            let next = (cx.index() + 1) % cx.num_actors();
            drop(cx.team().spawn(next, Token { hops_left: token.hops_left - 2, ..token }));
        }
    }
}

async fn quiesce_follows_a_token_through_messages_updates_and_sleeps(world: World) -> Result<()> {
    let hoppers = ActorGroup::new(&world, Hopper(0)).await?;
    if world.my_pe() == 0 {
        world.send(0, Token { hoppers: hoppers.clone(), hops_left: 1000 }).await?;
    }
    world.quiesce().await?;
    let hops = hoppers.with_local(0, |hopper| hopper.0).await?;
    assert_eq!(world.all_reduce_value(hops, op::Sum).await?, 1000);
    Ok(())
}
with_and_without_routing!(
    pes = [1, 5],
    quiesce_follows_a_token_through_messages_updates_and_sleeps
);
