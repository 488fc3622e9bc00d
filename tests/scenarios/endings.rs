//! The ways in which a job ends, good and bad.

use std::future::pending;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::sleep;
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

/// Prints how a call ended, in a form that a test can match.
pub fn report<T>(call: &str, result: Result<T>) {
    match result {
        Ok(_) => println!("{call}: ok"),
        Err(error) => println!("{call}: {:?} {:?}", error.kind(), error.pe()),
    }
}

pub fn join() -> ExitCode {
    report("join", World::builder().build());
    ExitCode::FAILURE
}

/// Prints the process id, and waits to be killed.
pub async fn idle(world: World) -> Result<()> {
    world.barrier().await?;
    println!("{}", process::id());
    sleep(Duration::from_secs(300)).await;
    Ok(())
}

pub async fn send_and_leave(world: World) -> Result<()> {
    const EACH: usize = 50;
    static ARRIVED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];
    for pe in (0..world.num_pes()).cycle().take(EACH * world.num_pes()) {
        let arrive = remote!(|cx| {
            let arrived = ARRIVED[cx.my_pe()].fetch_add(1, Ordering::Relaxed) + 1;
            assert!(arrived <= EACH * cx.num_pes(), "a message ran twice");
            if arrived == EACH * cx.num_pes() {
                println!("all messages ran");
            }
        });
        world.send(pe, arrive).await?;
    }
    Ok(())
}

pub async fn send_and_fail(world: World) -> ExitCode {
    let code = if world.my_pe() == 1 { 7 } else { 0 };
    send_and_leave(world).await.unwrap();
    ExitCode::from(code)
}

pub async fn skip_barrier(world: World) {
    if world.my_pe() != 1 {
        report("barrier", world.barrier().await);
    }
}

pub async fn unawaited_panic(world: World) -> Result<()> {
    if world.my_pe() == 0 {
        world.send(1, remote!(|_| panic!("nobody is waiting"))).await?;
    }
    Ok(())
}

pub async fn panic_in_main(world: World) {
    assert_ne!(world.my_pe(), 1, "main gave up");
    report("barrier", world.barrier().await);
}

#[cfg(not(lamellar_portable))]
pub fn on_own_transport() -> lamellar::WorldBuilder {
    use lamellar::lamellae::{Config, bootstrap, shmem};

    let config = Config::default();
    let job = bootstrap::detect(&config).unwrap().unwrap();
    World::builder().lamellae(shmem::connect(job, &config).unwrap())
}

pub fn kill_myself() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

/// PE 1 calls `die` once each of the others is waiting for a reply from it.
pub async fn lose_pe_1(world: World, die: fn()) {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    if world.my_pe() == 1 {
        while WAITING.load(Ordering::Relaxed) < world.num_pes() - 1 {
            thread::sleep(Duration::from_millis(1));
        }
        return die();
    }
    let never_answered = remote!(|_| {
        WAITING.fetch_add(1, Ordering::Relaxed);
        pending::<()>().await;
    });
    report("reply", world.spawn(1, never_answered).await);
    report("barrier", world.barrier().await);
    report("quiesce", world.quiesce().await);
    report("spawn", world.spawn(1, remote!(|_| {})).await);
    report("send", world.send(1, remote!(|_| {})).await);
}

pub async fn fail_while_awaited(world: World) -> ExitCode {
    if world.my_pe() == 1 {
        return ExitCode::from(9);
    }
    report("receive", world.receive_slice(1, 0, &mut [0_u8]).await);
    ExitCode::SUCCESS
}

/// PE 1 uses up its descriptors, and then needs its first connection with PE 2.
pub async fn run_out_of_descriptors(world: World, is_caller: bool) -> Result<()> {
    if world.my_pe() != 1 {
        return pending().await;
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
    while let Ok(file) = std::fs::File::open("/dev/null") {
        std::mem::forget(file);
    }
    if is_caller {
        return world.spawn(2, remote!(|_| {})).await;
    }
    let by_way_of_pe_0 = remote!(|cx| -> Result<()> {
        let call = remote!(|cx| -> Result<()> { cx.team().spawn(1, remote!(|_| {})).await });
        cx.team().spawn(2, call).await?
    });
    world.spawn(0, by_way_of_pe_0).await?
}
