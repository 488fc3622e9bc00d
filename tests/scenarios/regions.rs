//! What regions take from the process. Each PE says "passed" at the end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use lamellar::prelude::*;
use lamellar::{ErrorKind, MemoryRegion, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::allocations::{ALLOCATIONS, LIVE_BYTES, growth};
use crate::kernel_status;

const MIB: usize = 1 << 20;

fn next_pe(world: &World) -> usize {
    (world.my_pe() + 1) % world.num_pes()
}

fn pass() -> Result<()> {
    println!("passed");
    Ok(())
}

fn status_bytes(name: &str) -> usize {
    kernel_status(name).trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[derive(Debug)]
struct Usage {
    descriptors: usize,
    mappings: usize,
    heap: usize,
    /// Resident or in open files, which is where shared memory stays when it is unmapped. Code is
    /// left out, since how much of it a fault maps depends on the page cache.
    memory: usize,
}

impl Usage {
    async fn at_rest(world: &World) -> Result<Self> {
        world.quiesce().await?;
        let files = Vec::from_iter(fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap));
        let blocks = files.iter().filter_map(|file| Some(fs::metadata(file.path()).ok()?.blocks()));
        let usage = Self {
            descriptors: files.len(),
            heap: LIVE_BYTES.load(Relaxed),
            mappings: fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
            memory: status_bytes("RssAnon")
                + status_bytes("RssShmem")
                + 512 * blocks.sum::<u64>() as usize,
        };
        world.barrier().await.map(|()| usage)
    }

    /// The slack is for slabs, a new thread's stack, and another PE that is measuring too.
    #[track_caller]
    fn assert_no_more_handles_than(&self, before: &Self) {
        assert!(self.descriptors <= before.descriptors + 4, "{before:?} became {self:?}");
        assert!(self.mappings <= before.mappings + 32, "{before:?} became {self:?}");
    }
}

pub async fn single_puts(world: World) -> Result<()> {
    const PUTS: usize = 2000;
    let region = SharedMemoryRegion::<u64>::new(&world, PUTS).await?;
    for pe in [world.my_pe(), next_pe(&world)] {
        let allocations = growth(&ALLOCATIONS, async || {
            for at in 0..PUTS {
                region.put(pe, at, (at + pe) as u64).await?;
            }
            world.barrier().await
        });
        // The barrier may allocate.
        let allocations = allocations.await?;
        assert!(allocations < PUTS / 20, "{allocations} allocations for {PUTS} puts to PE {pe}");
        assert_eq!(region.load(pe, PUTS - 1).await?, (PUTS - 1 + pe) as u64);
    }
    pass()
}

async fn make_small_regions(world: &World, rounds: usize) -> Result<Vec<MemoryRegion<u64>>> {
    let mut regions = Vec::<MemoryRegion<u64>>::new();
    for index in 0..rounds {
        let len = 1 + index % 20;
        regions.push(SharedMemoryRegion::new(world, len).await?.into());
        let mine = OneSidedMemoryRegion::new(world, len)?;
        regions.extend(world.all_gather_value(mine).await?.into_iter().map(Into::into));
    }
    // Another PE's memory is mapped on first use.
    for region in &regions {
        region.put_all(0, 1).await?;
    }
    Ok(regions)
}

pub async fn small_regions(world: World) -> Result<()> {
    // Hardware pins each slab whole, and libfabric makes a pool of buffers for the first put.
    let _first_of_each_length = make_small_regions(&world, 20).await?;
    let before = Usage::at_rest(&world).await?;
    // Enough that a page for each would be far more than the transport's pool of frames.
    let regions = make_small_regions(&world, 1000).await?;
    let after = Usage::at_rest(&world).await?;
    after.assert_no_more_handles_than(&before);
    // Neighbouring mappings merge, so their number alone could hide a page for each region.
    assert!(after.memory < before.memory + 4096 * regions.len(), "{before:?} became {after:?}");
    pass()
}

/// Checks that the part of `region` on `pe` is zero, and leaves it otherwise.
async fn soil(region: &MemoryRegion<u8>, pe: usize) -> Result<()> {
    assert!(region.get(pe, ..).await? == vec![0; region.len()], "{region:?} is not zero");
    region.put(pe, 0, vec![0xff; region.len()]).await
}

async fn make_and_drop(world: &World, rounds: usize) -> Result<Usage> {
    for round in 0..rounds {
        let len = if round % 100 < 2 { MIB / 2 } else { [1, 100, 5000][round % 3] };
        if round % 2 == 0 {
            soil(&*SharedMemoryRegion::new(world, len).await?, next_pe(world)).await?;
            continue;
        }
        let region = OneSidedMemoryRegion::<u8>::new(world, len)?;
        let visit = remote!(|_, region: OneSidedMemoryRegion<u8>| {
            soil(&region, region.owner()).await.unwrap();
        });
        world.send(next_pe(world), visit).await?;
    }
    Usage::at_rest(world).await
}

pub async fn passing_regions(world: World) -> Result<()> {
    let before = make_and_drop(&world, 300).await?;
    let rounds = if cfg!(debug_assertions) { 3000 } else { 10_000 };
    let after = make_and_drop(&world, rounds).await?;
    after.assert_no_more_handles_than(&before);
    // Leaking the long regions alone would take 10 MiB a PE in every 1000 rounds.
    assert!(after.memory < before.memory + 16 * MIB, "{before:?} became {after:?}");
    assert!(after.heap < before.heap + MIB / 2, "{before:?} became {after:?}");
    pass()
}

/// Each region is likely to get the address of the last, which a provider may have cached.
pub async fn remade_regions(world: World) -> Result<()> {
    for round in 1..=5 {
        let region = SharedMemoryRegion::<u8>::new(&world, MIB).await?;
        let data = vec![round; MIB];
        region.put(next_pe(&world), 0, &data).await?;
        world.barrier().await?;
        assert!(region.read_local(..)? == data, "the put of round {round} is lost");
        assert!(region.get(next_pe(&world), ..).await? == data, "round {round} gets old data");
        drop(region);
        world.quiesce().await?;
    }
    pass()
}

/// Longer than a container's `/dev/shm`.
const LONG: usize = 80 * MIB;

pub async fn long_regions(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<u8>::new(&world, LONG).await?;
    let piece = vec![7; MIB];
    for at in (0..LONG).step_by(MIB) {
        region.write_local(at, &piece)?;
    }
    world.barrier().await?;
    assert!(region.get(next_pe(&world), LONG - MIB..).await? == piece);
    pass()
}

/// Takes two thirds of the free memory, which a provider pins. It is for a small guest.
pub async fn most_of_the_memory(world: World) -> Result<()> {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let free = memory.split_once("MemAvailable:").unwrap().1.split_whitespace().next().unwrap();
    if world.my_pe() == 0 {
        OneSidedMemoryRegion::<u8>::new(&world, (free.parse::<usize>().unwrap() << 10) / 3 * 2)?;
    }
    pass()
}

/// Needs a process for each PE.
pub async fn one_pe_is_short(world: World) -> Result<()> {
    let usual = getrlimit(Resource::As);
    world.quiesce().await?;
    if world.my_pe() == 1 {
        let current = Some((status_bytes("VmSize") + LONG / 2) as u64);
        setrlimit(Resource::As, Rlimit { current, ..usual }).unwrap();
    }
    let error = SharedMemoryRegion::<u8>::new(&world, LONG).await.unwrap_err();
    assert_eq!((error.kind(), error.pe()), (ErrorKind::OutOfMemory, Some(1)), "{error}");
    setrlimit(Resource::As, usual).unwrap();
    long_regions(world).await
}
