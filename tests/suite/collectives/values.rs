//! The collectives on serde values.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::layouts::also_on_hosts;
use crate::support::{expect_error, reversed};

/// Texts of very different sizes: every third is empty, and one is longer than a batch.
fn text(seed: usize) -> String {
    format!("{seed},").repeat(if seed == 1 { 100_000 } else { seed % 3 * seed })
}

fn texts(team: &Team) -> Vec<String> {
    (0..team.num_pes()).map(text).collect()
}

also_on_hosts!(pes = [1, 2, 3, 5, 6, 7, 12], from_and_to_every_root);
async fn from_and_to_every_root(team: &Team) -> Result<()> {
    let me = team.my_pe();
    for root in 0..team.num_pes() {
        let all = (me == root).then(|| texts(team));
        // What the others pass is ignored, whether or not they pass anything.
        let offered = (me == root || me % 2 == 1).then(|| text(me));
        assert!(team.broadcast_value(root, offered).await? == text(root));
        assert!(team.gather_value(root, text(me)).await? == all);
        assert!(team.scatter_value(root, all.unwrap_or_default()).await? == text(me));
    }
    Ok(())
}

also_on_hosts!(pes = [1, 2, 3, 5, 6, 7, 12], all_gather_and_all_reduce_keep_rank_order);
async fn all_gather_and_all_reduce_keep_rank_order(team: &Team) -> Result<()> {
    let mine = text(team.my_pe());
    assert!(team.all_gather_value(mine.clone()).await? == texts(team));
    let concatenate = |lower: String, higher: String| lower + &higher;
    assert!(team.all_reduce_value(mine, concatenate).await? == texts(team).concat());
    assert_eq!(team.all_reduce_value(team.my_pe(), op::Max).await?, team.num_pes() - 1);
    Ok(())
}

#[lamellar::test(pes = [1, 2, 3, 5, 6, 7, 12])]
async fn all_to_all_with_one_pe_empty_then_all_then_none(world: World) -> Result<()> {
    let (me, size) = (world.my_pe(), world.num_pes());
    for empty in [size - 1..size, 0..size, 0..0] {
        let block = |from: usize, to: usize| {
            let is_empty = empty.contains(&from) || empty.contains(&to);
            vec![from * size + to; if is_empty { 0 } else { 1 + from + 100 * to }]
        };
        let incoming = world.all_to_all_value((0..size).map(|to| block(me, to)).collect()).await?;
        assert_eq!(incoming, Vec::from_iter((0..size).map(|from| block(from, me))));
    }
    Ok(())
}

#[lamellar::test(pes = 3, builder = World::builder().max_message(4096))]
async fn the_message_limit_holds_for_values_but_not_slices(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let mut data = vec![team.my_pe() as u8; 10_000];
    team.broadcast(1, &mut data).await?;
    assert!(data.iter().all(|&byte| byte == 1));
    expect_error(team.broadcast_value(1, Some(data)).await, ErrorKind::TooLarge, "");
    Ok(())
}

#[lamellar::test(pes = [1, 2, 5, 12])]
async fn scans_of_values_go_in_rank_order(world: World) -> Result<()> {
    let (me, join) = (world.my_pe(), |lower: String, higher: String| lower + &higher);
    let text =
        |ranks: std::ops::Range<usize>| String::from_iter(ranks.map(|rank| format!("{rank},")));
    assert_eq!(world.scan_value(text(me..me + 1), join).await?, text(0..me + 1));
    let before = world.exclusive_scan_value(text(me..me + 1), String::new(), join).await?;
    assert_eq!(before, text(0..me));
    assert_eq!(world.scan_value(me == 1, op::BitOr).await?, me >= 1);
    Ok(())
}

#[lamellar::test(pes = [1, 3, 10], builder = World::builder().max_message(4096))]
async fn blocks_of_any_lengths_are_dealt(world: World) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    // All are empty, or some; then they are around the length that is fetched, and far past it.
    for scale in [0, 1, 2048, 30_000] {
        let block = |from: usize, to: usize| vec![from * pes + to; (from + 2 * to) % 3 * scale];
        let sent = Vec::from_iter((0..pes).map(|to| block(me, to)));
        let due = Vec::from_iter((0..pes).map(|from| block(from, me)));
        let counts = |blocks: &[Vec<_>]| Vec::from_iter(blocks.iter().map(Vec::len));
        let received = world.all_to_all_varying(&sent.concat(), &counts(&sent)).await?;
        assert_eq!(received, (due.concat(), counts(&due)));
    }
    let mut counts = vec![0; pes];
    counts[0] = usize::from(me == 0);
    let refused = world.all_to_all_varying::<u8>(&[], &counts).await;
    crate::support::expect_error(refused, lamellar::ErrorKind::Mismatch, "add up to 1");
    world.barrier().await
}
