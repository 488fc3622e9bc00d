//! A tour of memory regions. Each PE writes to the next one in a ring, and checks what it was sent.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --example rdma
//! ```

use std::sync::Arc;

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::{MemoryRegion, RdmaInput, Result, Signal};

/// This PE's rank and its neighbours'. With one PE, all three are 0.
#[derive(Clone, Copy)]
struct Ring {
    previous: usize,
    me: usize,
    next: usize,
}

#[lamellar::main]
async fn main(world: World) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let ring = Ring { previous: (me + pes - 1) % pes, me, next: (me + 1) % pes };

    put_and_get(&world, ring).await?;
    sub_regions(&world, ring).await?;
    inputs(&world, ring).await?;
    one_sided(&world, ring).await?;
    signal(&world, ring).await?;
    let tickets = atomics(&world).await?;

    world.barrier().await?;
    if me == 0 {
        println!("every check passed; tickets drawn: {tickets}");
    }
    Ok(())
}

async fn put_and_get(team: &Team, Ring { previous, me, next }: Ring) -> Result<()> {
    let region = SharedMemoryRegion::<usize>::new(team, 4).await?;
    region.put(next, 1, [me, 42]).await?;
    // The put is in the next PE's memory by now, so this PE can read it back.
    assert_eq!(region.get(next, ..).await?, [0, me, 42, 0]);

    // Its owner cannot know that until the two synchronise.
    team.barrier().await?;
    assert_eq!(region.read_local(..)?, [0, previous, 42, 0]);

    let mut pair = [0; 2];
    region.get_into(next, 1, &mut pair).await?;
    assert_eq!(pair, [me, 42]);
    Ok(())
}

async fn sub_regions(team: &Team, Ring { previous, me, next }: Ring) -> Result<()> {
    let region = SharedMemoryRegion::<usize>::new(team, 6).await?;
    let middle = region.sub_region(2..)?.sub_region(1..3)?;
    middle.put(next, 0, [me, 42]).await?;
    // The whole region has room for a third item, but the sub-region has not.
    let refusal = middle.put(next, 0, [1, 2, 3]).await.expect_err("it is out of bounds");
    assert_eq!(refusal.kind(), lamellar::ErrorKind::OutOfBounds);

    team.barrier().await?;
    assert_eq!(region.read_local(..)?, [0, 0, 0, previous, 42, 0]);
    Ok(())
}

async fn inputs(team: &Team, Ring { previous, me, next }: Ring) -> Result<()> {
    const LEN: usize = 22;
    let items_of = |pe: usize| Vec::from_iter(pe * LEN..(pe + 1) * LEN);
    let items = items_of(me);
    let shared = SharedMemoryRegion::<usize>::from_input(team, &items).await?;
    let own = OneSidedMemoryRegion::<usize>::from_input(team, &items[16..18]).await?;
    let target = SharedMemoryRegion::<usize>::new(team, LEN).await?;

    // Borrowed items are read where they lie, and owned ones are moved.
    target.put(next, 0, items[0]).await?;
    let borrowed: &usize = &items[1];
    target.put(next, 1, borrowed).await?;
    target.put(next, 2, &items[2..4]).await?;
    target.put(next, 4, [items[4], items[5]]).await?;
    target.put(next, 6, Vec::from(&items[6..8])).await?;
    target.put(next, 8, Box::<[usize]>::from(&items[8..10])).await?;
    target.put(next, 10, Arc::<[usize]>::from(&items[10..12])).await?;
    target.put(next, 12, Arc::new(Vec::from(&items[12..14]))).await?;
    // A shared region stands for this PE's part of it.
    target.put(next, 14, shared.sub_region(14..16)?).await?;
    target.put(next, 16, &own).await?;
    // `MemoryRegion` holds either kind of region, and `RdmaInput` any of the above.
    target.put(next, 18, MemoryRegion::from(shared.sub_region(18..20)?)).await?;
    target.put(next, 20, RdmaInput::<usize>::from(items).sub_region(20..)?).await?;

    team.barrier().await?;
    assert_eq!(target.read_local(..)?, items_of(previous));
    Ok(())
}

/// Asks a PE to double the items of a region that lives elsewhere.
#[am]
struct Double {
    region: OneSidedMemoryRegion<usize>,
}

impl ActiveMessage for Double {
    type Output = Result<()>;

    async fn exec(self, _: &AmContext) -> Result<()> {
        let items = self.region.get(..).await?;
        self.region.put(0, Vec::from_iter(items.iter().map(|item| 2 * item))).await
    }
}

async fn one_sided(team: &Team, Ring { me, next, .. }: Ring) -> Result<()> {
    // No other PE takes part in making it. Only the handle travels.
    let region = OneSidedMemoryRegion::<usize>::from_input(team, [1, me, 21]).await?;
    team.spawn(next, Double { region: region.sub_region(1..)? }).await??;
    assert_eq!(region.read_local(..)?, [1, 2 * me, 42]);
    Ok(())
}

async fn signal(team: &Team, Ring { previous, me, next }: Ring) -> Result<()> {
    let inbox = SharedMemoryRegion::<usize>::new(team, 1000).await?;
    let arrived = SharedMemoryRegion::<u64>::new(team, 1).await?;
    inbox.put_with_signal(next, 0, vec![me + 1; 1000], Signal::set(&arrived, 0, 1)).await?;

    // No barrier: whoever sees the signal sees the data.
    arrived.wait_until(0, |word| word == 1).await?;
    assert_eq!(inbox.read_local(..)?, [previous + 1; 1000]);
    Ok(())
}

/// Every PE draws tickets from a counter on PE 0. Returns how many were drawn in all.
async fn atomics(team: &Team) -> Result<u64> {
    const EACH: usize = 10;
    let counter = SharedMemoryRegion::<u64>::new(team, 1).await?;
    let mine = try_join_all((0..EACH).map(|_| counter.fetch_add(0, 0, 1))).await?;

    let mut all = vec![0; EACH * team.num_pes()];
    team.all_gather(&mine, &mut all).await?;
    all.sort_unstable();
    let drawn = counter.load(0, 0).await?;
    assert_eq!(all, Vec::from_iter(0..drawn), "each ticket is drawn once");
    Ok(drawn)
}
