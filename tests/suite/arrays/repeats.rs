//! Batches with many repeated indices, which the sender combines, and parts that threads share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lamellar::array::ElementOp;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{expect_error, next_pe};

/// PE 0 applies `op` at `indices`, with one value and then with one each, and checks against `apply`.
async fn matches_serial_code<O: ElementOp<u32, Argument = u32> + Copy>(
    array: &DistArray<u32>,
    indices: &[usize],
    op: O,
    apply: fn(u32, u32) -> u32,
) -> Result<()> {
    let mut random = Rng::with_seed(7);
    let mut expected: Vec<_> = (0..array.len()).map(|_| random.u32(..)).collect();
    array.put(0, &expected).await?;
    for count in [1, indices.len()] {
        // Odd, so that a long product is not 0.
        let values: Vec<_> = (0..count).map(|_| random.u32(..) | 1).collect();
        array.batch_update(op, indices, &values).await?;
        for (&index, &value) in indices.iter().zip(values.iter().cycle()) {
            expected[index] = apply(expected[index], value);
        }
        assert!(
            array.get(..).await? == expected,
            "{} with {count} values",
            std::any::type_name::<O>()
        );
    }
    Ok(())
}

#[lamellar::test(pes = [3], builder = World::builder().threads(2))]
async fn combined_updates_have_the_effect_of_all_of_them(world: World) -> Result<()> {
    let whole = DistArray::<u32>::new(&world, 30_000, Distribution::BlockCyclic(5)).await?;
    // The short one's indices are counted, one of them into a third digit. The long one's are sorted.
    for (len, count) in [(50, 90_000), (29_000, 10_000)].into_iter().filter(|_| world.my_pe() == 0)
    {
        let (array, mut random) = (whole.sub_array(3..3 + len)?, Rng::with_seed(1));
        let index = |_| if random.u8(..5) > 0 { 4 } else { random.usize(..len) };
        let indices: Vec<_> = (0..count).map(index).collect();
        matches_serial_code(&array, &indices, op::Sum, u32::wrapping_add).await?;
        matches_serial_code(&array, &indices, op::Subtract, u32::wrapping_sub).await?;
        matches_serial_code(&array, &indices, op::Product, u32::wrapping_mul).await?;
        matches_serial_code(&array, &indices, op::Min, u32::min).await?;
        matches_serial_code(&array, &indices, op::BitXor, |a, b| a ^ b).await?;
        matches_serial_code(&array, &indices, op::Store, |_, new| new).await?;
    }
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn floats_are_added_one_by_one(world: World) -> Result<()> {
    let array = DistArray::from_fn(&world, 2, Distribution::Cyclic, |_| 1e9_f32).await?;
    array.batch_add(&vec![next_pe(&world); 20_000], 1.0).await?;
    assert_eq!(array.load(next_pe(&world)).await?, 1e9);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_hot_element_costs_its_owner_few_bytes(world: World) -> Result<()> {
    let array = DistArray::<u64>::new(&world, 1 << 20, Distribution::Cyclic).await?;
    array.batch_add(&vec![next_pe(&world); 100_000], 2).await?;
    assert!(world.stats().sent.bytes < 10_000, "{}", world.stats().sent.bytes);
    assert_eq!(array.load(next_pe(&world)).await?, 200_000);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_bad_index_at_the_end_of_a_counted_batch_changes_nothing(world: World) -> Result<()> {
    let array = DistArray::<u64>::new(&world, 10, Distribution::Cyclic).await?;
    let indices: Vec<_> = (0..20_001).map(|at| at % 10).chain([10]).collect();
    expect_error(array.batch_add(&indices, 1).await, ErrorKind::OutOfBounds, "index 10");
    assert_eq!(array.get(..).await?, [0; 10]);
    Ok(())
}

#[lamellar::test(pes = [1], builder = World::builder().threads(2))]
async fn two_threads_update_one_part_at_once(world: World) -> Result<()> {
    let array = DistArray::<u8>::new(&world, 1 << 16, Distribution::Block).await?;
    let (inside, start) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let meet = move |_: &mut u8, (): ()| {
        inside.fetch_add(1, SeqCst);
        while inside.load(SeqCst) < 2 && start.elapsed() < Duration::from_secs(30) {
            std::thread::yield_now();
        }
        inside.load(SeqCst)
    };
    let meet = array.register(meet).await?;
    assert_eq!(array.batch_fetch_update(&meet, &[0, 60_000], ()).await?, [2, 2]);
    Ok(())
}

#[lamellar::test(pes = 100, seeds = 0..1)]
async fn a_batch_shorter_than_the_team_keeps_its_order(world: World) -> Result<()> {
    let array = DistArray::<u64>::new(&world, 100 * 100, Distribution::Cyclic).await?;
    let indices = [99, 3, 99, 50, 3, 99].map(|pe| 100 * world.my_pe() + pe);
    assert_eq!(array.batch_fetch_add(&indices, &[1, 2, 3, 4, 5, 6]).await?, [0, 0, 1, 0, 2, 4]);
    assert_eq!(array.get(indices[0] - 1..=indices[0]).await?, [0, 10]);
    Ok(())
}

#[lamellar::test(pes = [2], builder = World::builder().max_message(2 << 20))]
async fn stores_of_one_large_value_still_share_it_once_combined(world: World) -> Result<()> {
    let array = DistArray::<[u8; 256]>::new(&world, 1 << 16, Distribution::Cyclic).await?;
    let indices: Vec<_> = (0..30_000).map(|at| 2 * at * (at % 2) + next_pe(&world)).collect();
    array.batch_store(&indices, &[[7; 256]]).await?;
    assert_eq!(array.batch_load(&[indices[29_999], indices[1] + 2]).await?, [[7; 256], [0; 256]]);
    Ok(())
}
