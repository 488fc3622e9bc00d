//! Gossip beside our own all-reduce.

use std::time::{Duration, Instant};

use lamellar::Result;
use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;

use crate::buffer::MIB;
use crate::sample::microseconds;

const LEN: usize = 4 * MIB / size_of::<f32>();

/// Each of two PEs ends with the average of their vectors.
pub async fn exchange(world: &World) -> Result<f64> {
    let mut segment = Segment::<f32>::new(
        world,
        LEN,
        Graph::AllToAll,
        Reduction::AverageWithOwn,
        Mode::Acknowledged,
    )
    .await?;
    segment.outgoing_mut(0, LEN)?.fill(world.my_pe() as f32);
    let figure = microseconds(world, async |_| {
        segment.push().await?;
        segment.reduce_in_place().await.map(drop)
    });
    let figure = figure.await?;
    assert!(segment.outgoing().iter().all(|&value| value == 0.5));
    Ok(figure)
}

const MODEL: usize = 16 << 10;
const STEP: Duration = Duration::from_millis(2);

/// A sleep stands in for a step's computing, so that four PEs need not share two cores.
fn compute(world: &World) {
    std::thread::sleep(if world.my_pe() == world.num_pes() - 1 { 10 * STEP } else { STEP });
}

/// PE 0's steps a second, when the last PE's take ten times as long.
pub async fn steps_beside_a_straggler(world: &World) -> Result<f64> {
    let mut segment =
        Segment::new(world, MODEL, Graph::Halton, Reduction::AverageWithOwn, Mode::Asynchronous)
            .await?;
    let (mut model, start, mut steps) = (vec![world.my_pe() as f32; MODEL], Instant::now(), 0);
    while start.elapsed() < 300 * STEP {
        compute(world);
        segment.store(0, &model, 1.0)?;
        segment.push().await?;
        segment.reduce(&mut model).await?;
        steps += 1;
    }
    let figure = f64::from(steps) / start.elapsed().as_secs_f64();
    let models = world.all_gather_value(model[MODEL - 1]).await?;
    assert!(models.iter().all(|other| (other - model[0]).abs() < 0.01), "no consensus: {models:?}");
    Ok(figure)
}

pub async fn steps_by_all_reduce(world: &World) -> Result<f64> {
    const STEPS: u32 = 30;
    let (mut model, start, pes) =
        (vec![world.my_pe() as f32; MODEL], Instant::now(), world.num_pes() as f32);
    for _ in 0..STEPS {
        compute(world);
        world.all_reduce(&mut model, op::Sum).await?;
        for value in model.iter_mut() {
            *value /= pes;
        }
    }
    assert_eq!(model[0], (pes - 1.0) / 2.0);
    Ok(f64::from(STEPS) / start.elapsed().as_secs_f64())
}
