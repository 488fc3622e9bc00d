//! Programs that put a launcher other than ours to the test.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, io, thread};

use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;
use rustix::process::{Pid, WaitOptions, test_kill_process, waitpid};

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

unsafe extern "C" {
    #[link_name = "fork"]
    pub fn c_fork() -> i32;
}

/// Runs `body` in a child, which then exits through its exit hooks.
pub fn fork(body: impl FnOnce() -> i32) -> Pid {
    // SAFETY: the declaration is POSIX's, and no `body` uses what the parent's other threads do.
    Pid::from_raw(unsafe { c_fork() }).unwrap_or_else(|| process::exit(body()))
}

/// PE 1 has children that exit with and without an error, and the job goes on.
pub async fn fork_and_go_on(world: World) -> Result<()> {
    world.barrier().await?;
    if world.my_pe() == 1 {
        for code in [0, 3] {
            let (_, status) = waitpid(Some(fork(|| code)), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(code));
        }
    }
    world.barrier().await?;
    crate::describe(world).await
}

/// The child of each PE is a job of its own, and keeps time although its parent's timer was running.
pub async fn fork_a_world(world: World) -> Result<()> {
    sleep(Duration::from_millis(1)).await;
    let child = fork(|| {
        let own = World::builder().build().unwrap();
        own.block_on(sleep(Duration::from_millis(1)));
        own.block_on(crate::describe(own.clone())).unwrap();
        own.shutdown().is_err().into()
    });
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    world.barrier().await
}

/// As [`fail_unnoticed`], but PE 1 is killed, and leaves a child that sleeps while any PE lives.
pub async fn fork_and_die_unnoticed(world: World) -> Result<()> {
    let pids = world.all_gather_value(process::id()).await;
    if world.my_pe() == 1 {
        let first = Pid::from_raw(pids?[0] as i32).unwrap();
        fork(|| {
            while test_kill_process(first).is_ok() {
                thread::sleep(Duration::from_millis(10));
            }
            0
        });
        crate::endings::kill_myself();
    }
    thread::sleep(Duration::from_secs(300));
    Ok(())
}
