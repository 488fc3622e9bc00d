//! The heap that teams, collectives, tagged transfers and arrays take.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;

use crate::allocations::{LIVE_BYTES, PEAK_BYTES, growth};

const MIB: usize = 1 << 20;

/// Checks that the heap never rises by more than a few MiB during `work`.
async fn assert_frugal(world: &World, work: impl Future<Output = Result<()>>) -> Result<()> {
    assert_rise_under(world, 6 * MIB, work).await
}

async fn assert_rise_under(
    world: &World,
    limit: usize,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    // The PEs may share a heap, so none allocates or frees its slices in between.
    world.barrier().await?;
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    world.barrier().await?;
    work.await?;
    world.barrier().await?;
    let rise = PEAK_BYTES.load(Relaxed).saturating_sub(before);
    assert!(rise < limit, "the heap rose by {rise} bytes");
    world.barrier().await
}

pub async fn long_collectives(world: World) -> Result<()> {
    type Page = [u8; 4096];
    const BLOCK: usize = 12 * MIB / size_of::<Page>();
    let last = |_: Page, higher: Page| higher;
    let pages = |len| vec![[1; _]; len];
    let (mine, all) = (&mut pages(BLOCK), &mut pages(BLOCK * world.num_pes()));
    let incoming = &mut pages(all.len());
    let every_collective = async {
        world.broadcast(1, all).await?;
        world.gather(1, mine, all).await?;
        world.all_gather(mine, all).await?;
        world.scatter(1, all, mine).await?;
        world.all_to_all(all, incoming).await?;
        world.reduce(1, all, last).await?;
        world.all_reduce(all, last).await?;
        world.reduce_scatter(all, mine, last).await?;
        world.scan(all, last).await?;
        world.exclusive_scan(all, [0; _], last).await
    };
    match world.backend() {
        // The chunks that are asked for fit the rings' staging blocks, and take no heap.
        "local" => assert_rise_under(&world, 2 * MIB, every_collective).await,
        _ => assert_frugal(&world, every_collective).await,
    }
}

/// PE 1 sends 32 MiB, whole and then in short slices, to a PE 0 that is late for both.
pub async fn early_sends(world: World) -> Result<()> {
    let mut data = vec![world.my_pe() as u8; 32 * MIB];
    for len in [data.len(), 4096] {
        let transfers = async {
            if world.my_pe() == 0 {
                sleep(Duration::from_millis(300)).await;
            }
            for slice in data.chunks_mut(len) {
                match world.my_pe() {
                    0 => assert_eq!(world.receive_slice(1, 0, slice).await?.len, len),
                    _ => world.send_slice(0, 0, slice).await?,
                }
            }
            Ok(())
        };
        assert_frugal(&world, transfers).await?;
    }
    Ok(())
}

/// The minor page faults of this process.
fn page_faults() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/stat")?;
    let after_name = status.rsplit(") ").next().unwrap();
    Ok(after_name.split(' ').nth(7).unwrap().parse()?)
}

/// PE 0 sends PE 1 many long vectors, most of which must take memory that earlier ones have left.
pub async fn streamed_vectors(world: World) -> Result<()> {
    const VECTORS: usize = 500;
    let before = page_faults()?;
    for _ in 0..if world.my_pe() == 0 { VECTORS } else { 0 } {
        let data = vec![1_u8; MIB];
        world.send(1, remote!(|_, data: Vec<u8>| assert_eq!(data.len(), MIB))).await?;
    }
    world.quiesce().await?;
    let faults = page_faults()? - before;
    assert!(faults < VECTORS * MIB / 4096 / 4, "{faults} page faults");
    Ok(())
}

/// Makes teams whose last handles go in every way that one can.
pub async fn passing_teams(world: World) -> Result<()> {
    const ROUNDS: usize = 2000;
    let next = (world.my_pe() + 1) % world.num_pes();
    let leaked = growth(&LIVE_BYTES, async || {
        for round in 0..ROUNDS {
            let team = world.split(0, (world.my_pe() + round) % world.num_pes()).await?;
            let echo = remote!(|_, team: &Team| -> Team { team.clone() });
            match round % 6 {
                0 => drop(world.spawn(next, echo).await?),
                1 => drop(world.spawn_all(echo)),
                2 => team.send(next, echo).await?,
                3 => drop(team.spawn(next, echo)),
                4 => drop(world.all_gather_value(team).await?),
                _ => team.send_slice(next, 0, &[0_u8; 1024]).await?,
            }
        }
        let unreceived = world.quiesce().await.unwrap_err();
        assert!(unreceived.to_string().contains("never received"), "{unreceived}");
        Ok::<(), lamellar::Error>(())
    });
    // One team in six, leaked, would be more than this.
    let leaked = leaked.await?;
    assert!(leaked < 64 * ROUNDS, "{leaked} bytes for {ROUNDS} teams");
    Ok(())
}

pub async fn long_batches(world: World) -> Result<()> {
    const LEN: usize = 1000;
    let array = DistArray::<u64>::new(&world, LEN, Distribution::Cyclic).await?;
    // The longer has 16 MiB each of indices, values and results.
    for count in [200_000, 2_000_000] {
        let indices = Vec::from_iter((0..count).map(|step| step * 7 % LEN));
        let mut values = vec![1; count];
        let both_ways = async {
            array.batch_add(&indices, &values).await?;
            array.batch_load_into(&indices, &mut values).await
        };
        assert_frugal(&world, both_ways).await?;
    }
    Ok(())
}
