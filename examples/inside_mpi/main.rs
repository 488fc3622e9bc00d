//! An MPI program that counts with Lamellar in one step, and goes on with MPI.
//!
//! ```text
//! cargo build -p lamellar-mpi-example --example inside_mpi
//! mpiexec -n 4 target/debug/examples/inside_mpi
//! ```

use lamellar::prelude::*;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives};

fn main() -> lamellar::Result<()> {
    // At a lower level it works too, but MPI then carries none of Lamellar's messages.
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Multiple).expect("nothing has started MPI");
    let comm = universe.world();
    let mine = Vec::from_iter((comm.rank() as usize..1000).step_by(comm.size() as usize));

    // SAFETY: the communicator outlives the call, and no other thread uses MPI.
    let world = unsafe { World::builder().mpi_communicator(comm.as_raw()) }.build()?;
    let by_last_digit = world.block_on(DistArray::<u64>::new(&world, 10, Distribution::Block))?;
    let digits = Vec::from_iter(mine.iter().map(|number| number * number % 10));
    world.block_on(by_last_digit.batch_add(&digits, 1))?;

    // Both can be used side by side. Updates are served while this waits.
    let mut total = 0;
    comm.all_reduce_into(&mine.len(), &mut total, SystemOperation::sum());
    let counts = world.block_on(by_last_digit.batch_load(&Vec::from_iter(0..10)))?;
    world.shutdown()?;

    comm.barrier();
    if comm.rank() == 0 {
        println!("{total} squares by last digit: {counts:?}");
    }
    Ok(())
}
