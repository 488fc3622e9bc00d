//! Closures that run on a map's entries.

use std::collections::BTreeMap;

use fastrand::Rng;
use lamellar::map::Visit;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{expect_error, next_pe};

type Lists = DistMap<String, Vec<u8>>;

/// Appends, or removes the entry for a zero. Gives the length before.
fn append(entry: &mut Option<Vec<u8>>, item: u8) -> Option<usize> {
    let before = entry.as_ref().map(Vec::len);
    match item {
        0 => *entry = None,
        _ => entry.get_or_insert_default().push(item),
    }
    before
}

#[lamellar::test(pes = [1, 3], builder = World::builder().threads(2))]
async fn visits_agree_with_a_serial_map(world: World) -> Result<()> {
    let lists = Lists::new(&world, |list, more| list.extend(more)).await?;
    let visit = lists.register(|_, entry, item| append(entry, item)).await?;
    let (me, mut model) = (world.my_pe(), BTreeMap::<String, Option<Vec<u8>>>::new());
    let mut rng = Rng::with_seed(me as u64);
    for round in 0..6 {
        let pairs =
            Vec::from_iter((0..5000).map(|_| (format!("{me} {}", rng.u16(..300)), rng.u8(..5))));
        let apply =
            |(key, item): &(String, u8)| append(model.entry(key.clone()).or_default(), *item);
        let expected = Vec::from_iter(pairs.iter().map(apply));
        if round % 2 == 0 {
            lists.batch_visit(&visit, pairs).await?;
        } else {
            assert_eq!(lists.batch_fetch_visit(&visit, pairs).await?, expected);
        }
        assert_eq!(
            lists.batch_get(model.keys().cloned()).await?,
            Vec::from_iter(model.values().cloned())
        );
    }
    let present = world.all_reduce_value(model.values().flatten().count(), op::Sum).await?;
    assert_eq!(lists.len().await?, present);
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn a_visit_travels_and_carries_handles(world: World) -> Result<()> {
    let (sums, offset) =
        (DistMap::<u8, u64>::new(&world, |_, _| {}).await?, Darc::new(&world, 10).await?);
    let visit = sums
        .register(|key, entry, by: Darc<u64>| *entry.get_or_insert(u64::from(*key)) += *by)
        .await?;
    let add = remote!(|_,
                       sums: &DistMap<u8, u64>,
                       visit: Visit<u8, u64, Darc<u64>>,
                       offset: Darc<u64>|
     -> Result<()> {
        sums.batch_visit(&visit, (0..4).map(|key| (key, offset.clone()))).await?;
        sums.visit(&visit, 0, offset).await
    });
    world.spawn(next_pe(&world), add).await??;
    world.barrier().await?;
    assert_eq!(sums.batch_get(0..4).await?, [40, 21, 22, 23].map(Some));
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn failures_are_reported_and_lose_no_entry(world: World) -> Result<()> {
    let counts = DistMap::<u8, u64>::new(&world, |_, _| {}).await?;
    let visit = counts.register(|&key, entry, by: u64| {
        *entry.get_or_insert(0) += by;
        assert!(by != 100, "too many");
        if by == 0 { Err(format!("nothing for {key}")) } else { Ok(()) }
    });
    let visit = visit.await?;
    let failed = counts.batch_visit(&visit, [(1, 1), (1, 100), (1, 1)]).await;
    expect_error(failed, ErrorKind::Panicked, "too many");
    let failed = counts.batch_visit(&visit, [(1, 0), (1, 1)]).await;
    expect_error(failed, ErrorKind::HandlerFailed, "nothing for 1");
    let failed =
        counts.try_batch_visit(&visit, ["1", "x", "1"].map(|by| Ok((1, by.parse()?)))).await;
    expect_error(failed, ErrorKind::Other, "invalid digit");
    world.barrier().await?;
    assert_eq!(counts.get(1).await?, Some(2 * 104));

    let other = DistMap::<u8, u64>::new(&world, |_, _| {}).await?;
    expect_error(other.visit(&visit, 1, 1).await, ErrorKind::Mismatch, "another map");
    Ok(())
}
