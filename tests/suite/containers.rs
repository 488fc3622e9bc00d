//! Sets, bags, disjoint sets, and the collectives for jobs on data.

use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{Error, ErrorKind, Result};

use crate::support::{expect_error, reversed};

#[lamellar::test(pes = 3)]
async fn agree_gives_everyone_the_first_error(world: World) -> Result<()> {
    let me = world.my_pe();
    assert_eq!(world.agree(Ok::<_, String>(me)).await?, me);
    let own = world.agree(if me > 0 { Err(format!("no {me}")) } else { Ok(()) }).await;
    assert_eq!(expect_error(own, ErrorKind::Other, "no 1").pe(), Some(1));
    let read = world.agree(if me == 2 { std::fs::read("/") } else { Ok(Vec::new()) }).await;
    expect_error(read, ErrorKind::Io, "PE 2: Is a directory");
    Ok(())
}

#[lamellar::test(pes = [1, 2, 5])]
async fn a_shuffle_keeps_the_order_of_ranks_and_rows(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let (me, size) = (team.my_pe(), team.num_pes());
    let rows_of = |rank: usize| (0..3000 * (rank + 1)).map(move |at| (at, rank.to_string()));
    let mine = team.shuffle(rows_of(me), |row| row.0 % size).await?;
    assert!(mine.into_iter().eq((0..size).flat_map(rows_of).filter(|row| row.0 % size == me)));

    let outside = team.shuffle([me], |&rank| rank + 1).await;
    expect_error(outside, ErrorKind::InvalidPe, &size.to_string());
    Ok(())
}

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn a_sort_is_stable_and_balanced_on_repeated_keys(world: World) -> Result<()> {
    let mut rng = Rng::with_seed(world.my_pe() as u64);
    for (len, distinct) in [(0, 1), (1, 9), (2000, 1), (2000, 3), (2000, 1 << 20)] {
        let len = len * ((world.my_pe() + 1) % 3);
        let rows = Vec::from_iter((0..len).map(|at| (rng.u32(..distinct), world.my_pe(), at)));
        let mut expected = world.all_gather_value(rows.clone()).await?.concat();
        expected.sort();
        let mine = world.sort_by_key(rows, |row| row.0).await?;
        assert!(mine.len() <= expected.len().div_ceil(world.num_pes()) * 9 / 8, "{}", mine.len());
        assert_eq!(world.all_gather_value(mine).await?.concat(), expected);
    }
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn a_sort_of_more_rows_than_it_draws_is_balanced_on_a_periodic_input(
    world: World,
) -> Result<()> {
    const LEN: u32 = 1 << 16;
    let rows = (0..LEN).map(|at| (at % 4, world.my_pe(), at));
    let mine = world.sort_by_key(rows, |row| row.0).await?;
    assert!(mine.len() <= LEN as usize * 17 / 16, "{}", mine.len());
    let all = world.all_gather_value(mine).await?.concat();
    assert!(all.len() == 2 * LEN as usize && all.is_sorted_by(|a, b| a < b));
    Ok(())
}

#[lamellar::test(pes = [1, 4])]
async fn a_bag_rebalances_by_moving_only_the_surplus(world: World) -> Result<()> {
    let (bag, me, size) = (DistBag::new(&world).await?, world.my_pe(), world.num_pes());
    bag.push(1000 + me).await?;
    bag.batch_push_to((10 * me..10 * me + 10).map(|item| (item % 2 % size, item))).await?;
    if me == 0 {
        bag.push_to(size - 1, 999).await?;
    }
    bag.rebalance().await?;
    assert_eq!(bag.len().await?, 11 * size + 1);
    world.barrier().await?;
    let mine = bag.drain_local().await?;
    assert!((11..=12).contains(&mine.len()) && (me < 2 || mine.contains(&(1000 + me))), "{mine:?}");
    let mut all = world.all_gather_value(mine).await?.concat();
    all.sort();
    assert!(all.into_iter().eq((0..10 * size).chain(999..1000 + size)));
    assert!(bag.is_empty().await?);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_set_has_each_key_once(world: World) -> Result<()> {
    let set = DistSet::<String>::new(&world).await?;
    let is_new = set.insert("once".to_owned()).await?;
    assert_eq!(world.all_reduce_value(u8::from(is_new), op::Sum).await?, 1);
    set.batch_insert((0..50).map(|number| number.to_string())).await?;
    assert!(set.contains("49").await? && !set.contains("50").await?);
    assert_eq!(set.batch_contains(["no".into(), "0".into()]).await?, [false, true]);
    world.barrier().await?;
    let had = set.remove("once").await?;
    assert_eq!(world.all_reduce_value(u8::from(had), op::Sum).await?, 1);
    assert_eq!(world.all_reduce_value(set.drain_local().await?.len(), op::Sum).await?, 50);
    assert!(set.is_empty().await?);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_map_takes_fallible_batches_and_gives_its_top_entries(world: World) -> Result<()> {
    let counts = DistMap::<String, usize>::new(&world, |count, more| *count += more).await?;
    let entries = (0..100).map(|number| match number {
        60 => Err(Error::new(ErrorKind::InvalidData, "bad line")),
        _ => Ok((number.to_string(), number / 2)),
    });
    expect_error(counts.try_batch_merge(entries).await, ErrorKind::InvalidData, "bad line");
    let entry = |key: &str, count| (key.to_owned(), count * world.num_pes());
    let top = counts.top_k(3, |_, count| *count).await?;
    assert_eq!(top, [entry("58", 29), entry("59", 29), entry("56", 28)]);
    assert_eq!(counts.top_k(0, |_, count| *count).await?, []);
    assert_eq!(counts.top_k(usize::MAX, |key, _| key.len()).await?.len(), 60);
    assert_eq!(counts.get("2").await?, Some(world.num_pes()));
    Ok(())
}

#[lamellar::test(pes = [1, 2, 5], seeds = 0..3)]
async fn disjoint_sets_match_serial_labels(world: World) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for edges in [0, 150, 300, 900] {
        let pairs = Vec::from_iter((0..edges).map(|_| (rng.usize(..400), rng.usize(..400))));
        let mut labels = Vec::from_iter(0..400);
        for &(a, b) in &pairs {
            let (from, to) = (labels[a], labels[b]);
            labels.iter_mut().filter(|label| **label == from).for_each(|label| *label = to);
        }
        let sets = DistDisjointSet::new(&world).await?;
        for batch in pairs.chunks(7).skip(world.my_pe()).step_by(world.num_pes()) {
            sets.batch_union(batch.iter().copied()).await?;
        }
        let mentioned = pairs.iter().map(|pair| labels[pair.0]);
        assert_eq!(sets.num_sets().await?, std::collections::BTreeSet::from_iter(mentioned).len());
        let roots = sets.batch_find(0..400).await?;
        for key in 0..400 {
            assert_eq!((labels[roots[key]], roots[labels[key]]), (labels[key], roots[key]));
        }
    }
    Ok(())
}
