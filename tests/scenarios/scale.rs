//! What a barrier and a flood of updates cost each PE of a simulated job.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
