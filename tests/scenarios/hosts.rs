//! Jobs that are meant for several hosts.

use std::collections::BTreeSet;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;

use crate::endings::report;

/// Prints the backend, and the PEs of each host.
pub async fn describe(world: World) -> Result<()> {
    let neighbours = world.split_by_host().await?.all_gather_value(world.my_pe()).await?;
    let hosts = BTreeSet::from_iter(world.all_gather_value(neighbours).await?);
    if world.my_pe() == 0 {
        println!("{}: {:?}", world.backend(), Vec::from_iter(hosts));
    }
    Ok(())
}

/// Every PE draws tickets from one word of PE 0.
pub async fn draw_tickets(world: World) -> Result<()> {
    const EACH: usize = 500;
    let mine = OneSidedMemoryRegion::from_input(&world, &[0_u64][..]).await?;
    let counter = world.all_gather_value(mine).await?.swap_remove(0);
    let mut drawn = Vec::new();
    for _ in 0..EACH {
        drawn.push(counter.fetch_add(0, 1).await?);
        // Those near the word would otherwise be done before the rest have begun.
        if drawn.len() % 10 == 0 {
            world.barrier().await?;
        }
    }
    let tickets = BTreeSet::from_iter(world.all_gather_value(drawn).await?.concat());
    if world.my_pe() == 0 {
        println!("{} different tickets, and the next is {}", tickets.len(), counter.load(0).await?);
    }
    Ok(())
}

pub async fn meet_until_failure(world: World) -> Result<()> {
    world.barrier().await?;
    println!("met");
    let meetings = async {
        for _ in 0..10_000 {
            sleep(Duration::from_millis(10)).await;
            world.barrier().await?;
        }
        Ok(())
    };
    report(&format!("PE {}", world.my_pe()), meetings.await);
    Ok(())
}
