//! A forked child that uses its parent's job.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use futures::executor::block_on;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::launched::fork;

#[track_caller]
fn assert_refused<T>(outcome: Result<T>) {
    let error = outcome.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    assert!(error.to_string().contains("forked child"), "{error}");
}

fn assert_succeeds(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

/// Each PE forks while another of its threads sends, and so holds a lock much of the time.
pub fn use_the_parents_world() -> Result<()> {
    let world = World::builder().build()?;
    let next = (world.my_pe() + 1) % world.num_pes();
    let darc = world.block_on(Darc::new(&world, 0))?;
    let is_over = AtomicBool::new(false);
    let send = || world.send(next, remote!(|_| {}));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                world.block_on(send()).unwrap();
                drop(darc.clone());
            }
        });
        let forks = scope.spawn(|| {
            for _ in 0..20 {
                assert_succeeds(fork(|| {
                    assert_refused(block_on(send()));
                    assert_refused(block_on(world.spawn(next, remote!(|_| {}))));
                    assert_refused(block_on(world.send_slice(next, 0, &[0_u8])));
                    assert_refused(block_on(world.receive_vec(None, 0, vec![0_u8])));
                    assert_refused(block_on(world.spawn_task(async {})));
                    assert_refused(block_on(world.spawn_blocking(|| {})));
                    assert_refused(world.clone().shutdown());
                    drop(darc.clone());
                    0
                }));
            }
        });
        let outcome = forks.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    world.block_on(world.quiesce())?;

    // This child owns the last handles, with a message unconfirmed and a task unfinished.
    world.block_on(send())?;
    let task = world.spawn_task(std::future::pending::<()>());
    let mut owned = Some((world, darc, task));
    assert_succeeds(fork(|| {
        let (world, ..) = owned.take().unwrap();
        assert_refused(block_on(world.barrier()));
        assert_refused(block_on(world.shrink()));
        panic::set_hook(Box::new(|_| {}));
        panic::catch_unwind(panic::AssertUnwindSafe(|| world.block_on(async {}))).is_ok().into()
    }));
    let (world, ..) = owned.unwrap();
    world.block_on(world.barrier())?;
    world.shutdown()
}

/// The child returns from `main` as its parent does.
pub async fn return_from_main(world: World) -> Result<()> {
    // SAFETY: the child uses only the runtime, which is made for that.
    match Pid::from_raw(unsafe { crate::launched::c_fork() }) {
        None => assert_refused(world.send(0, remote!(|_| {})).await),
        Some(child) => {
            assert_succeeds(child);
            world.barrier().await?;
        }
    }
    Ok(())
}
