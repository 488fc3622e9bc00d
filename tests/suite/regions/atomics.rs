//! Atomics, alone and under contention.

use std::fmt::Debug;
use std::ops::{BitAnd, BitOr, BitXor};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::{AtomicInteger, AtomicNumber, Result};

use super::{both_kinds, one_each};
use crate::support::{next_pe, with_and_without_rdma};

const ROUNDS: u16 = 100;

/// Applies each operation to the middle of three items. `low < high`, and they add up to `sum`.
async fn arithmetic<T>(team: &Team, [low, high, sum]: [T; 3]) -> Result<()>
where
    T: AtomicNumber + PartialEq + Debug,
{
    let whole = one_each(team, &[high; 3]).await?.swap_remove(next_pe(team));
    let region = whole.sub_region(1..)?;
    // Each result shows what the line before it left.
    region.store(0, low).await?;
    assert_eq!(region.load(0).await?, low);
    assert_eq!(region.fetch_min(0, high).await?, low);
    assert_eq!(region.fetch_max(0, high).await?, low);
    assert_eq!(region.fetch_max(0, low).await?, high);
    assert_eq!(region.fetch_min(0, low).await?, high);
    assert_eq!(region.compare_exchange(0, high, sum).await?, low);
    assert_eq!(region.compare_exchange(0, low, high).await?, low);
    assert_eq!(region.swap(0, low).await?, high);
    assert_eq!(region.fetch_add(0, high).await?, low);
    assert_eq!(whole.get(..).await?, [high, sum, high]);
    Ok(())
}

async fn integer<T>(team: &Team, values @ [low, high, _]: [T; 3]) -> Result<()>
where
    T: AtomicInteger + PartialEq + Debug + BitAnd<Output = T> + BitOr<Output = T>,
    T: BitXor<Output = T>,
{
    arithmetic(team, values).await?;
    let region = one_each(team, &[low; 5]).await?.swap_remove(next_pe(team));
    assert_eq!(region.fetch_and(1, high).await?, low);
    assert_eq!(region.fetch_or(2, high).await?, low);
    assert_eq!(region.fetch_xor(3, high).await?, low);
    assert_eq!(region.get(..).await?, [low, low & high, low | high, low ^ high, low]);
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], every_operation_works_on_every_type);
async fn every_operation_works_on_every_type(world: World) -> Result<()> {
    // Each integer sum wraps, and each pair is in the other order under the wrong signedness.
    integer(&world, [6, u32::MAX - 2, 3]).await?;
    integer(&world, [6, u64::MAX - 2, 3]).await?;
    integer(&world, [6, usize::MAX - 2, 3]).await?;
    integer(&world, [-3, 6, 3i32]).await?;
    integer(&world, [-3, 6, 3i64]).await?;
    integer(&world, [-3, 6, 3isize]).await?;
    // The bits of negative floats are in the other order too.
    arithmetic(&world, [-2.5, -0.25, -2.75f32]).await?;
    arithmetic(&world, [-2.5, -0.25, -2.75f64]).await
}

with_and_without_rdma!(pes = 2, floats_are_exchanged_by_their_bits);
async fn floats_are_exchanged_by_their_bits(world: World) -> Result<()> {
    let region = one_each(&world, &[0.0, f64::NAN, f64::NAN]).await?.swap_remove(next_pe(&world));
    region.compare_exchange(0, -0.0, 1.0).await?;
    assert!(region.compare_exchange(1, f64::NAN, 2.0).await?.is_nan());
    assert_eq!(region.get(..2).await?, [0.0, 2.0]);
    // This would never end if it waited for the item to equal itself.
    assert!(region.fetch_add(2, 1.0).await?.is_nan());
    Ok(())
}

/// Every member's `numbers`, in order of size.
async fn pooled<T: AtomicNumber + PartialOrd>(team: &Team, numbers: &[T]) -> Result<Vec<T>> {
    let mut all = numbers.repeat(team.num_pes());
    team.all_gather(numbers, &mut all).await?;
    all.sort_by(|a, b| a.partial_cmp(b).unwrap());
    Ok(all)
}

