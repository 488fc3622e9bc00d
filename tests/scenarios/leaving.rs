//! Jobs that leave something unfinished, or whose `main` fails.

use std::future::pending;
use std::process::{self, ExitCode};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use futures::channel::oneshot;
use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;

fn variant() -> String {
    env::args().nth(2).unwrap()
}

fn await_end_of_stdin() {
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}

pub async fn detach_a_panic(world: World) {
    match variant().as_str() {
        "task" => drop(world.spawn_task(async { panic!("unseen") })),
        name @ ("slow-task" | "stuck-task") => {
            let seconds = if name == "slow-task" { 1 } else { 600 };
            let (started, start) = std::sync::mpsc::channel();
            world.spawn_task(async move {
                started.send(()).unwrap();
                std::thread::sleep(Duration::from_secs(seconds));
                panic!("unseen")
            });
            start.recv().unwrap();
        }
        _ => drop(world.spawn_blocking(|| panic!("unseen"))),
    }
}

/// The work goes on until stdin ends, and its `Task` is dropped by `main` or by the shutdown.
pub async fn leave_blocking_work(world: World) {
    let work = world.spawn_blocking(|| {
        await_end_of_stdin();
        println!("written");
    });
    if variant() == "in-a-task" {
        world.spawn_task(work);
    }
}

pub async fn await_an_endless_task(world: World) -> Result<()> {
    println!("leaving.rs:{}:", line!() + 1);
    world.spawn_task(pending()).await
}

pub async fn leave_a_slice(world: World) -> Result<()> {
    let team = world.split(0, 0).await?;
    match (world.my_pe(), variant().as_str()) {
        (2, "short") => world.send_slice(1, 42, &[0_u32; 5]).await?,
        (2, "long") => drop(world.send_vec(1, 42, vec![0_u32; 200_000])),
        (2, "in-a-team") => team.send_slice(1, 42, &[0_u32; 5]).await?,
        _ => {}
    }
    // The team lasts until the shutdown.
    std::mem::forget(team);
    Ok(())
}

/// Every PE sends to the next, and none shuts down.
pub fn skip_shutdown() -> ExitCode {
    let world = World::builder().build().unwrap();
    world.block_on(async {
        for _ in 0..1000 {
            let next = (world.my_pe() + 1) % world.num_pes();
            // The next PE may have left already.
            let _ = world.send(next, remote!(|_| sleep(Duration::from_millis(50)).await)).await;
        }
    });
    match variant().as_str() {
        "exit" => process::exit(0),
        "forget" => std::mem::forget(world),
        "own-code" => return ExitCode::from(6),
        "quiesce" => world.block_on(world.quiesce()).unwrap(),
        _ => {}
    }
    ExitCode::SUCCESS
}

/// A panic turns up only after `shutdown` has returned.
pub fn drop_a_task_after_shutdown() -> ExitCode {
    let world = World::builder().build().unwrap();
    let task = world.spawn_blocking(|| panic!("unseen"));
    while !task.is_finished() {
        thread::yield_now();
    }
    world.shutdown().unwrap();
    drop(task);
    ExitCode::SUCCESS
}

/// The work panics once the shutdown has dropped a task, which comes after its last `quiesce`.
pub async fn panic_after_the_last_quiesce(world: World) {
    let ((sender, receiver), (tell, started)) = (mpsc::channel::<()>(), oneshot::channel());
    let work = world.spawn_blocking(move || assert!(receiver.recv().is_ok(), "unseen"));
    world.spawn_task(async move {
        let _held = (work, sender, tell.send(()));
        pending::<()>().await;
    });
    started.await.unwrap();
}

/// An error that the runtime cannot know.
#[derive(Debug)]
struct NoInput;

/// PE 1 fails while the others wait for it in some way.
#[lamellar::main]
pub async fn fail_main(world: World) -> Result<(), NoInput> {
    let team = world.split(0, 0).await.unwrap();
    let region = SharedMemoryRegion::<u64>::new(&world, 1).await.unwrap();
    if world.my_pe() == 1 {
        assert!(variant() != "panic", "NoInput");
        return Err(NoInput);
    }
    let waited = match variant().as_str() {
        "team" => team.barrier().await,
        "receive" => world.receive_slice(1, 0, &mut [0_u8]).await.map(drop),
        "receive-any" => world.receive_slice(None, 0, &mut [0_u8]).await.map(drop),
        "send" => world.send_slice(1, 0, &vec![0_u8; 1 << 20]).await,
        "item" => region.wait_until_from(1, 0, |item| item > 0).await.map(drop),
        _ => world.barrier().await,
    };
    let error = waited.unwrap_err();
    println!("{:?} {:?}: {}", error.kind(), error.pe(), error);
    Ok(())
}

/// The handler's panic may be why `main` fails.
pub async fn fail_main_after_a_panic(world: World) -> ExitCode {
    world.send(0, remote!(|_| panic!("unseen"))).await.unwrap();
    ExitCode::FAILURE
}
