//! Everything that can be an input or an output.

use std::sync::Arc;

use lamellar::prelude::*;
use lamellar::{ErrorKind, MemoryRegion, RdmaInput, Result};

use super::{digits, next_door, one_each};
use crate::support::{expect_error, next_pe, previous_pe, with_and_without_rdma};

/// Uses `input` in every way. Collective.
async fn check(team: &Team, input: RdmaInput<'_, u32>, expected: &[u32]) -> Result<()> {
    assert_eq!((input.len(), input.is_empty()), (expected.len(), expected.is_empty()));
    let mut copy = vec![u32::MAX; expected.len()];
    input.copy_to(&mut copy).await?;
    assert_eq!(copy, expected);

    let one_sided = OneSidedMemoryRegion::<u32>::from_input(team, input.clone()).await?;
    assert_eq!(one_sided.read_local(..)?, expected);
    let shared = SharedMemoryRegion::<u32>::from_input(team, &input).await?;
    assert_eq!(shared.read_local(..)?, expected);

    let target = SharedMemoryRegion::<u32>::new(team, expected.len() + 2).await?;
    target.put(next_pe(team), 1, input).await?;
    assert_eq!(target.get(next_pe(team), ..).await?, [&[0], expected, &[0]].concat());
    Ok(())
}

/// Checks each input whole, and cut twice.
async fn check_all(team: &Team, inputs: Vec<RdmaInput<'_, u32>>, items: [u32; 10]) -> Result<()> {
    for input in inputs {
        let middle = input.sub_region(4..9)?;
        expect_error(middle.sub_region(1..6), ErrorKind::OutOfBounds, "offset 1 with length 5");
        check(team, middle.sub_region(1..3)?, &[items[5], items[6]]).await?;
        check(team, input, &items).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, private_memory_is_an_input_owned_or_borrowed);
async fn private_memory_is_an_input_owned_or_borrowed(world: World) -> Result<()> {
    let array = digits(world.my_pe());
    let (vector, boxed) = (array.to_vec(), Box::<[u32]>::from(array));
    let (counted_slice, counted_vector) = (Arc::<[u32]>::from(array), Arc::new(array.to_vec()));
    let (mut mutable_array, mut mutable_slice, mut mutable_vector) = (array, array, array.to_vec());
    let inputs = vec![
        array.into(),
        (&array).into(),
        (&mut mutable_array).into(),
        array.as_slice().into(),
        mutable_slice.as_mut_slice().into(),
        vector.clone().into(),
        (&vector).into(),
        (&mut mutable_vector).into(),
        boxed.clone().into(),
        (&boxed).into(),
        counted_slice.clone().into(),
        (&counted_slice).into(),
        counted_vector.clone().into(),
        (&counted_vector).into(),
    ];
    check_all(&world, inputs, array).await
}

with_and_without_rdma!(pes = 2, a_single_value_is_an_input_of_one_item);
async fn a_single_value_is_an_input_of_one_item(world: World) -> Result<()> {
    for input in [RdmaInput::<u32>::from(7), RdmaInput::from(&7)] {
        check(&world, input.sub_region(..)?, &[7]).await?;
        check(&world, input.sub_region(0..0)?, &[]).await?;
        check(&world, input.sub_region(1..)?, &[]).await?;
        expect_error(input.sub_region(..2), ErrorKind::OutOfBounds, "offset 0 with length 2");
        check(&world, input, &[7]).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_shared_region_as_input_is_its_local_part);
async fn a_shared_region_as_input_is_its_local_part(world: World) -> Result<()> {
    let mine = digits(world.my_pe());
    let region = SharedMemoryRegion::<u32>::from_input(&world, mine).await?;
    let either = MemoryRegion::from(region.clone());
    let inputs =
        vec![region.clone().into(), (&region).into(), either.clone().into(), (&either).into()];
    check_all(&world, inputs, mine).await
}

with_and_without_rdma!(pes = 3, a_one_sided_region_as_input_is_fetched_from_its_owner);
async fn a_one_sided_region_as_input_is_fetched_from_its_owner(world: World) -> Result<()> {
    let regions = one_each(&world, &digits(world.my_pe())).await?;
    // The source of the put, its target, and a third PE.
    for owner in [world.my_pe(), next_pe(&world), previous_pe(&world)] {
        let region = &regions[owner];
        let either = MemoryRegion::from(region.clone());
        let inputs =
            vec![region.clone().into(), region.into(), either.clone().into(), (&either).into()];
        check_all(&world, inputs, digits(owner)).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_region_made_from_another_is_a_copy);
async fn a_region_made_from_another_is_a_copy(world: World) -> Result<()> {
    let original = OneSidedMemoryRegion::<u32>::from_input(&world, [1, 2]).await?;
    let copy = OneSidedMemoryRegion::<u32>::from_input(&world, original.clone()).await?;
    original.put(0, 3).await?;
    copy.put(1, 4).await?;
    assert_eq!([original.get(..).await?, copy.get(..).await?], [[3, 2], [1, 4]]);
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], private_memory_is_an_output);
async fn private_memory_is_an_output(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &digits(world.my_pe())).await?;
    let theirs = digits(pe);
    for region in regions {
        let (mut array, mut vector) = ([u32::MAX; 4], Vec::with_capacity(10));
        region.get_into(pe, 6, &mut array).await?;
        assert_eq!(array, theirs[6..]);
        region.get_into(pe, 0, &mut array[1..3]).await?;
        assert_eq!(array, [6, 0, 1, 9].map(|at| theirs[at]));
        vector.resize(3, u32::MAX);
        region.get_into(pe, 2, &mut vector).await?;
        assert_eq!(vector, theirs[2..5]);
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], the_local_part_of_a_region_is_an_output);
async fn the_local_part_of_a_region_is_an_output(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &digits(world.my_pe())).await?;
    let theirs = digits(pe);
    for region in regions {
        let shared = SharedMemoryRegion::<u32>::new(&world, 5).await?;
        let one_sided = OneSidedMemoryRegion::<u32>::new(&world, 5)?;
        region.get_into(pe, 7, &shared.sub_region(1..3)?).await?;
        region.get_into(pe, 7, &one_sided.sub_region(1..3)?).await?;
        for either in [MemoryRegion::from(shared), one_sided.into()] {
            region.get_into(pe, 3, &either.sub_region(4..)?).await?;
            assert_eq!(either.read_local(..)?, [0, theirs[7], theirs[8], 0, theirs[3]]);
        }
    }
    Ok(())
}
