//! Messages and barriers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lamellar::Result;
use lamellar::prelude::*;

use crate::sample::time;

#[am]
struct Increment(u64);

impl ActiveMessage for Increment {
    type Output = u64;

    async fn exec(self, _: &AmContext) -> u64 {
        self.0 + 1
    }
}

/// The sum of what has arrived.
static RECEIVED: AtomicU64 = AtomicU64::new(0);

#[am]
struct Add(u64);

impl ActiveMessage for Add {
    type Output = ();

    async fn exec(self, _: &AmContext) {
        RECEIVED.fetch_add(self.0, Relaxed);
    }
}

fn others(world: &World) -> impl Iterator<Item = usize> + Clone + use<> {
    let me = world.my_pe();
    (0..world.num_pes()).filter(move |&pe| pe != me)
}

/// Millions a second in the whole job, if each PE sends every other `count` in `seconds`.
fn rate(world: &World, count: u64, seconds: f64) -> f64 {
    (world.num_pes() * (world.num_pes() - 1)) as f64 * count as f64 / seconds / 1e6
}

pub async fn round_trip(world: &World) -> Result<f64> {
    let timing = time(world, async |n| {
        if world.my_pe() == 0 {
            for i in 0..n {
                assert_eq!(world.spawn(1, Increment(i)).await?, i + 1);
            }
        }
        Ok(())
    });
    Ok(timing.await?.seconds * 1e6)
}

pub async fn send_rate(world: &World) -> Result<f64> {
    const WINDOW: u64 = 64;
    let timing = time(world, async |n| {
        for _ in 0..n {
            for pe in others(world) {
                for value in 0..WINDOW {
                    world.send(pe, Add(value)).await?;
                }
            }
        }
        world.quiesce().await
    });
    let timing = timing.await?;
    let windows = timing.iterations * others(world).count() as u64;
    assert_eq!(RECEIVED.load(Relaxed), windows * (0..WINDOW).sum::<u64>());
    Ok(rate(world, WINDOW, timing.seconds))
}

pub async fn spawn_rate(world: &World) -> Result<f64> {
    const IN_FLIGHT: u64 = 1024;
    let mut replies = Vec::new();
    let timing = time(world, async |n| {
        for _ in 0..n {
            for pe in others(world) {
                replies.extend((0..IN_FLIGHT).map(|value| world.spawn(pe, Increment(value))));
                for (expected, reply) in (1..).zip(replies.drain(..)) {
                    assert_eq!(reply.await?, expected);
                }
            }
        }
        Ok(())
    });
    Ok(rate(world, IN_FLIGHT, timing.await?.seconds))
}

pub async fn bandwidth(world: &World) -> Result<f64> {
    const BYTES: usize = 1 << 20;
    let block: Vec<u64> = (0..).take(BYTES / size_of::<u64>()).collect();
    let timing = time(world, async |n| {
        if world.my_pe() == 0 {
            for _ in 0..n {
                let block = block.clone();
                let check = remote!(|_, block: Vec<u64>| {
                    assert!((0..block.len()).step_by(509).all(|i| block[i] == i as u64));
                    RECEIVED.fetch_add(size_of_val(&*block) as u64, Relaxed);
                });
                world.send(1, check).await?;
            }
        }
        world.quiesce().await
    });
    let timing = timing.await?;
    assert!(world.my_pe() != 1 || RECEIVED.load(Relaxed) == timing.iterations * BYTES as u64);
    Ok(BYTES as f64 / timing.seconds / 1e9)
}

pub async fn slice_bandwidth(world: &World) -> Result<f64> {
    const BYTES: usize = 1 << 20;
    let mut block = vec![u8::from(world.my_pe() == 0); BYTES];
    let timing = time(world, async |n| {
        for _ in 0..n {
            match world.my_pe() {
                0 => world.send_slice(1, 0, &block).await?,
                _ => _ = world.receive_slice(0, 0, &mut block).await?,
            }
        }
        Ok(())
    });
    let seconds = timing.await?.seconds;
    assert!(block.iter().all(|&byte| byte == 1));
    Ok(BYTES as f64 / seconds / 1e9)
}
