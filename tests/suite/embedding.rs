//! The runtime inside a program that has a `main`, threads or an executor of its own.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use lamellar::lamellae::local;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};
use lamellar_core::binding::poll_once;

use crate::support::{Counter, PATIENCE, expect_error, next_pe, with_own_worlds};

async fn ask_around(world: World) -> Result<()> {
    for pe in (0..world.num_pes()).cycle().take(100) {
        assert_eq!(world.spawn(pe, remote!(|cx| -> usize { cx.my_pe() })).await?, pe);
    }
    Ok(())
}

#[test]
fn block_on_drives_a_future() {
    with_own_worlds(3, |world| {
        world.block_on(ask_around(world.clone()))?;
        world.shutdown()
    });
}

/// As the Python package does for a short collective in which it is the last.
#[test]
fn work_that_a_single_poll_leaves_is_run_by_a_block_on_that_is_ready_at_once() {
    let transport = local::mesh(1).unwrap().remove(0);
    let world = World::builder().lamellae(transport).threads(1).build().unwrap();
    let (sender, has_run) = mpsc::channel();
    let mut waiting = Box::pin(async {
        let _task = world.spawn_task(async move { sender.send(()).unwrap() });
        world.receive_slice(0, 0, &mut [0_u8]).await
    });
    let start = Instant::now();
    while has_run.try_recv().is_err() {
        assert!(start.elapsed() < PATIENCE, "the task never runs");
        assert!(poll_once(&world, waiting.as_mut()).is_pending());
        world.block_on(async {});
    }
    drop(waiting);
    world.shutdown().unwrap();
}

#[test]
fn shutdown_finishes_what_was_sent() {
    static ARRIVED: Counter = Counter::new();
    with_own_worlds(3, |world| {
        let arrived = ARRIVED.on(&world);
        drop(world.spawn_all(remote!(|cx| _ = ARRIVED.add(cx.team(), 1))));
        world.shutdown()?;
        assert_eq!(arrived.load(std::sync::atomic::Ordering::SeqCst), 3);
        Ok(())
    });
}

#[test]
fn a_handle_that_outlives_its_world_gives_errors() {
    with_own_worlds(2, |world| {
        let stale = world.clone();
        world.shutdown()?;
        futures::executor::block_on(async {
            assert!(stale.spawn(0, remote!(|_| {})).await.is_err());
            assert!(stale.send(1, remote!(|_| {})).await.is_err());
            assert!(stale.barrier().await.is_err());
        });
        Ok(())
    });
}

#[lamellar::test(pes = [1, 2])]
async fn tokio_tasks_can_use_the_world(world: World) -> Result<()> {
    let use_from_tokio = async move {
        let askers = [(); 4].map(|()| tokio::spawn(ask_around(world.clone())));
        for asker in askers {
            asker.await.unwrap()?;
        }
        let collectives = tokio::spawn(async move {
            world.send(next_pe(&world), remote!(|_| {})).await?;
            world.barrier().await?;
            world.quiesce().await
        });
        collectives.await.unwrap()
    };
    // The PE's own thread only waits, so that nothing but tokio polls.
    let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    thread::spawn(move || runtime().block_on(use_from_tokio)).join().unwrap()
}

#[lamellar::test(pes = [1, 2], builder = World::builder().buffer_bytes(64 << 10))]
async fn plain_threads_can_share_the_world(world: World) -> Result<()> {
    const EACH: usize = 10_000;
    static ARRIVED: Counter = Counter::new();
    let work = || async {
        for _ in 0..EACH {
            let amount = 1;
            let add = remote!(|cx, amount: usize| _ = ARRIVED.add(cx.team(), amount));
            world.send(next_pe(&world), add).await?;
        }
        ask_around(world.clone()).await
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| world.block_on(work()).unwrap());
            scope.spawn(|| futures::executor::block_on(work()).unwrap());
        }
    });
    world.quiesce().await?;
    assert_eq!(ARRIVED.take(&world), 4 * EACH);
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn block_on_and_shutdown_inside_a_handler_fail_at_once(world: World) -> Result<()> {
    static SMUGGLED: Mutex<Vec<World>> = Mutex::new(Vec::new());
    fn smuggled() -> World {
        SMUGGLED.lock().unwrap().pop().unwrap()
    }
    SMUGGLED.lock().unwrap().extend([world.clone(), world.clone()]);

    let block_on = world.spawn(0, remote!(|_| smuggled().block_on(async {})));
    expect_error(block_on.await, ErrorKind::Panicked, "inside a handler");
    let shutdown = world.spawn(0, remote!(|_| -> Result<()> { smuggled().shutdown() }));
    expect_error(shutdown.await?, ErrorKind::Mismatch, "inside a handler");
    ask_around(world).await
}
