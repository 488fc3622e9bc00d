//! Programs that put a launcher other than ours to the test.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, io, thread};

use lamellar::Result;
use lamellar::prelude::*;

/// Leaves by `process::exit`, so that nothing is dropped.
pub fn two_worlds() -> ! {
    for _ in 0..2 {
        let world = World::builder().build().unwrap();
        world.block_on(crate::describe(world.clone())).unwrap();
        world.shutdown().unwrap();
    }
    process::exit(0)
}

/// Only the launcher can end this job, since the other PEs never call the runtime again.
pub async fn fail_unnoticed(world: World) {
    // PE 1 may be gone before this returns.
    let _ = world.barrier().await;
    if world.my_pe() == 1 {
        eprintln!("PE 1 gives up");
        process::exit(5);
    }
    thread::sleep(Duration::from_secs(300));
}

/// The child has this PE's variables, and starts two PEs of its own.
pub async fn start_a_child(world: World) -> Result<()> {
    let mut child = Command::new(env::current_exe().unwrap());
    assert!(child.arg("describe").env("LAMELLAR_PES", "2").status().unwrap().success());
    world.barrier().await
}

/// Prints the `RANK` that each PE was given, in the order of the PEs.
pub async fn say_rank(world: World) -> Result<()> {
    let ranks = world.spawn_all(remote!(|_| -> String { env::var("RANK").unwrap() })).await?;
    println!("{} of {}", world.my_pe(), ranks.join(" "));
    Ok(())
}

/// Says that it has joined, and goes on when stdin ends.
pub async fn pause_for_stdin(world: World) -> Result<()> {
    println!("joined");
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
    say_rank(world).await
}
