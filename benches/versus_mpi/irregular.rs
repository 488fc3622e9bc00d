//! Updates at random places of a table that is dealt out to the PEs in turn.

use lamellar::Result;
use lamellar::prelude::*;

use crate::buffer::Buffer;
use crate::sample::{Load, time};

/// For each PE, at the usual size.
const TABLE: usize = 1 << 20;
pub const INDICES: usize = 1 << 24;

fn hash(value: usize) -> u64 {
    fastrand::Rng::with_seed(value as u64).u64(..)
}

fn random_indices(world: &World, count: usize, table_len: usize, load: Load) -> Buffer {
    let mut indices = Buffer::zeroed(count * size_of::<usize>());
    for (index, drawn) in indices.items::<usize>().iter_mut().zip(load.draw(world, table_len)) {
        *index = drawn;
    }
    indices
}

/// Millions a second in the whole job.
fn rate(world: &World, indices: &[usize], seconds: f64) -> f64 {
    (indices.len() * world.num_pes()) as f64 / seconds / 1e6
}

/// Checks that `counts`, this PE's part of the table, has had `passes` over every PE's `indices`.
async fn check_counts(world: &World, indices: &[usize], passes: u64, counts: &[u64]) -> Result<()> {
    let sent = indices.iter().map(|&index| hash(index).wrapping_mul(passes));
    let own = (world.my_pe()..).step_by(world.num_pes()).zip(counts);
    let counted = own.map(|(index, count)| hash(index).wrapping_mul(*count).wrapping_neg());
    assert_eq!(
        world.all_reduce_value(sent.chain(counted).fold(0, u64::wrapping_add), op::Sum).await?,
        0
    );
    Ok(())
}

struct Counts<const HINTS: bool>(&'static mut [u64]);

impl<const HINTS: bool> Actor for Counts<HINTS> {
    type Message = u32;
    type Reply = ();

    #[inline]
    fn handle(&mut self, offset: u32, _: &mut ActorContext<'_, Self>) {
        self.0[offset as usize] += 1;
    }

    #[inline]
    fn place_of(&self, &offset: &u32) -> Option<&impl Sized> {
        self.0.get(offset as usize).filter(|_| HINTS)
    }
}

pub async fn actor_histogram<const HINTS: bool>(world: &World, load: Load) -> Result<f64> {
    let len = TABLE * load.scale * world.num_pes();
    let table = Box::leak(Box::new(Buffer::zeroed(TABLE * load.scale * size_of::<u64>())));
    let group = ActorGroup::new(world, Counts::<HINTS>(table.items())).await?;
    let (mut indices, mut sender) =
        (random_indices(world, INDICES * load.scale, len, load), group.sender());
    let indices = &*indices.items::<usize>();
    // Division by a multiplication, as in `mpi_peer.c`. It is exact below 2^32.
    let (pes, inverse) = (world.num_pes(), u64::MAX / world.num_pes() as u64 + 1);
    let route = move |&index: &usize| {
        let offset = ((index as u128 * u128::from(inverse)) >> 64) as usize;
        (index - offset * pes, offset as u32)
    };
    let timing = time(world, async |passes| {
        for _ in 0..passes {
            sender.send_all(indices.iter().map(route)).await?;
        }
        world.quiesce().await
    });
    let timing = timing.await?;
    let counts = group.with_local(0, |counts| counts.0.to_vec()).await?;
    check_counts(world, indices, timing.iterations, &counts).await?;
    Ok(rate(world, indices, timing.seconds))
}

/// Gives the array `batch_len` indices at a time.
pub async fn histogram(world: &World, load: Load, batch_len: usize) -> Result<f64> {
    let len = TABLE * load.scale * world.num_pes();
    let table = DistArray::<u64>::new(world, len, Distribution::Cyclic).await?;
    let mut indices = random_indices(world, INDICES * load.scale, len, load);
    let indices = &*indices.items::<usize>();
    let timing = time(world, async |passes| {
        for _ in 0..passes {
            for batch in indices.chunks(batch_len) {
                table.batch_add(batch, 1).await?;
            }
        }
        Ok(())
    });
    let timing = timing.await?;
    check_counts(world, indices, timing.iterations, &table.with_local(|counts| counts.to_vec())?)
        .await?;
    Ok(rate(world, indices, timing.seconds))
}

pub async fn gather(world: &World, load: Load) -> Result<f64> {
    let len = TABLE * load.scale * world.num_pes();
    let table = DistArray::from_fn(world, len, Distribution::Cyclic, hash).await?;
    let (mut indices, mut fetched) = (
        random_indices(world, INDICES * load.scale, len, load),
        Buffer::zeroed(INDICES * load.scale * size_of::<u64>()),
    );
    let (indices, fetched) = (&*indices.items::<usize>(), fetched.items::<u64>());
    let timing = time(world, async |passes| {
        for _ in 0..passes {
            table.batch_load_into(indices, fetched).await?;
        }
        Ok(())
    });
    let timing = timing.await?;
    assert!(indices.iter().map(|&index| hash(index)).eq(fetched.iter().copied()));
    Ok(rate(world, indices, timing.seconds))
}
