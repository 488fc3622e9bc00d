//! What setting up, a barrier and floods of updates cost each PE of a simulated job.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{Result, sim};

use crate::allocations::{LIVE_BYTES, PEAK_BYTES};

pub const BUDGET: usize = 4 << 20;

type Update = [u64; 32];

/// Half as much again as the budget.
const UPDATES: usize = BUDGET / size_of::<Update>() * 3 / 2;

struct Counter(usize);

impl Actor for Counter {
    type Message = Update;
    type Reply = ();

    fn handle(&mut self, _: Update, _: &mut ActorContext<'_, Self>) {
        self.0 += 1;
    }
}

/// The batches that each PE sends for `work`, on average. The pauses keep other traffic out.
async fn batches_for(world: &World, work: impl AsyncFnOnce() -> Result<()>) -> Result<f64> {
    let pause = || sleep(Duration::from_secs(1));
    pause().await;
    let before = sim::batches_sent();
    pause().await;
    work().await?;
    pause().await;
    let sent = sim::batches_sent() - before;
    pause().await;
    Ok(sent as f64 / world.num_pes() as f64)
}

pub async fn measure(world: World) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let counters = ActorGroup::new(&world, Counter(0)).await?;
    let barrier = batches_for(&world, async || world.barrier().await).await?;
    let idle = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(idle, Relaxed);
    let flood = batches_for(&world, async || {
        let updates = (0..UPDATES).map(|index| ((me + index) % pes, [0; 32]));
        counters.sender().send_all(updates).await?;
        assert_eq!(counters.end_epoch(|counter| counter.0).await?, [UPDATES]);
        Ok(())
    })
    .await?;
    if me == 0 {
        let buffers = PEAK_BYTES.load(Relaxed) - idle;
        println!("batches for a barrier {barrier}\nbatches for {UPDATES} updates {flood:.0}");
        println!("idle KiB {}\nbuffer KiB {}", (idle / pes) >> 10, (buffers / pes) >> 10);
    }
    Ok(())
}

/// Each PE splits a team, makes an array and a map, and talks to a few others in every way.
pub async fn talk_to_a_few(world: World) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let row = world.split(me / pes.isqrt(), me).await?;
    let array = DistArray::<u64>::new(&world, 16 * pes, Distribution::Cyclic).await?;
    let map = DistMap::<usize, usize>::new(&world, |_, _| {}).await?;
    let mut ring =
        Segment::<f32>::new(&world, 16, Graph::Ring, Reduction::Average, Mode::Acknowledged)
            .await?;
    let others = [1, 7, pes / 3, pes / 2].map(|distance| (me + distance) % pes);
    array.batch_add(&others, 1).await?;
    map.insert(me, me).await?;
    ring.push().await?;
    ring.reduce_in_place().await?;
    for pe in others {
        assert_eq!(world.spawn(pe, remote!(|cx| -> usize { cx.my_pe() })).await?, pe);
    }
    assert_eq!(row.all_reduce_value(1, op::Sum).await?, row.num_pes());
    let barrier = batches_for(&world, async || world.barrier().await).await?;
    assert_eq!(array.load(me).await?, others.len() as u64);
    assert_eq!(map.get(others[0]).await?, Some(others[0]));
    world.quiesce().await?;
    if me == 0 {
        println!(
            "batches for a barrier {barrier}\npeak KiB {}",
            (PEAK_BYTES.load(Relaxed) / pes) >> 10
        );
    }
    Ok(())
}

/// Each PE adds to `count` random elements, and then again with a tenth of them on one element.
pub async fn add_at_random(world: World, count: usize) -> Result<()> {
    // So many that counting the indices at the sender does not pay.
    let len = 4096 * world.num_pes().max(count / 4096);
    let array = DistArray::<u32>::new(&world, len, Distribution::Cyclic).await?;
    let mut random = fastrand::Rng::with_seed(world.my_pe() as u64);
    for (name, hot_tenths) in [("uniform", 0), ("skewed", 1)] {
        let index = |_| if random.u8(..10) < hot_tenths { len / 3 } else { random.usize(..len) };
        let indices: Vec<_> = (0..count).map(index).collect();
        let batches = batches_for(&world, async || array.batch_add(&indices, 1).await).await?;
        if world.my_pe() == 0 {
            println!("{name} updates in a batch {:.0}", count as f64 / batches);
        }
    }
    let here =
        array.with_local(|counts| counts.iter().map(|&count| count as usize).sum::<usize>())?;
    assert_eq!(world.all_reduce_value(here, op::Sum).await?, 2 * count * world.num_pes());
    Ok(())
}
