//! Atomicity, long batches, closures and mistakes.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures::{StreamExt, TryStreamExt};
use lamellar::array::Operation;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{block_until, expect_error, next_pe};

#[lamellar::test(pes = [1, 4], builder = World::builder().threads(2))]
async fn every_ticket_is_drawn_once_and_in_order(world: World) -> Result<()> {
    const EACH: usize = 60_000;
    let counters = DistArray::<u64>::new(&world, 3, Distribution::Cyclic).await?;
    let mut mine = counters.batch_fetch_add(&vec![1; EACH], 1).await?;
    mine.push(counters.fetch_add(1, 1).await?);
    assert!(mine.is_sorted());
    let mut all = world.all_gather_value(mine).await?.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..((EACH + 1) * world.num_pes()) as u64));
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn long_batches_and_ranges_go_in_rounds(world: World) -> Result<()> {
    const LEN: usize = 140_003;
    let array = DistArray::<usize>::new(&world, LEN, Distribution::BlockCyclic(5)).await?;
    let scattered = Vec::from_iter((0..LEN).map(|step| step * 7919 % LEN));
    // The values are a region, which is read a round at a time.
    let values = OneSidedMemoryRegion::<usize>::from_input(&world, &scattered).await?;
    array.batch_add(&scattered, &values).await?;
    world.barrier().await?;
    let expected = Vec::from_iter((0..LEN).map(|index| 3 * index));
    match world.my_pe() {
        0 => assert!(array.stream().try_collect::<Vec<_>>().await? == expected),
        1 => assert!(
            array.batch_get_runs(&[1, 0], LEN - 1).await?
                == [&expected[1..], &expected[..LEN - 1]].concat()
        ),
        _ => assert_eq!(array.reduce(op::Sum).await?, expected.iter().sum::<usize>()),
    }
    world.barrier().await?;
    array.put(0, &scattered).await?;
    let mut fetched = vec![0; LEN];
    array.batch_load_into(&scattered, &mut fetched).await?;
    assert!(fetched.into_iter().eq(scattered.iter().map(|&index| scattered[index])));
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Record {
    sum: u64,
    count: u64,
    padding: [u64; 6],
}

#[lamellar::test(pes = [1, 3], builder = World::builder().threads(2))]
async fn structs_are_exchanged_whole_and_updated_by_closures(world: World) -> Result<()> {
    let records = DistArray::<Record>::new(&world, 5, Distribution::Block).await?;
    for _ in 0..50 {
        let mut seen = records.load(4).await?;
        loop {
            let new = Record { sum: seen.sum + 2, count: seen.count + 1, ..seen };
            match records.compare_exchange(4, seen, new).await? {
                previous if previous == seen => break,
                previous => seen = previous,
            }
        }
    }
    let add = records.register(|record, amount: u8| {
        assert_ne!(amount, 13, "unlucky");
        (record.sum, record.count) = (record.sum + u64::from(amount), record.count + 1);
        record.sum
    });
    let (add, clear) = (add.await?, records.register(|record, ()| record.count = 0).await?);
    let in_handler =
        remote!(|_, records: &DistArray<Record>, add: &Operation<Record, u8, u64>| -> Result<()> {
            records.batch_update(add, &[4, 4], [1, 3]).await
        });
    world.spawn(next_pe(&world), in_handler).await??;
    assert_eq!(records.batch_fetch_update(&add, &[world.my_pe(); 3], 5).await?, [5, 10, 15]);
    expect_error(records.fetch_update(&add, 0, 13).await, ErrorKind::Panicked, "unlucky");
    world.barrier().await?;

    let (record, pes) = (records.load(4).await?, world.num_pes() as u64);
    assert_eq!((record.sum, record.count), (104 * pes, 52 * pes));
    assert_eq!(records.batch_fetch_update(&clear, &[world.my_pe()], ()).await?, [()]);
    records.batch_update(&clear, &[world.my_pe()], ()).await?;
    assert_eq!(records.swap(world.my_pe(), record).await?.count, 0);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn one_value_reaches_every_index_of_a_batch_of_many_rounds(world: World) -> Result<()> {
    let array = DistArray::<u32>::new(&world, 7, Distribution::Cyclic).await?;
    let indices: Vec<_> = (0..7).cycle().take(7 * 30_000).collect();
    array.batch_add(&indices, 3).await?;
    world.barrier().await?;
    assert_eq!(array.get(..).await?, [2 * 3 * 30_000; 7]);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_bad_call_changes_nothing(world: World) -> Result<()> {
    let whole = DistArray::<u32>::new(&world, 20, Distribution::Cyclic).await?;
    let array = whole.sub_array(5..15)?;
    let refused =
        |result: Result<()>, words: &str| drop(expect_error(result, ErrorKind::OutOfBounds, words));
    for bad in [10, 1 << 32, 1 << 63, usize::MAX] {
        let mut indices = vec![0; 50_000];
        indices.push(bad);
        refused(
            array.batch_add(&indices, 1).await,
            &format!("index {bad} is out of bounds: there are 10"),
        );
        refused(array.store(bad, 1).await, "index");
        refused(array.put(bad - 1, [1, 2]).await, "with length 2");
        refused(array.batch_put_runs(&[0, bad - 2], 3, 1).await, "with length 3");
        refused(array.get(..=bad).await.map(drop), "out of bounds");
    }
    refused(array.batch_store(&[1, 2, 3], [1, 2]).await, "3 elements cannot go with 2 values");
    refused(array.batch_load_into(&[1, 2], &mut [0]).await, "2 elements cannot go with 1");
    refused(array.batch_get_runs(&[0], 11).await.map(drop), "with length 11");
    refused(array.sub_array(std::ops::Range { start: 4, end: 3 }).map(drop), "ends before");
    refused(array.index_of(1, 5).map(drop), "index 5");
    expect_error(array.index_of(2, 0), ErrorKind::InvalidPe, "no PE 2");
    world.barrier().await?;
    assert_eq!(whole.reduce(op::BitOr).await?, 0);
    Ok(())
}

#[lamellar::test(pes = [1], builder = World::builder().threads(1))]
async fn a_borrow_holds_up_operations_but_no_other_handler(world: World) -> Result<()> {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let array = DistArray::<u8>::new(&world, 1, Distribution::Block).await?;
    let addition = array.with_local(|items| {
        let same = array.clone();
        let addition = world.spawn_task(async move { same.fetch_add(0, 1).await });
        std::thread::sleep(std::time::Duration::from_millis(30));
        drop(world.spawn(0, remote!(|_| { HAS_RUN.store(true, SeqCst) })));
        block_until("another handler has run", || HAS_RUN.load(SeqCst));
        expect_error(array.with_local(|_| ()), ErrorKind::Mismatch, "already borrowed");
        items[0] = 7;
        addition
    })?;
    assert_eq!(addition.await??, 7);
    Ok(())
}

#[lamellar::test(pes = [2], builder = World::builder().threads(3))]
async fn local_elements_are_visited_on_several_threads(world: World) -> Result<()> {
    let whole = DistArray::<usize>::new(&world, 10_000, Distribution::BlockCyclic(7)).await?;
    let threads = Mutex::new(std::collections::HashSet::new());
    whole.sub_array(3..)?.for_each_local(|index, item| {
        threads.lock().unwrap().insert(std::thread::current().id());
        *item += index + 3;
    })?;
    assert_eq!(threads.into_inner().unwrap().len(), 3);
    world.barrier().await?;
    let items: Vec<_> = whole.stream().skip(3).try_collect().await?;
    assert!(items.into_iter().eq(3..10_000));
    Ok(())
}
