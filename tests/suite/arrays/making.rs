//! Layouts and constructors.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::LAYOUTS;
use crate::support::{Job, expect_error};

#[lamellar::test(pes = [3])]
async fn elements_lie_where_their_layout_says(world: World) -> Result<()> {
    let owners = ["00001111222", "01201201201", "00011122200", "00000000000", "00000000000"];
    for (layout, owners) in LAYOUTS.into_iter().zip(owners) {
        let whole = DistArray::<u8>::new(&world, 11, layout).await?;
        for start in [0, 4, 11] {
            let (array, mut counts) = (whole.sub_array(start..)?, [0; 3]);
            for (index, pe) in
                owners[start..].bytes().map(|digit| usize::from(digit - b'0')).enumerate()
            {
                assert_eq!(array.locate(index)?, (pe, counts[pe]));
                assert_eq!(array.index_of(pe, counts[pe])?, index);
                counts[pe] += 1;
            }
            assert_eq!([0, 1, 2].map(|pe| array.len_on(pe).unwrap()), counts);
            assert_eq!(array.local_indices().len(), counts[world.my_pe()]);
        }
    }
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn an_empty_array_reduces_to_the_identity(world: World) -> Result<()> {
    // Both are made at once, and awaited in another order on each PE.
    let (integers, floats) = (
        DistArray::<i8>::new(&world, 0, Distribution::Block),
        DistArray::<f32>::from_local(&world, vec![]),
    );
    let (integers, floats) = match world.my_pe() {
        0 => futures::try_join!(integers, floats)?,
        _ => futures::try_join!(floats, integers).map(|(floats, integers)| (integers, floats))?,
    };
    assert_eq!((integers.reduce(op::Product).await?, integers.reduce(op::BitAnd).await?), (1, -1));
    assert_eq!(
        (integers.reduce(op::Max).await?, floats.reduce(op::Min).await?),
        (i8::MIN, f32::INFINITY)
    );
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_bad_constructor_fails_everywhere_and_leaves_the_team_usable(world: World) -> Result<()> {
    let new = |len, layout| DistArray::<u64>::new(&world, len, layout);
    expect_error(
        new(5 + world.my_pe(), Distribution::Block).await,
        ErrorKind::Mismatch,
        "PE 1 for 6",
    );
    expect_error(new(5, LAYOUTS[world.my_pe()]).await, ErrorKind::Mismatch, "Cyclic");
    expect_error(new(5, Distribution::BlockCyclic(0)).await, ErrorKind::Config, "0 elements");
    // All of it would be PE 0's.
    expect_error(new(1 << 50, LAYOUTS[4]).await, ErrorKind::OutOfMemory, "PE 0");
    expect_error(new(usize::MAX, Distribution::Block).await, ErrorKind::OutOfMemory, "");
    expect_error(
        DistArray::<()>::new(&world, 5, Distribution::Block).await,
        ErrorKind::Config,
        "size",
    );
    assert_eq!(new(5, Distribution::Block).await?.get(..).await?, [0; 5]);
    Ok(())
}

#[test]
fn memory_stays_flat_at_ten_times_as_many_indices() {
    Job::scenario("long-batches", 2).run().expect_success();
}
