//! Our side of the sweep. It does what `mpi_sweep.c` does, and prints the same lines.

use std::time::Instant;

use futures::future::try_join;
use lamellar::prelude::*;
use lamellar::{Number, Result};

use crate::sample::{largest, median};

const SAMPLES: usize = 3;
const SHORTEST_SAMPLE: f64 = 0.01;
const LONGEST: usize = 4 << 20;

/// One store in each cache line, so that no reader finds the last call's copy still valid.
fn touch<T: Copy>(data: &mut [T], value: T) {
    for item in data.iter_mut().step_by(64 / size_of::<T>()) {
        *item = value;
    }
}

/// `words` are a call's name, and then sizes in bytes.
pub async fn run(world: &World, words: &str) -> Result<()> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let mut words = words.split(' ');
    let call = words.next().expect("a call is named");
    let [mut outgoing, mut incoming] = [(); 2].map(|()| vec![0f64; pes * LONGEST / 8]);
    for bytes in words {
        let len = bytes.parse::<usize>().expect("a size is a number") / 8;
        let (all_out, all_in) = (&mut outgoing[..pes * len], &mut incoming[..pes * len]);
        let last = (pes - 1) * len;
        let seconds = match call {
            "pingpong" => {
                time(world, async |i| {
                    if me == 0 {
                        touch(&mut all_out[..len], i);
                        world.send_slice(1, 0, &all_out[..len]).await?;
                    }
                    if me < 2 {
                        world.receive_slice(1 - me, 0, &mut all_in[..len]).await?;
                        assert_eq!(all_in[0], i);
                    }
                    if me == 1 {
                        touch(&mut all_out[..len], i);
                        world.send_slice(0, 0, &all_out[..len]).await?;
                    }
                    Ok(())
                })
                .await
            }
            "halo" => {
                time(world, async |i| {
                    touch(&mut all_out[..len], i);
                    let send = world.send_slice((me + 1) % pes, 0, &all_out[..len]);
                    let receive = world.receive_slice((me + pes - 1) % pes, 0, &mut all_in[..len]);
                    try_join(send, receive).await?;
                    assert_eq!(all_in[0], i);
                    Ok(())
                })
                .await
            }
            "allreduce" => all_reduce::<f64>(world, &mut all_out[..len]).await,
            "allreduce-u8" => all_reduce::<u8>(world, &mut all_out[..len]).await,
            "allreduce-u16" => all_reduce::<u16>(world, &mut all_out[..len]).await,
            "allreduce-f32" => all_reduce::<f32>(world, &mut all_out[..len]).await,
            "allreduce-u64" => all_reduce::<u64>(world, &mut all_out[..len]).await,
            "bcast" => {
                time(world, async |i| {
                    let root = i as usize % pes;
                    if me == root {
                        touch(&mut all_out[..len], i);
                    }
                    world.broadcast(root, &mut all_out[..len]).await?;
                    assert_eq!(all_out[0], i);
                    Ok(())
                })
                .await
            }
            "allgather" => {
                time(world, async |i| {
                    touch(&mut all_out[..len], i);
                    world.all_gather(&all_out[..len], all_in).await?;
                    assert_eq!(all_in[last], i);
                    Ok(())
                })
                .await
            }
            "alltoall" => {
                time(world, async |i| {
                    for pe in 0..pes {
                        touch(&mut all_out[pe * len..][..len], i);
                    }
                    world.all_to_all(all_out, all_in).await?;
                    assert_eq!(all_in[last], i);
                    Ok(())
                })
                .await
            }
            _ => panic!("there is no call `{call}`"),
        }?;
        if me == 0 {
            println!("{call}/{bytes} {:.3}", seconds * 1e6);
        }
    }
    Ok(())
}

async fn all_reduce<T: Number + From<u8> + PartialEq>(
    world: &World,
    room: &mut [f64],
) -> Result<f64> {
    let data = bytemuck::cast_slice_mut::<f64, T>(room);
    time(world, async |i| {
        let term = (i as u32 % 32) as u8;
        touch(data, term.into());
        world.all_reduce(data, op::Sum).await?;
        assert!(data[0] == (term * world.num_pes() as u8).into());
        Ok(())
    })
    .await
}

/// The seconds of one call of `operation`, which is told how many went before in its sample.
async fn time(world: &World, mut operation: impl AsyncFnMut(f64) -> Result<()>) -> Result<f64> {
    let mut sample = async |n: u32| {
        world.barrier().await?;
        let start = Instant::now();
        for i in 0..n {
            operation(i.into()).await?;
        }
        largest(world, start.elapsed().as_secs_f64()).await
    };
    let mut n = 1;
    sample(2).await?;
    while sample(n).await? < SHORTEST_SAMPLE {
        n *= 2;
    }
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        times.push(sample(n).await? / f64::from(n));
    }
    Ok(median(times).expect("there are samples"))
}
