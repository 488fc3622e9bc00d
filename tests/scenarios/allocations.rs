//! Watches the heap. That this program can choose its allocator shows that the runtime does not.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lamellar::Result;
use lamellar::prelude::*;

pub static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
pub static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
pub static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract, which is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// By how much `counter` grows over `work`, when that has been run once before to fill the pools.
pub async fn growth(counter: &AtomicUsize, work: impl AsyncFn() -> Result<()>) -> Result<usize> {
    work().await?;
    let before = counter.load(Relaxed);
    work().await?;
    Ok(counter.load(Relaxed).saturating_sub(before))
}

pub async fn count_for_sends(world: World) -> Result<()> {
    const MESSAGES: usize = 100_000;
    let allocations = growth(&ALLOCATIONS, async || {
        for value in 0..MESSAGES {
            let consume = remote!(|_, value: usize| _ = black_box(value));
            world.send(value % world.num_pes(), consume).await?;
        }
        world.quiesce().await
    });
    // A batch or a collective may allocate.
    let allocations = allocations.await?;
    assert!(allocations < MESSAGES / 50, "{allocations} allocations for {MESSAGES} messages");
    Ok(())
}

pub async fn drop_replies(world: World) -> Result<()> {
    const ROUNDS: usize = 100;
    const REPLIES: usize = 500;
    let leaked = growth(&LIVE_BYTES, async || {
        for _ in 0..ROUNDS {
            for index in 0..REPLIES {
                let text = remote!(|_| -> String { "x".repeat(64) });
                tokio::select! {
                    biased;
                    reply = world.spawn(index % world.num_pes(), text) => drop(reply?),
                    () = async {} => {}
                }
            }
            world.quiesce().await?;
        }
        Ok(())
    });
    let leaked = leaked.await?;
    assert!(leaked < 16 * ROUNDS * REPLIES, "{leaked} bytes for {} replies", ROUNDS * REPLIES);
    Ok(())
}

/// PE 0 merges, and PE 1, which is another process, counts.
pub async fn merge_known_keys(world: World) -> Result<()> {
    const MERGES: usize = 100_000;
    let map = DistMap::<String, u64>::new(&world, |count, more| *count += more).await?;
    let allocations = growth(&ALLOCATIONS, async || {
        if world.my_pe() == 0 {
            map.batch_merge((0..MERGES).map(|n| (format!("key {}", n % 1000), 1))).await?;
        }
        world.barrier().await
    });
    let allocations = allocations.await?;
    assert!(world.my_pe() == 0 || allocations < MERGES / 10, "{allocations} allocations");
    Ok(())
}