/// All members update the same items on PE 0. `number` keeps the order and the sums of its arguments.
async fn contend<T>(team: &Team, number: fn(u16) -> T) -> Result<()>
where
    T: AtomicNumber + PartialOrd + Debug,
{
    let (me, size) = (team.my_pe() as u16, team.num_pes() as u16);
    let total = size * ROUNDS;
    let region = SharedMemoryRegion::<T>::from_input(team, [0, 0, 0, total, 0].map(number)).await?;
    let (mut tickets, mut swapped, mut guess) = (Vec::new(), Vec::new(), 0);
    for mine in (me + 1..=total).step_by(size.into()) {
        tickets.push(region.fetch_add(0, 0, number(1)).await?);
        swapped.push(region.swap(0, 1, number(mine)).await?);
        region.fetch_max(0, 2, number(mine)).await?;
        assert!(region.load(0, 2).await? >= number(mine));
        region.fetch_min(0, 3, number(total - mine)).await?;
        assert!(region.load(0, 3).await? <= number(total - mine));
        while region.compare_exchange(0, 4, number(guess), number(guess + 1)).await?
            != number(guess)
        {
            guess += 1;
        }
    }
    assert_eq!(pooled(team, &tickets).await?, Vec::from_iter((0..total).map(number)));
    let (swapped, last) = (pooled(team, &swapped).await?, region.load(0, 1).await?);
    assert_eq!(swapped, Vec::from_iter((0..=total).map(number).filter(|&value| value != last)));
    assert_eq!(region.get(0, 2..).await?, [total, 0, total].map(number));
    Ok(())
}

with_and_without_rdma!(pes = 3, no_update_is_lost_when_all_pes_contend);
async fn no_update_is_lost_when_all_pes_contend(world: World) -> Result<()> {
    contend(&world, u32::from).await?;
    contend(&world, |number| i64::from(number) << 30).await?;
    contend(&world, f32::from).await?;
    contend(&world, f64::from).await
}

with_and_without_rdma!(pes = 4, each_pe_keeps_its_own_bit_of_a_word);
async fn each_pe_keeps_its_own_bit_of_a_word(world: World) -> Result<()> {
    let bit = 1u64 << (20 * world.my_pe());
    for region in both_kinds(&world, 1, &[0u64]).await? {
        for _ in 0..ROUNDS / 2 {
            assert_eq!(region.fetch_or(1, 0, bit).await? & bit, 0);
            assert_eq!(region.fetch_and(1, 0, !bit).await? & bit, bit);
            assert_eq!(region.fetch_xor(1, 0, bit).await? & bit, 0);
            assert_eq!(region.fetch_xor(1, 0, bit).await? & bit, bit);
        }
        world.barrier().await?;
        assert_eq!(region.load(1, 0).await?, 0);
    }
    Ok(())
}

with_and_without_rdma!(pes = 3, the_owners_view_is_atomic_against_other_pes);
async fn the_owners_view_is_atomic_against_other_pes(world: World) -> Result<()> {
    const EACH: u64 = 2000;
    let counts = SharedMemoryRegion::<u64>::new(&world, 2).await?;
    let sums = SharedMemoryRegion::<f64>::new(&world, 1).await?;
    if world.my_pe() > 0 {
        try_join_all((0..EACH).map(|_| counts.fetch_add(0, 0, 1))).await?;
        try_join_all((0..EACH).map(|_| sums.fetch_add(0, 0, 1.0))).await?;
        counts.fetch_add(0, 1, 1).await?;
        return Ok(());
    }
    let ([count, finished], [sum]) = (counts.as_atomics()?, sums.as_atomics()?) else {
        panic!("the views have the wrong lengths")
    };
    let mut total = 2 * EACH;
    while finished.load(SeqCst) < 2 {
        for _ in 0..1000 {
            count.fetch_add(1, SeqCst);
            sum.fetch_update(SeqCst, SeqCst, |bits| Some((f64::from_bits(bits) + 1.0).to_bits()))
                .unwrap();
            total += 1;
        }
        thread::yield_now();
    }
    assert_eq!((counts.load(0, 0).await?, sums.load(0, 0).await?), (total, total as f64));
    Ok(())
}
