//! A PE's access to its own part.

use std::sync::atomic::Ordering::SeqCst;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::digits;
use crate::support::data::Affine;
use crate::support::{expect_error, next_pe, with_and_without_rdma};

with_and_without_rdma!(pes = 2, every_view_shows_the_same_items);
async fn every_view_shows_the_same_items(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<i32>::new(&world, 7).await?;
    let (middle, next) = (region.sub_region(1..6)?, next_pe(&world));
    middle.write_local(1, &[-1, -2])?;
    middle.as_atomics()?[3].store(-3, SeqCst);
    // SAFETY: no other PE uses this part before the barrier.
    let items = unsafe { middle.as_mut_slice()? };
    assert_eq!(items, [0, -1, -2, -3, 0]);
    items[4] = -4;
    world.barrier().await?;

    assert_eq!(region.get(next, ..).await?, [0, 0, -1, -2, -3, -4, 0]);
    middle.put(next, 0, 9).await?;
    world.barrier().await?;

    let (expected, mut pair) = ([9, -1, -2, -3, -4], [0; 2]);
    assert_eq!(middle.read_local(..)?, expected);
    middle.read_local_into(3, &mut pair)?;
    assert_eq!(pair, expected[3..]);
    assert_eq!(Vec::from_iter(middle.as_atomics()?.iter().map(|item| item.load(SeqCst))), expected);
    // SAFETY: the last write came before the barrier.
    assert_eq!(unsafe { middle.as_slice()? }, expected);
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn local_copies_stay_within_the_sub_region(world: World) -> Result<()> {
    let region = OneSidedMemoryRegion::<u32>::from_input(&world, digits(0)).await?;
    let (middle, words) = (region.sub_region(2..6)?, "offset 3 with length 2");
    expect_error(middle.write_local(3, &[77; 2]), ErrorKind::OutOfBounds, words);
    expect_error(middle.read_local_into(3, &mut [0; 2]), ErrorKind::OutOfBounds, words);
    expect_error(middle.read_local(3..5), ErrorKind::OutOfBounds, words);
    assert_eq!(region.read_local(..)?, digits(0));
    Ok(())
}

with_and_without_rdma!(pes = 1, items_are_aligned_whatever_was_made_before);
async fn items_are_aligned_whatever_was_made_before(world: World) -> Result<()> {
    for len in [0, 1, 3, 100, 5000] {
        let _odd = OneSidedMemoryRegion::<u8>::new(&world, 64 * len + 1)?;
        let region = OneSidedMemoryRegion::<Affine>::new(&world, len)?;
        // SAFETY: nothing writes to the region.
        let items = unsafe { region.as_slice()? };
        assert_eq!((items.as_ptr().addr() % 64, items.len()), (0, len));
    }
    Ok(())
}
