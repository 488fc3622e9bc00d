//! The collectives on slices, on several hosts.

use lamellar::lamellae::local;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::layouts::{PES_PER_HOST, in_each_layout, on_hosts, run_on};
use super::serial;
use crate::support::data::{Affine, LONG, assert_same, noise};
use crate::support::expect_error;

/// In bytes: one for each algorithm, within a host and between hosts.
const LENGTHS: [usize; 6] = [0, 64, 1 << 10, 6 << 10, 20 << 10, 130 << 10];

async fn compare_with_serial(team: &Team) -> Result<()> {
    for bytes in LENGTHS {
        let len = bytes / size_of::<Affine>();
        serial::every_collective::<Affine>(team, team.num_pes() - 2, len).await?;
        for root in 0..team.num_pes() {
            serial::broadcast::<Affine>(team, root, len).await?;
            serial::reduce::<Affine>(team, root, len).await?;
        }
    }
    Ok(())
}

#[lamellar::test(pes = [4, 8], builder = on_hosts().rdma(true))]
async fn results_are_serial_with_rdma(world: World) -> Result<()> {
    in_each_layout(&world, compare_with_serial).await
}

#[lamellar::test(pes = 7, builder = on_hosts().rdma(false))]
async fn results_are_serial_without_rdma(world: World) -> Result<()> {
    in_each_layout(&world, compare_with_serial).await
}

#[lamellar::test(pes = 5, builder = on_hosts())]
async fn stripes_never_cut_an_item(world: World) -> Result<()> {
    in_each_layout(&world, async |team| {
        let len = LONG / 3 + 100;
        serial::reduce::<[u8; 3]>(team, 4, len).await?;
        serial::reduce_scatter::<[u8; 3]>(team, len / team.num_pes()).await
    })
    .await
}

/// Unlike a closure, these combine a host's values first even if its ranks lie apart.
#[lamellar::test(pes = 7, builder = on_hosts())]
async fn named_operations_give_serial_results(world: World) -> Result<()> {
    in_each_layout(&world, async |team| {
        let (me, size) = (team.my_pe(), team.num_pes());
        for block in [1, 100, 2000] {
            let mine = noise::<u64>(me, block * size);
            let mut sums = vec![0_u64; mine.len()];
            for terms in (0..size).map(|rank| noise(rank, mine.len())) {
                for (sum, term) in sums.iter_mut().zip(terms) {
                    *sum = sum.wrapping_add(term);
                }
            }
            let (mut data, mut part) = (mine.clone(), vec![0; block]);
            team.all_reduce(&mut data, op::Sum).await?;
            assert_same(&data, &sums);
            team.reduce_scatter(&mine, &mut part, op::Sum).await?;
            assert_same(&part, &sums[me * block..][..block]);
            for root in 0..size {
                data.clone_from(&mine);
                team.reduce(root, &mut data, op::Sum).await?;
                assert_same(&data, if me == root { &sums } else { &mine });
            }
        }
        Ok(())
    })
    .await
}

#[lamellar::test(pes = 31, builder = on_hosts())]
async fn hosts_whose_leaders_take_two_rounds(world: World) -> Result<()> {
    in_each_layout(&world, async |team| {
        for (root, len) in [(0, 1), (30, 5), (13, 500)] {
            serial::every_collective::<[u8; 3]>(team, root, len).await?;
        }
        assert_eq!(team.all_gather_value(team.my_pe()).await?, Vec::from_iter(0..31));
        Ok(())
    })
    .await
}

#[lamellar::test(pes = 7, builder = on_hosts())]
async fn split_by_host_finds_the_hosts(world: World) -> Result<()> {
    in_each_layout(&world, async |team| {
        let mut pes = team.all_gather_value(world.my_pe()).await?;
        pes.retain(|pe| pe / PES_PER_HOST == world.my_pe() / PES_PER_HOST);
        assert_eq!(team.split_by_host().await?.all_gather_value(world.my_pe()).await?, pes);
        Ok(())
    })
    .await
}

#[test]
fn every_host_blames_a_member_that_fails() {
    // A leader, another member, and one that is alone on its host.
    for victim in [3, 4, 6] {
        run_on(local::mesh(7).unwrap(), move |world| {
            world.block_on(world.barrier()).unwrap();
            if world.my_pe() != victim {
                let outcome = world.block_on(world.all_reduce(&mut vec![1_u8; LONG], op::Sum));
                let error = expect_error(outcome, ErrorKind::PeerFailed, "dropped its `World`");
                assert_eq!(error.pe(), Some(victim));
                // Leaving now would be a second failure.
                return Some(world);
            }
            None
        });
    }
}
