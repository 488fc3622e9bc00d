//! Bad arguments get an error, and change nothing.

use std::ops::Bound::{Excluded, Included, Unbounded};

use lamellar::ErrorKind::{InvalidPe, Mismatch, OutOfBounds};
use lamellar::prelude::*;
use lamellar::{RdmaInput, Result, Signal};

use super::{digits, next_door};
use crate::support::{expect_error, with_and_without_rdma};

with_and_without_rdma!(pes = [1, 2], an_access_past_a_sub_region_fails_even_inside_its_parent);
async fn an_access_past_a_sub_region_fails_even_inside_its_parent(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &digits(0)).await?;
    for region in regions {
        let (middle, mut out) = (region.sub_region(2..6)?, [77; 2]);
        // The last two overflow: as a count of bytes, and as a count of items.
        for at in [3, 4, 5, 1 << 62, usize::MAX] {
            let words = format!("offset {at} with length 2");
            expect_error(middle.put(pe, at, [77; 2]).await, OutOfBounds, &words);
            expect_error(middle.put_all(at, [77; 2]).await, OutOfBounds, &words);
            expect_error(middle.get_into(pe, at, &mut out).await, OutOfBounds, &words);
        }
        for at in [4, 1 << 62, usize::MAX] {
            let words = format!("offset {at} with length 1");
            expect_error(middle.get(pe, at..=at).await, OutOfBounds, &words);
            expect_error(middle.fetch_add(pe, at, 1).await, OutOfBounds, &words);
            expect_error(middle.wait_until(at, |_| true).await, OutOfBounds, &words);
        }
        assert_eq!((region.get(pe, ..).await?, out), (digits(0).to_vec(), [77; 2]));
    }
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_bad_range_makes_no_sub_region(world: World) -> Result<()> {
    let region = OneSidedMemoryRegion::<u32>::new(&world, 10)?.sub_region(2..6)?;
    let input = RdmaInput::<u32>::from(vec![0; 4]);
    for (range, words) in [
        ((Included(1), Excluded(5)), "offset 1 with length 4"),
        ((Included(5), Unbounded), "offset 5 with length 0"),
        ((Included(3), Excluded(2)), "3..2 ends before it starts"),
        ((Unbounded, Included(usize::MAX)), "length 18446744073709551616"),
        ((Excluded(usize::MAX), Unbounded), "offset 18446744073709551616"),
    ] {
        expect_error(region.sub_region(range), OutOfBounds, words);
        expect_error(input.sub_region(range), OutOfBounds, words);
    }
    for len in [3, 5] {
        let words = format!("the input has 4 items, but the output has {len}");
        expect_error(input.copy_to(&mut vec![0; len]).await, OutOfBounds, &words);
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_bad_stride_copies_no_run);
async fn a_bad_stride_copies_no_run(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &digits(0)).await?;
    for region in regions {
        let mut out = [77; 4];
        for (run, stride, words) in [
            (0, 1, "runs of 0"),
            (3, 3, "4 items cannot be cut into runs of 3"),
            (2, 1, "start 1 apart"),
            (2, 8, "offset 1 with length 10"),
            (1, usize::MAX / 3 + 1, "out of bounds"),
        ] {
            expect_error(region.put_strided(pe, 1, run, stride, out).await, OutOfBounds, words);
            let get = region.get_strided(pe, 1, run, stride, &mut out);
            expect_error(get.await, OutOfBounds, words);
        }
        assert_eq!((region.get(pe, ..).await?, out), (digits(0).to_vec(), [77; 4]));
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_pe_that_holds_no_part_is_refused);
async fn a_pe_that_holds_no_part_is_refused(world: World) -> Result<()> {
    let (pe, [shared, one_sided]) = next_door(&world, &digits(0)).await?;
    let alone = SharedMemoryRegion::<u32>::new(&world.split(world.my_pe(), 0).await?, 1).await?;
    let elsewhere = format!("lives on PE {pe}, not on PE {}", world.my_pe());
    for (region, pe, words) in [
        (&shared, 2, "no PE 2"),
        (&shared, usize::MAX, "ranks are 0 to 1"),
        (&*alone, 1, "no PE 1"),
        (&one_sided, world.my_pe(), &elsewhere),
    ] {
        expect_error(region.put(pe, 0, 77).await, InvalidPe, words);
        expect_error(region.get(pe, ..).await, InvalidPe, words);
        expect_error(region.get_into(pe, 0, &mut [0]).await, InvalidPe, words);
        expect_error(region.swap(pe, 0, 77).await, InvalidPe, words);
    }
    expect_error(shared.get_into(pe, 0, &one_sided).await, InvalidPe, &elsewhere);
    expect_error(one_sided.read_local(..), InvalidPe, &elsewhere);
    expect_error(one_sided.read_local_into(0, &mut [0]), InvalidPe, &elsewhere);
    expect_error(one_sided.write_local(0, &[77]), InvalidPe, &elsewhere);
    expect_error(one_sided.as_atomics(), InvalidPe, &elsewhere);
    expect_error(one_sided.wait_until(0, |_| true).await, InvalidPe, &elsewhere);
    assert_eq!(one_sided.get(pe, ..).await?, digits(0));
    Ok(())
}

with_and_without_rdma!(pes = 2, a_put_and_its_signal_fail_together);
async fn a_put_and_its_signal_fail_together(world: World) -> Result<()> {
    let (pe, [data, words]) = next_door(&world, &[0u64; 2]).await?;
    let words_here = OneSidedMemoryRegion::<u64>::new(&world, 1)?;
    for (at, signal, kind, text) in [
        (2, Signal::set(&words, 0, 1), OutOfBounds, "offset 2"),
        (0, Signal::add(&words, 3, 1), OutOfBounds, "offset 3"),
        (0, Signal::set(&words_here, 0, 1), InvalidPe, "lives on"),
    ] {
        expect_error(data.put_with_signal(pe, at, 77, signal).await, kind, text);
    }
    assert_eq!([data.get(pe, ..).await?, words.get(pe, ..).await?], [[0; 2]; 2]);
    Ok(())
}

with_and_without_rdma!(pes = 3, unequal_lengths_fail_on_every_pe_and_spare_the_team);
async fn unequal_lengths_fail_on_every_pe_and_spare_the_team(world: World) -> Result<()> {
    let uneven = SharedMemoryRegion::<u8>::new(&world, 4 + world.my_pe() / 2).await;
    expect_error(uneven, Mismatch, "PE 0 asked for 4 items, but PE 2 for 5");
    assert_eq!(SharedMemoryRegion::<u8>::new(&world, 4).await?.get(2, ..).await?, [0; 4]);
    Ok(())
}
