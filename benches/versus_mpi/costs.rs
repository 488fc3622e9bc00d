//! What a PE takes from its host.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use lamellar::Result;
use lamellar::prelude::*;

use crate::sample::largest;

/// The time for which this process's threads have run.
fn cpu_time() -> Duration {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let statistics =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    statistics
        .map(|text| Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap()))
        .sum()
}

/// The share of a core that a PE uses while it waits in a barrier.
pub async fn waiting_cpu(world: &World) -> Result<f64> {
    world.barrier().await?;
    let (start, cpu_before) = (Instant::now(), cpu_time());
    if world.my_pe() == 0 {
        thread::sleep(Duration::from_millis(500));
    }
    world.barrier().await?;
    largest(world, 100.0 * cpu_time().saturating_sub(cpu_before).div_duration_f64(start.elapsed()))
        .await
}

/// The highest resident memory of any PE while all the others flood a slow PE 0.
pub async fn flood_memory(world: &World) -> Result<f64> {
    const EACH: u64 = 64_000;
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    for _ in 0..if world.my_pe() == 0 { 0 } else { EACH } {
        let payload = vec![1u8; 4096];
        let slow = remote!(|_, payload: Vec<u8>| {
            if HANDLED.fetch_add(payload[0].into(), Relaxed).is_multiple_of(10_000) {
                thread::sleep(Duration::from_millis(20));
            }
        });
        world.send(0, slow).await?;
    }
    world.quiesce().await?;
    assert!(world.my_pe() != 0 || HANDLED.load(Relaxed) == EACH * (world.num_pes() as u64 - 1));

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    largest(world, peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0).await
}
