//! Every other PE floods PE 0, which handles nothing for the first seconds.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;
use serde::{Deserialize, Serialize};

use crate::kernel_status;

const LIMIT_MIB_PER_PE: usize = 128;

static STALL_ENDS: LazyLock<Instant> = LazyLock::new(|| Instant::now() + Duration::from_secs(2));
static ARRIVED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Flood {
    Blocking,
    Awaiting,
    /// Each message is passed on by a handler, which needs no credit.
    Relayed,
    /// By two handlers, so that the first never sees the slow PE.
    RelayedTwice,
    /// Awaiting handlers whose futures are far larger than their messages.
    Tiny,
}

impl Flood {
    /// How many messages each PE sends, and their size: well past the limit, if they piled up.
    fn load(self) -> (usize, usize) {
        match self {
            Self::Tiny => (1 << 20, 0),
            Self::RelayedTwice if cfg!(debug_assertions) => (64 << 10, 8 << 10),
            Self::RelayedTwice => (192 << 10, 8 << 10),
            _ => (24 << 10, 8 << 10),
        }
    }
}

#[am]
struct Drip {
    flood: Flood,
    payload: Vec<u8>,
}

impl ActiveMessage for Drip {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        if cx.my_pe() != 0 {
            let (next, flood) = match self.flood {
                Flood::RelayedTwice => (next_sender(cx.team()), Flood::Relayed),
                flood => (0, flood),
            };
            return cx.team().send(next, Self { flood, ..self }).await.unwrap();
        }
        if let Some(stall) = STALL_ENDS.checked_duration_since(Instant::now()) {
            match self.flood {
                Flood::Awaiting | Flood::Tiny => sleep(stall).await,
                _ => thread::sleep(stall),
            }
        }
        assert_eq!(self.payload.len(), self.flood.load().1);
        ARRIVED.fetch_add(1, Ordering::Relaxed);
    }
}

fn next_sender(team: &Team) -> usize {
    team.my_pe() % (team.num_pes() - 1) + 1
}

pub async fn main(world: World, flood: Flood) -> Result<()> {
    let (messages, bytes) = flood.load();
    // A relay that sent too would be held back for its own sake.
    let senders = if matches!(flood, Flood::RelayedTwice) { 1 } else { world.num_pes() - 1 };
    if (1..=senders).contains(&world.my_pe()) {
        let target = if matches!(flood, Flood::Relayed | Flood::RelayedTwice) {
            next_sender(&world)
        } else {
            0
        };
        for _ in 0..messages {
            world.send(target, Drip { flood, payload: vec![1; bytes] }).await?;
        }
    }
    world.quiesce().await?;
    if world.my_pe() == 0 {
        assert_eq!(ARRIVED.load(Ordering::Relaxed), senders * messages);
    }
    assert_within_bounds(&world);
    Ok(())
}

pub fn assert_within_bounds(world: &World) {
    let pes_in_process = if world.backend() == "local" { world.num_pes() } else { 1 };
    let peak_kib: usize = kernel_status("VmHWM").trim_end_matches(" kB").parse().unwrap();
    let peak_mib = peak_kib / 1024 / pes_in_process;
    assert!(peak_mib < LIMIT_MIB_PER_PE, "PE {} took {peak_mib} MiB", world.my_pe());
    println!("within bounds");
}
