//! After a network split one side goes on at most, and as one team.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{Backend, ErrorKind, Result, sim};

use super::workloads::leads_once_all_have_joined;
use super::{a_while, exit, seeds};
use crate::support::expect_error;

const ROUNDS: usize = 12;
const SECOND: Duration = Duration::from_secs(1);

fn members(team: &Team) -> Vec<usize> {
    (0..team.num_pes()).map(|rank| team.to_world(rank).unwrap()).collect()
}

/// Has the PEs shrink again and again while the faults that `plan` makes strike. Checks that no
/// round gives two teams, and returns the PEs that went on to the end.
fn survivors(num_pes: usize, seed: u64, plan: fn()) -> Vec<usize> {
    #[derive(Default)]
    struct Record {
        teams: BTreeMap<usize, BTreeSet<Vec<usize>>>,
        finishers: BTreeSet<usize>,
    }

    let record = Arc::new(Mutex::new(Record::default()));
    let shared = record.clone();
    // So short that the PEs give each other up in the middle of a `shrink`.
    let silence = Duration::from_micros(1 << (seed % 12));
    let builder = World::builder().backend(Backend::Sim).pes(num_pes).peer_timeout(silence);
    let code = builder.seed(seed).run(move |world| {
        let record = shared.clone();
        async move {
            if leads_once_all_have_joined(&world).await {
                plan();
            }
            let mut team = Team::clone(&world);
            for round in 0..ROUNDS {
                if round == ROUNDS - 1 {
                    sleep(10 * SECOND).await;
                }
                match team.shrink().await {
                    Ok(next) => team = next,
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::NoQuorum, "{error}");
                        return exit(&world).await;
                    }
                }
                record.lock().unwrap().teams.entry(round).or_default().insert(members(&team));
            }
            assert_eq!(team.all_gather_value(world.my_pe()).await?, members(&team));
            record.lock().unwrap().finishers.insert(world.my_pe());
            Ok(())
        }
    });
    let record = record.lock().unwrap();
    assert_eq!(code, ExitCode::SUCCESS, "seed {seed}");
    assert!(record.teams.values().all(|teams| teams.len() == 1), "seed {seed}: {:?}", record.teams);
    Vec::from_iter(record.finishers.iter().copied())
}

#[track_caller]
fn assert_survivors(num_pes: usize, expected: &[usize], plan: fn()) {
    for seed in seeds() {
        assert_eq!(survivors(num_pes, seed, plan), expected, "seed {seed}");
    }
}

#[test]
fn of_two_halves_the_one_with_the_lowest_rank_goes_on() {
    assert_survivors(8, &[0, 1, 2, 3], || {
        let at = a_while();
        for link in 0..16 {
            sim::cut(link / 4, 4 + link % 4, at);
        }
    });
    assert_survivors(6, &[0, 3, 5], || sim::split(&[1, 2, 4], a_while()));
}

#[test]
fn the_larger_side_goes_on_without_the_lowest_rank() {
    assert_survivors(7, &[2, 3, 5, 6], || sim::split(&[0, 1, 4], a_while()));
}

/// Some seeds cut PE 0 off just as it has returned from `shrink` with a team that the rest await.
#[test]
fn a_team_that_the_smaller_side_already_has_is_the_larger_sides_too() {
    for seed in 0..8 * seeds().end {
        let plan = || sim::split(&[0], Duration::from_nanos(sim::random(100_000)));
        assert_eq!(survivors(3, seed, plan), [1, 2], "seed {seed}");
    }
}

#[test]
fn no_side_goes_on_if_the_rest_outnumber_each() {
    assert_survivors(7, &[], || {
        let at = a_while();
        sim::split(&[0, 1, 2], at);
        sim::split(&[3, 4], at);
    });
}

#[test]
fn a_cut_that_leaves_a_way_round_costs_one_pe() {
    assert_survivors(4, &[1, 2, 3], || sim::cut(0, 1 + sim::random(3) as usize, a_while()));
}

#[test]
fn pes_that_have_exited_count_for_no_side() {
    assert_survivors(7, &[5, 6], || {
        for pe in 0..4 {
            sim::kill(pe, a_while());
        }
        sim::split(&[4], SECOND);
    });
}

#[test]
fn no_mix_of_splits_cuts_and_deaths_gives_two_teams() {
    const PES: usize = 7;
    let plan = || {
        let pick = || sim::random([2, PES as u64][sim::random(2) as usize]) as usize;
        let mut at = Duration::ZERO;
        for _ in 0..=sim::random(3) {
            // A death is noticed after 2 ms.
            at += a_while() + Duration::from_millis(2 * (sim::random(4) / 3));
            match (sim::random(3), pick()) {
                (0, pe) => sim::kill(pe, at),
                (1, pe) => sim::cut(pe, (pe + 1 + pick() % (PES - 1)) % PES, at),
                _ => sim::split(&Vec::from_iter((0..PES).filter(|_| sim::random(2) == 0)), at),
            }
        }
    };
    let sizes = Vec::from_iter((0..8 * seeds().end).map(|seed| survivors(PES, seed, plan).len()));
    assert!(sizes.iter().any(|size| (1..=PES / 2).contains(size)), "{sizes:?}");
}

#[lamellar::test(pes = 8, seeds = 0..4)]
async fn the_side_that_went_on_can_split_again(world: World) -> Result<()> {
    if leads_once_all_have_joined(&world).await {
        sim::split(&[0, 1, 2], SECOND);
        sim::split(&[3, 4], 100 * SECOND);
    }
    for (losers, text) in [(0..3, "without PEs 3-7"), (3..5, "without PEs 5-7")] {
        sleep(90 * SECOND).await;
        let outcome = world.shrink().await;
        if losers.contains(&world.my_pe()) {
            expect_error(outcome, ErrorKind::NoQuorum, text);
            expect_error(world.shrink().await, ErrorKind::NoQuorum, text);
            return exit(&world).await;
        }
        assert_eq!(members(&outcome?), Vec::from_iter(losers.end..8));
    }
    Ok(())
}
