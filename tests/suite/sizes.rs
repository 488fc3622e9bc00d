//! Messages from empty to too large.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{Counter, expect_error, next_pe};

const MIB: usize = 1 << 20;

/// Bytes with a prime period, so that a misplaced piece shows.
fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(length.div_ceil(251));
    bytes.truncate(length);
    bytes
}

/// Every length near a power of two: whatever the headers take, one fills a buffer exactly.
fn lengths_around_buffer_sizes() -> impl Iterator<Item = usize> {
    (0..=2).chain((9..=16).flat_map(|power| (1 << power) - 96..=(1 << power) + 8))
}

#[am]
struct Check(Vec<u8>);

impl ActiveMessage for Check {
    type Output = usize;

    async fn exec(self, _: &AmContext) -> usize {
        assert!(self.0 == pattern(self.0.len()), "{} bytes were garbled", self.0.len());
        self.0.len()
    }
}

async fn check_both_ways(world: &World, length: usize) -> Result<()> {
    assert_eq!(world.spawn(next_pe(world), Check(pattern(length))).await?, length);
    let fetch = remote!(|_, length: usize| -> Vec<u8> { pattern(length) });
    let fetched = world.spawn(next_pe(world), fetch).await?;
    assert!(fetched == pattern(length), "a reply of {length} bytes was garbled");
    Ok(())
}

#[lamellar::test(pes = [1, 2])]
async fn messages_of_no_bytes_are_counted(world: World) -> Result<()> {
    static ARRIVED: Counter = Counter::new();
    // More than a 16-bit count holds, in no space at all.
    for _ in 0..70_000 {
        world.send(next_pe(&world), remote!(|cx| _ = ARRIVED.add(cx.team(), 1))).await?;
    }
    world.quiesce().await?;
    assert_eq!(ARRIVED.take(&world), 70_000);
    Ok(())
}

#[lamellar::test]
async fn requests_and_replies_around_a_full_buffer(world: World) -> Result<()> {
    for length in lengths_around_buffer_sizes() {
        check_both_ways(&world, length).await?;
    }
    Ok(())
}

#[lamellar::test(pes = [1, 2], builder = World::builder().buffer_bytes(64 << 10))]
async fn sends_around_a_full_buffer_on_the_least_budget(world: World) -> Result<()> {
    static BYTES: Counter = Counter::new();
    for length in lengths_around_buffer_sizes().chain([3 * MIB]) {
        let check = Check(pattern(length));
        let count = remote!(|cx, check: Check| _ = BYTES.add(cx.team(), check.exec(cx).await));
        world.send(next_pe(&world), count).await?;
    }
    world.quiesce().await?;
    assert_eq!(BYTES.take(&world), lengths_around_buffer_sizes().sum::<usize>() + 3 * MIB);
    Ok(())
}

#[lamellar::test]
async fn a_request_of_100_mib(world: World) -> Result<()> {
    if world.my_pe() == 0 {
        assert_eq!(world.spawn(1, Check(pattern(100 * MIB))).await?, 100 * MIB);
    }
    Ok(())
}

#[lamellar::test]
#[ignore = "slow"]
async fn requests_and_replies_of_100_mib_cross(world: World) -> Result<()> {
    check_both_ways(&world, 100 * MIB).await
}

#[lamellar::test(pes = [1, 2], builder = World::builder().max_message(MIB))]
async fn a_message_past_the_limit_fails_alone(world: World) -> Result<()> {
    const SETTING: &str = "LAMELLAR_MAX_MESSAGE";
    let (pe, too_large) = (next_pe(&world), || Check(pattern(MIB + 1)));
    let earlier = world.spawn(pe, Check(pattern(10)));

    expect_error(world.spawn(pe, too_large()).await, ErrorKind::TooLarge, SETTING);
    expect_error(world.spawn_all(too_large()).await, ErrorKind::TooLarge, SETTING);
    expect_error(world.send(pe, too_large()).await, ErrorKind::TooLarge, SETTING);
    let reply = world.spawn(pe, remote!(|_| -> Vec<u8> { pattern(MIB + 1) })).await;
    expect_error(reply.map(|bytes| bytes.len()), ErrorKind::TooLarge, SETTING);

    assert_eq!(earlier.await?, 10);
    check_both_ways(&world, MIB - 100).await?;
    world.quiesce().await
}
