//! Gossip segments.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{PATIENCE, assert_waits, expect_error, scaled, with_and_without_rdma};

const MODES: [Mode; 3] = [Mode::Asynchronous, Mode::Notify, Mode::Acknowledged];

fn regular_graphs() -> [Graph; 5] {
    [
        Graph::AllToAll,
        Graph::Ring,
        Graph::Exponential,
        Graph::Halton,
        Graph::Random { degree: 2, seed: 5 },
    ]
}

/// What `pe` pushes in `round`: a range, and values that are exact in any sum.
fn contribution(pe: usize, round: usize, len: usize) -> (Range<usize>, Vec<f32>) {
    let mut rng = Rng::with_seed((100 * round + pe) as u64);
    let start = rng.usize(..len);
    let range = if round == 0 { 0..len } else { start..rng.usize(start + 1..=len) };
    (range.clone(), range.map(|_| f32::from(rng.i8(..))).collect())
}

#[cfg_attr(debug_assertions, lamellar::test(pes = [1, 2, 3, 5]))]
#[cfg_attr(not(debug_assertions), lamellar::test(pes = [1, 2, 3, 4, 5, 6, 7, 8, 9]))]
async fn each_reduction_equals_a_serial_model_on_every_graph(world: World) -> Result<()> {
    const LEN: usize = 37;
    let (me, last) = (world.my_pe(), world.num_pes() - 1);
    let others = [
        Graph::ParameterServer { server: last },
        Graph::OneToAll { source: last / 2 },
        Graph::None,
        Graph::Edges(vec![(0, last), (last, last), (last / 2, last), (0, last), (last, 0)]),
    ];
    type Model = fn(f64, &[f64]) -> f64;
    for (number, graph) in regular_graphs().into_iter().chain(others).enumerate() {
        let latest =
            Reduction::custom(|own: &mut [f64], arrival| own.copy_from_slice(arrival.values));
        let reductions: [(_, Model); 4] = [
            (Reduction::Average, |_, all| all.iter().sum::<f64>() / all.len() as f64),
            (Reduction::AverageWithOwn, |own, all| {
                (own + all.iter().sum::<f64>()) / (all.len() + 1) as f64
            }),
            (Reduction::Sum, |_, all| all.iter().sum()),
            (latest, |_, all| all[all.len() - 1]),
        ];
        for (turn, (reduction, model)) in (number..).zip(reductions) {
            let mut segment =
                Segment::new(&world, LEN, graph.clone(), reduction, MODES[turn % 3]).await?;
            for round in 0..2 {
                let (range, values) = contribution(me, round, LEN);
                segment.store(range.start, &values, 0.5)?;
                assert_eq!(segment.push().await?, segment.targets().len() * range.len() * 8);
                world.barrier().await?;

                let pushes: Vec<_> =
                    segment.sources().iter().map(|&pe| contribution(pe, round, LEN)).collect();
                let mut vector = [1000.0; LEN];
                let reduced = segment.reduce(&mut vector).await?;
                for (index, got) in vector.into_iter().enumerate() {
                    let covering = pushes.iter().filter(|(range, _)| range.contains(&index));
                    let all: Vec<_> = covering
                        .map(|(range, values)| f64::from(values[index - range.start]) / 2.0)
                        .collect();
                    let expected = if all.is_empty() { 1000.0 } else { model(1000.0, &all) };
                    assert!((got - expected).abs() < 1e-12, "{segment:?}: {got} for {expected}");
                }
                let starts = pushes.iter().map(|(range, _)| range.start).min().unwrap_or(0);
                let ends = pushes.iter().map(|(range, _)| range.end).max().unwrap_or(0);
                assert_eq!((reduced.count, reduced.range), (pushes.len(), starts..ends));
                world.barrier().await?;
            }
        }
    }
    Ok(())
}

#[lamellar::test(pes = [2, 5])]
async fn repeated_averaging_converges_to_the_mean(world: World) -> Result<()> {
    let mean = (world.num_pes() - 1) as f64 / 2.0;
    let symmetric = [(Graph::AllToAll, Mode::Notify)];
    for (graph, mode) in
        regular_graphs().map(|graph| (graph, Mode::Acknowledged)).into_iter().chain(symmetric)
    {
        let mut segment =
            Segment::<f64>::new(&world, 3, graph, Reduction::AverageWithOwn, mode).await?;
        segment.outgoing_mut(0, 3)?.fill(world.my_pe() as f64);
        for _ in 0..80 {
            segment.push().await?;
            assert_eq!(segment.reduce_in_place().await?.count, segment.sources().len());
        }
        assert!(segment.outgoing().iter().all(|value| (value - mean).abs() < 1e-6), "{segment:?}");
    }
    Ok(())
}

async fn a_fast_sender_tears_no_vector(world: World) -> Result<()> {
    const LEN: usize = 20_000;
    const PUSHES: usize = scaled(100, 400);
    for mode in MODES {
        let check = Reduction::custom(|own: &mut [f32], arrival| {
            let (first, rest) = (arrival.values[0], &arrival.values[1..]);
            // Gives the sender time to write here, if it ever would.
            std::thread::yield_now();
            assert!(rest == &arrival.values[..rest.len()] && arrival.values[0] == first, "torn");
            assert!(first > own[0], "push {first} came after {}", own[0]);
            own[0] = first;
        });
        let mut segment =
            Segment::new(&world, LEN, Graph::OneToAll { source: 0 }, check, mode).await?;
        if world.my_pe() == 0 {
            for number in 1..=PUSHES {
                segment.outgoing_mut(0, LEN)?.fill(number as f32);
                segment.push().await?;
            }
            segment.end().await?;
            continue;
        }
        let (mut vector, mut count, mut has_ended) = (vec![0.0; LEN], 0, false);
        while !has_ended {
            let reduced = segment.reduce(&mut vector).await?;
            (count, has_ended) = (count + reduced.count, reduced.has_ended);
        }
        assert_eq!(vector[0], PUSHES as f32, "the newest push is never lost");
        assert!(mode != Mode::Acknowledged || count == PUSHES);
    }
    Ok(())
}
with_and_without_rdma!(pes = [2], a_fast_sender_tears_no_vector);

