//! Long vectors in messages and replies, which travel beside their records.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

use crate::support::data::{LONG, assert_same, noise};
use crate::support::{expect_error, next_pe};

// The runtime's threshold in bytes, as `docs/values.md` gives it.
const ATTACHED: usize = 32 << 10;

/// Vectors of three types, among fields that need handles and the described format.
#[am]
struct Mixed {
    first: Vec<u8>,
    team: Team,
    second: Vec<u128>,
    json: serde_json::Value,
    third: Vec<u16>,
    lengths: [usize; 3],
}

impl Mixed {
    fn new(team: &Team, bytes: [usize; 3]) -> Self {
        let lengths = [bytes[0], bytes[1] / 16, bytes[2] / 2];
        let (first, second, third) =
            (noise(0, lengths[0]), noise(1, lengths[1]), noise(2, lengths[2]));
        Self {
            first,
            team: team.clone(),
            second,
            json: serde_json::json!({ "a": [1] }),
            third,
            lengths,
        }
    }
}

impl ActiveMessage for Mixed {
    type Output = Vec<u128>;

    async fn exec(self, cx: &AmContext) -> Vec<u128> {
        assert_same(&self.first, &noise(0, self.lengths[0]));
        assert_same(&self.third, &noise(2, self.lengths[2]));
        assert_eq!((self.team.num_pes(), &self.json["a"][0]), (cx.num_pes(), &1.into()));
        self.second
    }
}

#[lamellar::test(pes = [1, 2, 3])]
async fn each_vector_returns_to_its_own_field(world: World) -> Result<()> {
    let sizes = [0, ATTACHED - 16, ATTACHED, ATTACHED + 16, LONG + 48, 3 * LONG];
    // All are in flight at once, in both directions.
    let calls = (0..sizes.len()).map(|turn| {
        let bytes = [0, 1, 4].map(|ahead| sizes[(turn + ahead) % sizes.len()]);
        world.spawn(next_pe(&world), Mixed::new(&world, bytes))
    });
    for (turn, second) in try_join_all(calls).await?.iter().enumerate() {
        assert_same(second, &noise(1, sizes[(turn + 1) % sizes.len()] / 16));
    }
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn every_pe_gets_the_vectors_of_a_spawn_all(world: World) -> Result<()> {
    for second in world.spawn_all(Mixed::new(&world, [ATTACHED; 3])).await? {
        assert_same(&second, &noise(1, ATTACHED / 16));
    }
    Ok(())
}

#[lamellar::test(pes = [1, 2], builder = World::builder().max_message(100_000))]
async fn vectors_count_toward_the_limit_together(world: World) -> Result<()> {
    let spawn = |bytes| world.spawn(next_pe(&world), Mixed::new(&world, bytes));
    expect_error(spawn([60_000, 0, 60_000]).await, ErrorKind::TooLarge, "LAMELLAR_MAX_MESSAGE");
    let long_reply = world.spawn(next_pe(&world), remote!(|_| -> Vec<u8> { vec![0; LONG] }));
    expect_error(long_reply.await, ErrorKind::TooLarge, "LAMELLAR_MAX_MESSAGE");
    assert_same(&spawn([40_000, 40_000, 0]).await?, &noise(1, 2500));
    Ok(())
}

/// Each message takes more than the window, so any credit that did not come back would stop the rest.
#[lamellar::test(pes = [1, 2], builder = World::builder().buffer_bytes(64 << 10))]
async fn the_credit_for_vectors_comes_back(world: World) -> Result<()> {
    let handled = Darc::new(&world, AtomicUsize::new(0)).await?;
    for turn in 0..24_usize {
        let (data, handled) = (noise::<u8>(turn, ATTACHED << (turn % 5)), handled.clone());
        let message =
            remote!(|_, turn: usize, data: Vec<u8>, handled: Darc<AtomicUsize>| -> Vec<u8> {
                if turn.is_multiple_of(2) {
                    sleep(Duration::from_millis(1)).await;
                }
                assert_same(&data, &noise(turn, ATTACHED << (turn % 5)));
                handled.fetch_add(1, Relaxed);
                data
            });
        match turn % 3 {
            0 => drop(world.spawn(next_pe(&world), message)),
            _ => world.send(next_pe(&world), message).await?,
        }
    }
    world.quiesce().await?;
    assert_eq!(handled.load(Relaxed), 24);
    Ok(())
}

/// On one host, most of these vectors are pulled, and those of the trials come in chunks.
#[lamellar::test(pes = [2, 3])]
async fn streamed_vectors_arrive_whole(world: World) -> Result<()> {
    let handled = Darc::new(&world, AtomicUsize::new(0)).await?;
    for turn in 0..40_usize {
        let len = (128 << 10) + turn % 3 * 70_001;
        let (data, handled) = (noise::<u8>(turn, len), handled.clone());
        let check =
            remote!(|_, turn: usize, len: usize, data: Vec<u8>, handled: Darc<AtomicUsize>| {
                assert_same(&data, &noise(turn, len));
                handled.fetch_add(1, Relaxed);
            });
        world.send(next_pe(&world), check).await?;
    }
    world.quiesce().await?;
    assert_eq!(handled.load(Relaxed), 40);
    Ok(())
}

#[test]
#[cfg(target_env = "gnu")]
fn a_stream_of_vectors_reuses_its_pages() {
    crate::support::Job::scenario("streamed-vectors", 2).run().expect_success();
}
