//! Futures that are dropped or forgotten halfway, and whose buffers are then freed.
//!
//! `.ci/run` also runs these under Valgrind, which sees a stray access that changes no result.

use std::hint::black_box;
use std::mem::forget;

use futures::future::{LocalBoxFuture, maybe_done};
use futures::{FutureExt, poll};
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::data::{LONG, assert_same};
use crate::support::{expect_error, next_pe, with_and_without_rdma};

const SENT: u8 = 1;
/// What a buffer holds once it is no longer lent.
const POISON: u8 = 0xee;

type Call<'a> = LocalBoxFuture<'a, Result<()>>;

/// One way to give up on a future.
#[derive(Clone, Copy)]
struct Ending {
    polls: usize,
    forgets: bool,
}

fn endings() -> impl Iterator<Item = Ending> {
    (0..3).flat_map(|polls| [false, true].map(|forgets| Ending { polls, forgets }))
}

/// Polls `call` at most `polls` times, and lets the other PEs answer in between. Collective.
async fn advance(world: &World, call: &mut (impl Future + Unpin), polls: usize) -> Result<()> {
    for _ in 0..polls {
        world.barrier().await?;
        let _ = poll!(&mut *call);
    }
    Ok(())
}

impl Ending {
    /// Collective.
    async fn befall(self, world: &World, call: Call<'_>) -> Result<()> {
        let mut call = Box::pin(maybe_done(call));
        advance(world, &mut call, self.polls).await?;
        let outcome = call.as_mut().take_output();
        if self.forgets {
            forget(call);
        }
        outcome.unwrap_or(Ok(()))
    }
}

/// Frees `buffer`, and returns another that is likely to take its place.
fn recycle(mut buffer: Vec<u8>) -> Vec<u8> {
    buffer.fill(POISON);
    let len = black_box(buffer).len();
    black_box(vec![POISON; len])
}

#[track_caller]
fn assert_all(bytes: &[u8], expected: u8) {
    assert_same(bytes, &vec![expected; bytes.len()]);
}

with_and_without_rdma!(pes = 2, a_put_never_reads_its_freed_buffer);
async fn a_put_never_reads_its_freed_buffer(world: World) -> Result<()> {
    for ending in endings() {
        for len in [8, 2 * LONG] {
            let region = SharedMemoryRegion::<u8>::new(&world, len).await?;
            let data = vec![SENT; len];
            ending.befall(&world, region.put(next_pe(&world), 0, &data).boxed_local()).await?;
            let _successor = recycle(data);
            world.quiesce().await?;
            assert!(!region.read_local(..)?.contains(&POISON));

            world.barrier().await?;
            region.put(next_pe(&world), 0, vec![SENT + 1; len]).await?;
            world.barrier().await?;
            assert_all(&region.read_local(..)?, SENT + 1);
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_get_never_writes_its_freed_buffer);
async fn a_get_never_writes_its_freed_buffer(world: World) -> Result<()> {
    for len in [8, 2 * LONG] {
        let region = SharedMemoryRegion::from_input(&world, vec![SENT; len]).await?;
        for ending in endings() {
            let mut out = vec![0; len];
            let get = region.get_into(next_pe(&world), 0, &mut out);
            ending.befall(&world, get.boxed_local()).await?;
            let successor = recycle(out);
            assert_all(&region.get(next_pe(&world), ..).await?, SENT);
            world.quiesce().await?;
            assert_all(&successor, POISON);
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, an_access_never_reaches_the_successor_of_a_freed_region);
async fn an_access_never_reaches_the_successor_of_a_freed_region(world: World) -> Result<()> {
    const LEN: usize = 4096;
    let (pe, data) = (next_pe(&world), vec![u64::MAX; LEN]);
    let source = SharedMemoryRegion::from_input(&world, &data).await?;
    for ending in endings() {
        for access in 0..4 {
            let region = SharedMemoryRegion::<u64>::new(&world, LEN).await?;
            let call = match access {
                0 => region.put(pe, 0, &data).boxed_local(),
                1 => region.store(pe, 0, 1).boxed_local(),
                2 => region.get(pe, ..).map(|items| items.map(drop)).boxed_local(),
                _ => source.get_into(pe, 0, &region).boxed_local(),
            };
            ending.befall(&world, call).await?;
            drop(region);
            let successor = SharedMemoryRegion::<u64>::new(&world, LEN).await?;
            world.quiesce().await?;
            assert_same(&successor.read_local(..)?, &[0; LEN]);
        }
    }
    Ok(())
}

type Collective = for<'a> fn(&'a Team, &'a [u8], &'a mut [u8]) -> Call<'a>;

/// Each leaves `SENT` throughout `output`, if both buffers start with that.
const COLLECTIVES: [Collective; 5] = [
    |team, _, output| team.all_reduce(output, op::Max).boxed_local(),
    |team, _, output| team.broadcast(0, output).boxed_local(),
    |team, input, output| team.all_to_all(input, output).boxed_local(),
    |team, input, output| team.all_gather(&input[..input.len() / 2], output).boxed_local(),
    |team, input, _| {
        let check = |region: SharedMemoryRegion<u8>| region.read_local(..);
        let made = SharedMemoryRegion::from_input(team, input);
        made.map(move |region| region.and_then(check).map(|items| assert_all(&items, SENT)))
            .boxed_local()
    },
];

with_and_without_rdma!(pes = 2, a_collective_never_uses_its_freed_buffers);
async fn a_collective_never_uses_its_freed_buffers(world: World) -> Result<()> {
    const LEN: usize = LONG / 4;
    const LATER_POLLS: usize = 4;
    for (collective, quitter) in COLLECTIVES.into_iter().flat_map(|call| [(call, 0), (call, 1)]) {
        for ending in endings() {
            let team = world.split(0, 0).await?;
            let (input, mut output) = (vec![SENT; LEN], vec![SENT; LEN]);
            let call = collective(&team, &input, &mut output);
            if world.my_pe() == quitter {
                ending.befall(&world, call).await?;
                let successors = [input, output].map(recycle);
                advance(&world, &mut std::future::pending::<()>(), LATER_POLLS).await?;
                world.quiesce().await?;
                for successor in &successors {
                    assert_all(successor, POISON);
                }
                continue;
            }
            let mut call = Box::pin(maybe_done(call));
            advance(&world, &mut call, ending.polls + LATER_POLLS).await?;
            // Only a call that was forgotten may leave this one waiting.
            if !ending.forgets {
                call.as_mut().await;
            }
            world.quiesce().await?;
            let outcome = call.as_mut().take_output();
            drop(call);
            match outcome {
                Some(Ok(())) => assert_all(&output, SENT),
                Some(failed) => drop(expect_error(failed, ErrorKind::Mismatch, "dropped")),
                None => {}
            }
        }
    }
    Ok(())
}