async fn from_first(team: &Team, mode: Mode) -> Result<Segment<f32>> {
    Segment::new(team, 1, Graph::OneToAll { source: 0 }, Reduction::Average, mode).await
}

#[lamellar::test(pes = [2])]
async fn pushes_that_pile_up_are_replaced_or_queued(world: World) -> Result<()> {
    for (mode, expected) in [
        (Mode::Asynchronous, [(1, 4.0), (0, 4.0), (0, 4.0), (0, 4.0)]),
        (Mode::Notify, [(1, 1.0), (1, 4.0), (0, 4.0), (0, 4.0)]),
    ] {
        let (mut segment, mut vector) = (from_first(&world, mode).await?, [0.0]);
        for value in [1.0, 2.0, 3.0, 4.0] {
            segment.store(0, &[value], 1.0)?;
            segment.push().await?;
        }
        world.barrier().await?;
        if world.my_pe() == 1 {
            for expected in expected {
                let reduced = segment.reduce(&mut vector).await?;
                assert_eq!(((reduced.count, vector[0]), reduced.has_ended), (expected, false));
            }
            if mode == Mode::Notify {
                assert_waits(segment.reduce(&mut vector)).await;
            }
        }
        world.barrier().await?;
    }
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn a_push_waits_for_its_acknowledgements(world: World) -> Result<()> {
    let mut segment = from_first(&world, Mode::Acknowledged).await?;
    segment.push().await?;
    for reducer in [1, 2] {
        if world.my_pe() == 0 {
            assert_eq!(segment.wait(Duration::from_millis(10)).await?, 3 - reducer);
            assert_waits(segment.push()).await;
        }
        world.barrier().await?;
        if world.my_pe() == reducer {
            assert_eq!(segment.reduce(&mut [1.0]).await?.count, 1);
        }
        world.barrier().await?;
    }
    if world.my_pe() == 0 {
        assert_eq!(segment.wait(PATIENCE).await?, 0);
        assert_eq!(segment.push_to(2).await?, 4);
        assert_eq!(segment.wait(Duration::ZERO).await?, 1);
    }
    world.barrier().await
}

#[lamellar::test(pes = [2])]
async fn a_dropped_segment_holds_up_no_neighbour(world: World) -> Result<()> {
    let mut segment =
        Segment::<f32>::new(&world, 1, Graph::Ring, Reduction::Sum, Mode::Acknowledged).await?;
    segment.store(0, &[f64::NAN], 0.0)?;
    segment.push().await?;
    if world.my_pe() == 0 {
        assert_eq!(segment.push().await?, 0);
        let mut vector = [7.0];
        assert_eq!((segment.reduce(&mut vector).await?.count, vector), (1, [0.0]));
        assert!(segment.reduce(&mut vector).await?.has_ended);
    }
    Ok(())
}

#[lamellar::test(pes = [4])]
async fn memory_follows_the_degree(world: World) -> Result<()> {
    for (graph, degree) in [(Graph::None, 0), (Graph::Ring, 1), (Graph::AllToAll, 3)] {
        let segment =
            Segment::<f64>::new(&world, 1000, graph.clone(), Reduction::Sum, Mode::Acknowledged)
                .await?;
        assert_eq!(
            (segment.bytes() / 8000, segment.len(), segment.graph()),
            (1 + degree, 1000, &graph)
        );
    }
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn mistakes_are_named(world: World) -> Result<()> {
    let new = |len, graph| Segment::<f32>::new(&world, len, graph, Reduction::Sum, Mode::Notify);
    expect_error(new(4, Graph::Edges(vec![(0, 1), (1, 2)])).await, ErrorKind::InvalidPe, "1 -> 2");
    expect_error(new(4, Graph::OneToAll { source: 9 }).await, ErrorKind::InvalidPe, "9 -> 0");
    expect_error(new(4, Graph::Random { degree: 0, seed: 1 }).await, ErrorKind::Config, "degree");
    expect_error(new(4 + world.my_pe(), Graph::Ring).await, ErrorKind::Mismatch, "PE 1 for 5");
    expect_error(
        new(4, Graph::Edges(vec![(world.my_pe(), 0)])).await,
        ErrorKind::Mismatch,
        "edges",
    );
    expect_error(new(1 << 50, Graph::Ring).await, ErrorKind::OutOfMemory, "PE 0");

    let mut segment = new(4, Graph::Ring).await?;
    expect_error(
        segment.store(3, &[1.0, 2.0], 1.0),
        ErrorKind::OutOfBounds,
        "offset 3 with length 2",
    );
    expect_error(segment.reduce(&mut [0.0; 3]).await, ErrorKind::OutOfBounds, "has 3");
    expect_error(segment.push_to(world.my_pe()).await, ErrorKind::InvalidPe, "no edge");
    segment.end().await?;
    expect_error(segment.push().await, ErrorKind::Mismatch, "ended");
    Ok(())
}
