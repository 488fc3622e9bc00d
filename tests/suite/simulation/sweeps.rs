//! Each protocol under many seeds, with the smallest buffers, with and without deaths.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use lamellar::gossip::Mode;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result, Routing, WorldBuilder, sim};

use super::workloads::{
    access_memory, average, collect, flood, leads_once_all_have_joined, outlive, update_actors,
    wander,
};
use super::{a_while, exit, seeds};
use crate::support::{Job, expect_error};

fn cramped() -> WorldBuilder {
    World::builder().buffer_bytes(64 << 10)
}

fn routed() -> WorldBuilder {
    cramped().routing(Routing::TwoHop)
}

fn random() -> Rng {
    Rng::with_seed(sim::random(u64::MAX))
}

/// Kills two PEs, often the first ones, and often the second while the others deal with the first.
async fn plan_two_deaths(world: &World) {
    let pick = |pes: usize| sim::random([2, pes as u64][sim::random(2) as usize]) as usize;
    if leads_once_all_have_joined(world).await {
        let (first, at) = (pick(world.num_pes()), a_while());
        let second = (first + 1 + pick(world.num_pes() - 1)) % world.num_pes();
        sim::kill(first, at);
        // A death is noticed after 2 ms.
        sim::kill(second, at + Duration::from_millis(2 * sim::random(2)) + a_while());
    }
}

/// A map's batches, whose results depend on their order.
async fn update_a_map(team: &Team, random: &mut Rng) -> Result<()> {
    let map = DistMap::<(usize, u8), Vec<u16>>::new(team, |all, more| all.extend(more)).await?;
    let entries: Vec<_> =
        (0..150).map(|number| ((team.my_pe(), random.u8(..12)), vec![number])).collect();
    map.batch_merge(entries.clone()).await?;
    let keys = (0..12).map(|key| (team.my_pe(), key));
    for (key, found) in keys.clone().zip(map.batch_get(keys).await?) {
        let merged =
            entries.iter().filter(|(its_key, _)| *its_key == key).map(|(_, value)| value[0]);
        assert!(merged.eq(found.unwrap_or_default()));
    }
    team.barrier().await
}

/// Makes two sweeps of a round of work.
macro_rules! sweep {
    ($name:ident, $builder:expr, |$team:ident| $work:expr) => {
        mod $name {
            use super::*;

            #[lamellar::test(pes = [2, 7], seeds = seeds(), builder = $builder)]
            async fn undisturbed(world: World) -> Result<()> {
                outlive(&world, world.num_pes(), async |$team| $work.await).await.map(drop)
            }

            #[lamellar::test(pes = 6, seeds = seeds(), builder = $builder)]
            async fn with_deaths(world: World) -> Result<()> {
                plan_two_deaths(&world).await;
                outlive(&world, 4, async |$team| $work.await).await.map(drop)
            }
        }
    };
}

sweep!(quiescence, cramped(), |team| wander(team, &mut random(), &mut Vec::new()));
sweep!(credits, cramped(), |team| flood(team, &mut random()));
sweep!(routed_actors, routed(), |team| update_actors(team, &mut random()));
sweep!(routed_maps, routed(), |team| update_a_map(team, &mut random()));
sweep!(routed_quiescence, routed(), |team| wander(team, &mut random(), &mut Vec::new()));
sweep!(routed_credits, routed(), |team| flood(team, &mut random()));
sweep!(routed_memory, routed(), |team| access_memory(team));
sweep!(collectives, cramped(), |team| collect(team));
sweep!(collectives_on_hosts, cramped().pes_per_host(3), |team| collect(team));
sweep!(memory, cramped(), |team| access_memory(team));
sweep!(shrinking, cramped(), |team| team.barrier());
sweep!(gossip, cramped(), |team| average(
    team,
    [Mode::Notify, Mode::Acknowledged][team.num_pes() % 2]
));

