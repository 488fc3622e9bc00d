//! Memory regions.

mod atomics;
mod conversions;
mod copies;
mod kinds;
mod local;
mod mistakes;
mod model;
mod signals;
mod sizes;
mod transports;

use lamellar::prelude::*;
use lamellar::{MemoryRegion, Remote, Result};

use crate::support::next_pe;

/// Each member's one-sided copy of its `items`, by rank.
async fn one_each<T: Remote>(team: &Team, items: &[T]) -> Result<Vec<OneSidedMemoryRegion<T>>> {
    team.all_gather_value(OneSidedMemoryRegion::from_input(team, items).await?).await
}

/// A shared region and a one-sided one, in both of which `pe` holds the `items` that it passed.
async fn both_kinds<T: Remote>(
    team: &Team,
    pe: usize,
    items: &[T],
) -> Result<[MemoryRegion<T>; 2]> {
    let shared = SharedMemoryRegion::from_input(team, items).await?;
    Ok([shared.into(), one_each(team, items).await?.swap_remove(pe).into()])
}

/// The next PE, and regions there that no other PE uses.
async fn next_door<T: Remote>(team: &Team, items: &[T]) -> Result<(usize, [MemoryRegion<T>; 2])> {
    Ok((next_pe(team), both_kinds(team, next_pe(team), items).await?))
}

/// Ten items that show both their position and the rank.
fn digits(rank: usize) -> [u32; 10] {
    std::array::from_fn(|at| (100 * rank + at) as u32)
}
