//! A task farm that counts primes, and gets the right answer although it loses a worker.
//!
//! ```text
//! lamrun -n 4 --keep-going task_farm 2
//! ```
//!
//! PE 0 hands out the tasks, and gives those of a dead worker to the others. The arguments are
//! workers that abort at their third task.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, process};

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, sim};

const LIMIT: u32 = 1_000_000;
const TASK_LEN: u32 = 10_000;

#[am]
struct CountPrimes {
    from: u32,
    /// Counts down on a worker that is to die.
    tasks_to_live: Darc<AtomicUsize>,
    is_simulated: bool,
}

impl ActiveMessage for CountPrimes {
    type Output = usize;

    async fn exec(self, cx: &AmContext) -> usize {
        if self.tasks_to_live.fetch_sub(1, Ordering::Relaxed) == 1 {
            if !self.is_simulated {
                process::abort();
            }
            sim::kill(cx.my_pe(), Default::default());
            std::future::pending::<()>().await;
        }
        let is_prime = |&n: &u32| n >= 2 && (2..=n.isqrt()).all(|d| !n.is_multiple_of(d));
        (self.from..self.from + TASK_LEN).filter(is_prime).count()
    }
}

/// Keeps every living PE busy until all tasks are done.
async fn farm(world: &World, tasks_to_live: &Darc<AtomicUsize>) -> Result<usize> {
    let tasks = RefCell::new(Vec::from_iter((0..LIMIT).step_by(TASK_LEN as usize)));
    let next_task = || tasks.borrow_mut().pop();
    let supply = async |worker| {
        let (mut primes, is_simulated) = (0, world.backend() == "sim");
        while let Some(from) = next_task() {
            let task = CountPrimes { from, tasks_to_live: tasks_to_live.clone(), is_simulated };
            match world.spawn(worker, task).await {
                Ok(count) => primes += count,
                Err(error) if error.kind() == ErrorKind::PeerFailed => {
                    println!("handing out a task again, since {error}");
                    tasks.borrow_mut().push(from);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(primes)
    };
    let mut primes = 0;
    // A task can come back after the others have run out.
    while !tasks.borrow().is_empty() {
        let mut workers: Vec<_> =
            (1..world.num_pes()).filter(|&pe| !world.has_failed(pe)).collect();
        workers.extend(workers.is_empty().then_some(0));
        primes += try_join_all(workers.into_iter().map(&supply)).await?.iter().sum::<usize>();
    }
    Ok(primes)
}

#[lamellar::main(builder = World::builder().keep_going(true))]
async fn main(world: World) -> Result<()> {
    let is_doomed =
        world.my_pe() > 0 && env::args().skip(1).any(|pe| pe == world.my_pe().to_string());
    let tasks_to_live = AtomicUsize::new(if is_doomed { 3 } else { usize::MAX });
    let tasks_to_live = Darc::new(&world, tasks_to_live).await?;
    let primes = if world.my_pe() == 0 { farm(&world, &tasks_to_live).await? } else { 0 };

    // Workers run their tasks while they wait here. Without it, shutdown would report the loss.
    let survivors = world.shrink().await?;
    if world.my_pe() == 0 {
        println!("{primes} primes below {LIMIT}, with {} PEs left", survivors.num_pes());
    }
    Ok(())
}
