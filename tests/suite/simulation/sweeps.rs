//! Each protocol under many seeds, with the smallest buffers, with and without deaths.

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
sweep!(routing, cramped().routing(Routing::TwoHop), |team| update_actors(team, &mut random()));
sweep!(collectives, cramped(), |team| collect(team));
sweep!(collectives_on_hosts, cramped().pes_per_host(3), |team| collect(team));
sweep!(memory, cramped(), |team| access_memory(team));
sweep!(shrinking, cramped(), |team| team.barrier());
sweep!(gossip, cramped(), |team| average(
    team,
    [Mode::Notify, Mode::Acknowledged][team.num_pes() % 2]
));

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
