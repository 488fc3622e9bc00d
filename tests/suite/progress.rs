//! Handlers run without being asked to, on as many threads as allowed.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use futures::future::try_join_all;
use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::{sleep, timeout};

use crate::support::{Counter, block_until, next_pe};

#[lamellar::test(pes = [1, 2], builder = World::builder().threads(1))]
async fn messages_arrive_while_both_sides_only_compute(world: World) -> Result<()> {
    static ANSWERS: Counter = Counter::new();
    let question = || {
        remote!(|cx| {
            let answer = remote!(|cx| _ = ANSWERS.add(cx.team(), 1));
            cx.team().send(cx.source(), answer).await.unwrap();
        })
    };
    // Long enough for every thread of the runtime to fall asleep.
    thread::sleep(Duration::from_millis(100));

    world.send(next_pe(&world), question()).await?;
    block_until("the send is answered", || ANSWERS.get(&world) == 1);
    let unpolled = world.spawn(next_pe(&world), question());
    block_until("the spawn is answered", || ANSWERS.get(&world) == 2);
    unpolled.await?;
    ANSWERS.take(&world);
    Ok(())
}

#[lamellar::test(builder = World::builder().threads(1))]
async fn what_a_blocked_handler_sent_still_leaves(world: World) -> Result<()> {
    static RELEASED: Counter = Counter::new();
    if world.my_pe() == 0 {
        let send_and_block = remote!(|cx| {
            cx.team().send(0, remote!(|cx| _ = RELEASED.add(cx.team(), 1))).await.unwrap();
            thread::sleep(Duration::from_secs(2));
        });
        let mut blocked = world.spawn(1, send_and_block);
        block_until("the message arrives", || RELEASED.get(&world) == 1);
        assert!(futures::poll!(&mut blocked).is_pending(), "it left only with the reply");
        blocked.await?;
    }
    Ok(())
}

const THREADS: usize = 3;

#[lamellar::test(builder = World::builder().threads(THREADS))]
async fn as_many_handlers_run_at_once_as_there_are_threads(world: World) -> Result<()> {
    static RUNNING: Counter = Counter::new();
    static PEAK: Counter = Counter::new();
    let occupy_a_thread = || {
        let occupy = remote!(|cx| {
            PEAK.on(cx.team()).fetch_max(RUNNING.add(cx.team(), 1), SeqCst);
            block_until("every thread runs a handler", || PEAK.get(cx.team()) >= THREADS);
            thread::sleep(Duration::from_millis(10));
            RUNNING.on(cx.team()).fetch_sub(1, SeqCst);
        });
        world.spawn(1, occupy)
    };
    if world.my_pe() == 0 {
        // Spaced out, since the messages of one batch may share a thread.
        let (mut first, mut others) = (occupy_a_thread(), Vec::new());
        while timeout(Duration::from_millis(10), &mut first).await.is_err() {
            others.push(occupy_a_thread());
        }
        for _ in 0..10 * THREADS {
            others.push(occupy_a_thread());
            sleep(Duration::from_millis(1)).await;
        }
        try_join_all(others).await?;
    }
    world.quiesce().await?;
    assert_eq!(PEAK.take(&world), [0, THREADS][world.my_pe()]);
    Ok(())
}
