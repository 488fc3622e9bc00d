//! Local tasks, blocking work and timers.

use std::future::pending;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use lamellar::prelude::*;
use lamellar::time::{sleep, timeout};
use lamellar::{ErrorKind, Result};

use crate::support::{PATIENCE, expect_error, next_pe};

const MOMENT: Duration = Duration::from_millis(20);

#[lamellar::test(pes = [1, 2])]
async fn a_task_can_send_messages(world: World) -> Result<()> {
    let (handle, pe) = (world.clone(), next_pe(&world));
    let ask = async move { handle.spawn(pe, remote!(|cx| -> usize { cx.my_pe() })).await };
    assert_eq!(world.spawn_task(ask).await??, pe);
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn dropping_a_task_detaches_it(world: World) {
    let (sender, receiver) = oneshot::channel();
    drop(world.spawn_task(async {
        sleep(MOMENT).await;
        sender.send(7)
    }));
    assert_eq!(receiver.await, Ok(7));
}

#[lamellar::test(pes = 1)]
async fn a_panic_in_a_task_is_an_error(world: World) {
    let task = world.spawn_task(async { panic!("in a task") });
    let blocking = world.spawn_blocking(|| panic!("in blocking work"));
    expect_error::<()>(task.await, ErrorKind::Panicked, "in a task");
    expect_error::<()>(blocking.await, ErrorKind::Panicked, "in blocking work");
}

#[lamellar::test(pes = 1, builder = World::builder().threads(1))]
async fn blocking_work_leaves_the_handler_thread_free(world: World) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    let blocked = world.spawn_blocking(move || receiver.recv_timeout(PATIENCE));
    sleep(MOMENT).await;
    sender.send(world.spawn(0, remote!(|_| -> u8 { 7 })).await?).unwrap();
    assert_eq!(blocked.await?, Ok(7));
    Ok(())
}

#[lamellar::test]
async fn a_handler_can_await_tasks_and_blocking_work(world: World) -> Result<()> {
    let delegate = remote!(|cx| -> Result<u8> {
        Ok(cx.team().spawn_task(async { 3 }).await? + cx.team().spawn_blocking(|| 4).await?)
    });
    assert_eq!(world.spawn(next_pe(&world), delegate).await??, 7);
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_short_sleep_overtakes_a_long_one_but_never_ends_early(world: World) {
    let _long = world.spawn_task(sleep(Duration::from_secs(3600)));
    for duration in [Duration::ZERO, Duration::from_micros(300), MOMENT] {
        let start = Instant::now();
        sleep(duration).await;
        assert!(start.elapsed() >= duration);
    }
}

#[lamellar::test(pes = 1)]
async fn timeout_gives_the_output_or_an_error(_: World) -> Result<()> {
    assert_eq!(timeout(Duration::ZERO, async { 7 }).await?, 7);
    timeout(Duration::MAX, sleep(MOMENT)).await?;
    assert_eq!(timeout(MOMENT, pending::<()>()).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(timeout(MOMENT, sleep(Duration::MAX)).await.unwrap_err().kind(), ErrorKind::Timeout);
    Ok(())
}

#[test]
fn timers_need_no_world() {
    let result = futures::executor::block_on(timeout(MOMENT, pending::<()>()));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn shutting_down_drops_tasks_that_sleep_or_wait_for_each_other() {
    let transport = lamellar::lamellae::local::mesh(1).unwrap().remove(0);
    let world = World::builder().lamellae(transport).build().unwrap();
    let shared = Arc::new(futures::lock::Mutex::new(()));
    let hold_the_lock = |shared: Arc<futures::lock::Mutex<()>>| async move {
        let _guard = shared.lock().await;
        sleep(Duration::from_secs(3600)).await;
    };
    let tasks = [(); 3].map(|()| world.spawn_task(hold_the_lock(shared.clone())));
    world.block_on(sleep(MOMENT));
    world.shutdown().unwrap();

    for task in tasks {
        let outcome = futures::executor::block_on(timeout(PATIENCE, task)).unwrap();
        expect_error(outcome, ErrorKind::PeerFailed, "has shut down");
    }
    assert_eq!(Arc::strong_count(&shared), 1);
}