/// Kills two PEs while the rest use only each other. Nothing may fail, be lost or be repeated.
async fn work_while_relays_die(world: &World, rounds: u64) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let array = DistArray::<u64>::new(world, pes * pes, Distribution::Cyclic).await?;
    let received = Darc::new(world, AtomicU64::new(0)).await?;
    let first = 1 + sim::random(pes as u64 - 2) as usize;
    let doomed = world.broadcast_value(0, Some([first, pes - 1])).await?;
    if leads_once_all_have_joined(world).await {
        for pe in doomed {
            sim::kill(pe, a_while() * 4);
        }
    }
    let living: Vec<_> = (0..pes).filter(|pe| !doomed.contains(pe)).collect();
    if doomed.contains(&me) {
        return std::future::pending().await;
    }
    let mine: Vec<_> = living.iter().map(|pe| me * pes + pe).collect();
    for round in 0..rounds {
        for &pe in &living {
            let received = received.clone();
            world
                .send(pe, remote!(|_, received: Darc<AtomicU64>| _ = received.fetch_add(1, SeqCst)))
                .await?;
        }
        assert_eq!(array.batch_fetch_add(&mine, 1).await?, vec![round; living.len()]);
    }
    assert_eq!(array.batch_load(&mine).await?, vec![rounds; living.len()]);
    let survivors = outlive(world, living.len(), async |_| Ok(())).await?;
    let relayed = world.stats().by_type.contains_key("(relayed)");
    assert!(survivors.all_reduce_value(relayed, |a, b| a | b).await?);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(received.load(SeqCst), rounds * living.len() as u64);
    Ok(())
}

#[lamellar::test(pes = 9, seeds = seeds(), builder = routed())]
async fn messages_and_arrays_outlive_their_relays(world: World) -> Result<()> {
    work_while_relays_die(&world, 6).await
}

/// The smallest job that routes by default, and in which relays wait to fill their batches.
#[lamellar::test(pes = 17, seeds = seeds(), builder = World::builder().buffer_bytes(512 << 10))]
async fn they_do_so_where_routing_is_chosen_by_default(world: World) -> Result<()> {
    work_while_relays_die(&world, 2).await
}

#[lamellar::test(pes = 5, seeds = seeds(), builder = cramped())]
async fn objects_that_lose_members_are_still_dropped(world: World) -> Result<()> {
    plan_two_deaths(&world).await;
    let mut traces = Vec::new();
    outlive(&world, 3, async |team| wander(team, &mut random(), &mut traces).await).await?;
    sleep(Duration::from_secs(1)).await;
    assert!(traces.iter().all(|trace| trace.is_dropped.load(SeqCst)));
    Ok(())
}

#[lamellar::test(pes = 5, seeds = seeds(), builder = cramped())]
async fn the_rest_go_on_without_a_pe_that_is_cut_off(world: World) -> Result<()> {
    if leads_once_all_have_joined(&world).await {
        sim::cut(3, sim::random(3) as usize, a_while());
    }
    let rest = async |team: &Team| {
        sleep(Duration::from_secs(if team.num_pes() == 5 { sim::random(2) * 10 } else { 0 })).await;
        collect(team).await
    };
    let outcome = outlive(&world, 4, rest).await;
    if world.my_pe() == 3 {
        expect_error(outcome, ErrorKind::NoQuorum, "PE 3 cannot go on");
        return exit(&world).await;
    }
    outcome.map(drop)
}

#[test]
fn shutdown_finishes_the_work_of_the_living_whenever_others_die() {
    let job = Job::scenario("die-in-shutdown", 5).env("LAMELLAR_BACKEND", "sim");
    let outcome = job.arg(seeds().end.to_string()).run();
    assert_eq!(outcome.stdout, "ran\n".repeat(seeds().count()));
    let is_expected = |line: &&str| {
        line.ends_with("killed it")
            || line.ends_with("failed")
            || line.starts_with("To run it again")
    };
    assert_eq!(outcome.stderr.lines().find(|line| !is_expected(line)), None, "{outcome:#?}");
    assert!(outcome.stderr.contains("killed it"));
}
