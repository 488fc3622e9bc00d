//! Order, sizes, threads, and delivery with no flush.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;
use lamellar::Result;
use lamellar::prelude::*;
use lamellar::time::timeout;

use super::{Log, from, with_and_without_routing};
use crate::support::{block_until, next_pe, previous_pe};

async fn each_of_many_threads_keeps_its_order(world: World) -> Result<()> {
    const THREADS: u8 = 3;
    const EACH: u32 = 1500;
    let group = Log::<(u8, u32)>::group(&world, 2).await?;
    let send_all = |thread| {
        let group = group.clone();
        let messages = (0..EACH).flat_map(move |n| (0..2 * 5).map(move |to| (to, (thread, n))));
        let messages = messages.filter({
            let actors = group.num_actors();
            move |&(to, _)| to < actors
        });
        world.spawn_blocking(move || block_on(group.sender().send_all(messages)))
    };
    for thread in (0..THREADS).map(send_all).collect::<Vec<_>>() {
        thread.await??;
    }
    for log in group.end_epoch(Log::take).await? {
        for (source, thread) in
            (0..world.num_pes()).flat_map(|pe| (0..THREADS).map(move |thread| (pe, thread)))
        {
            let numbers = from(&log, source).into_iter().filter(|message| message.0 == thread);
            assert!(numbers.map(|message| message.1).eq(0..EACH));
        }
    }
    Ok(())
}
with_and_without_routing!(pes = [1, 5], each_of_many_threads_keeps_its_order);

async fn messages_of_any_length_arrive_in_order(world: World) -> Result<()> {
    let lengths = [0, 1, 119, 120, 121, 248, 249, 0, 5000, 31_000, 32_768, 3, 70_000, 3 << 20, 2];
    let messages = |pe: usize| lengths.map(|len| vec![(pe + len) as u8; len]);
    let group = Log::<Vec<u8>>::group(&world, 1).await?;
    let (mut sender, target) = (group.sender(), previous_pe(&world));
    for message in messages(world.my_pe()) {
        sender.send(target, message).await?;
    }
    let echoes = sender.ask_all(messages(0).map(|message| (target, message))).await?;
    assert!(echoes == messages(0));
    let log = group.end_epoch(Log::take).await?.remove(0);
    assert!(from(&log, next_pe(&world)) == [messages(next_pe(&world)), messages(0)].concat());
    Ok(())
}
with_and_without_routing!(pes = [1, 4], messages_of_any_length_arrive_in_order);

async fn empty_messages_are_counted(world: World) -> Result<()> {
    let group = Log::<()>::group(&world, 1).await?;
    let empties = |count| std::iter::repeat_n((previous_pe(&world), ()), count);
    group.sender().send_all(empties(70_000)).await?;
    assert_eq!(group.sender().ask_all(empties(1000)).await?.len(), 1000);
    assert_eq!(group.end_epoch(|log| log.0.len()).await?, [71_000]);
    Ok(())
}
with_and_without_routing!(pes = [4], empty_messages_are_counted);

struct Tally(Arc<AtomicUsize>);

impl Actor for Tally {
    type Message = usize;
    type Reply = ();

    fn handle(&mut self, amount: usize, _: &mut ActorContext<'_, Self>) {
        self.0.fetch_add(amount, SeqCst);
    }
}

async fn updates_arrive_while_the_iterator_and_every_pe_only_compute(world: World) -> Result<()> {
    let total = Arc::new(AtomicUsize::new(0));
    let group = ActorGroup::new(&world, Tally(total.clone())).await?;
    let target = previous_pe(&world);
    let slowly = (0..4).map(|sent| {
        block_until("the neighbour's last update has come", || total.load(SeqCst) >= sent);
        // Long enough for the engine to lose interest in the sender.
        std::thread::sleep(std::time::Duration::from_millis(15));
        (target, 1)
    });
    let mut sender = group.sender();
    sender.send_all(slowly).await?;
    block_until("all have come", || total.load(SeqCst) == 4);
    world.barrier().await
}
with_and_without_routing!(
    pes = [1, 4],
    updates_arrive_while_the_iterator_and_every_pe_only_compute
);

/// The iterator stops again and again, so flushes take messages from every stage of their way.
async fn a_stopping_iterator_keeps_its_order_to_each_actor(world: World) -> Result<()> {
    const COUNT: u32 = 20_000;
    let group = Log::<(u32, u64)>::group(&world, 3).await?;
    let (actors, message) = (group.num_actors(), |n: u32| (n, !u64::from(n)));
    let messages = (0..COUNT).map(|n| {
        if n % 997 == 0 {
            std::thread::sleep(std::time::Duration::from_millis(3));
        }
        (n as usize % actors, message(n))
    });
    group.sender().send_all(messages).await?;
    for (shard, log) in group.end_epoch(Log::take).await?.iter().enumerate() {
        let first = 3 * world.my_pe() + shard;
        let expected = Vec::from_iter((first as u32..COUNT).step_by(actors).map(message));
        assert!((0..world.num_pes()).all(|source| from(log, source) == expected));
    }
    Ok(())
}
with_and_without_routing!(pes = [1, 4], a_stopping_iterator_keeps_its_order_to_each_actor);

#[lamellar::test(pes = [2])]
async fn messages_before_an_iterators_panic_precede_later_ones(world: World) -> Result<()> {
    let group = Log::<u32>::group(&world, 1).await?;
    let (mut sender, target) = (group.sender(), previous_pe(&world));
    let messages = (0..).map(|n| if n < 10 { (target, n) } else { panic!("no more") });
    assert!(AssertUnwindSafe(sender.send_all(messages)).catch_unwind().await.is_err());
    sender.send(target, 10).await?;
    let log = group.end_epoch(Log::take).await?.remove(0);
    assert_eq!(from(&log, next_pe(&world)), Vec::from_iter(0..=10));
    Ok(())
}

/// Sends updates of one byte while the actor is in a caller's hands, until a send has to wait.
#[lamellar::test(pes = [1], builder = World::builder().buffer_bytes(256 << 10))]
async fn slow_and_short_lived_senders_wait_for_credit_too(world: World) -> Result<()> {
    let group = Log::<u8>::group(&world, 1).await?;
    for is_short_lived in [true, false] {
        let mut sender = group.sender();
        // With a full-grown buffer, only its packets' weight can use up the credit in time.
        sender.send_all(std::iter::repeat_n((0, 0), 100_000)).await?;
        world.quiesce().await?;
        let send_until_held = |_: &mut _| {
            (0..1000).find(|_| {
                if is_short_lived {
                    sender = group.sender();
                }
                // This flushes for certain. A waiting future leaves that to a thread that is at it already.
                world.stats();
                sender.send(0, 1).now_or_never().is_none()
            })
        };
        let held_at = std::thread::scope(|scope| {
            scope.spawn(|| block_on(group.with_local(0, send_until_held))).join()
        });
        assert!(held_at.unwrap()?.is_some(), "short-lived: {is_short_lived}");
    }
    Ok(())
}

/// Counts by a table, and names each message's entry beforehand.
struct Hinted(Vec<u32>);

impl Actor for Hinted {
    type Message = u16;
    type Reply = ();

    fn handle(&mut self, index: u16, _: &mut ActorContext<'_, Self>) {
        self.0[usize::from(index) % 100] += 1;
    }

    fn place_of(&self, &index: &u16) -> Option<&impl Sized> {
        assert_ne!(index, 5000, "a hint's panic is ignored");
        self.0.get(usize::from(index) % 101)
    }
}

#[lamellar::test(pes = [1])]
async fn hints_change_nothing(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Hinted(vec![0; 100])).await?;
    group.sender().send_all((0..10_000).map(|index| (0, index))).await?;
    assert_eq!(group.end_epoch(|hinted| hinted.0.clone()).await?, [[100; 100]]);
    Ok(())
}

/// Blocks until every shard is in its handler at once.
struct Meeting(Arc<AtomicUsize>);

impl Actor for Meeting {
    type Message = ();
    type Reply = ();

    fn handle(&mut self, (): (), cx: &mut ActorContext<'_, Self>) {
        self.0.fetch_add(1, SeqCst);
        block_until("all shards run", || self.0.load(SeqCst) == cx.num_actors());
    }
}

#[lamellar::test(pes = [1], builder = World::builder().threads(3))]
async fn shards_run_in_parallel(world: World) -> Result<()> {
    let present = Arc::new(AtomicUsize::new(0));
    let group =
        ActorGroup::with_shards(&world, (0..3).map(|_| Meeting(present.clone())).collect()).await?;
    group.sender().send_all((0..3).map(|shard| (shard, ()))).await?;
    world.quiesce().await?;
    assert_eq!(present.load(SeqCst), 3);
    Ok(())
}

/// Doubles a number, and reports it to whichever PE the message names, in another group.
struct Doubler(ActorGroup<Log<u64>>);

impl Actor for Doubler {
    type Message = (u64, usize);
    type Reply = ();

    fn handle(&mut self, (number, report_to): (u64, usize), cx: &mut ActorContext<'_, Self>) {
        cx.send_to(&self.0, report_to, 2 * number);
    }
}

async fn a_handler_answers_a_third_pe_through_another_group(world: World) -> Result<()> {
    let reports = Log::group(&world, 1).await?;
    let doublers = ActorGroup::new(&world, Doubler(reports.clone())).await?;
    let third = (world.my_pe() + 2) % world.num_pes();
    doublers.sender().send_all((0..500).map(|number| (next_pe(&world), (number, third)))).await?;
    let expected: Vec<_> = (0..500).map(|number| (previous_pe(&world), 2 * number)).collect();
    assert_eq!(reports.end_epoch(Log::take).await?, [expected]);
    Ok(())
}
with_and_without_routing!(pes = [5], a_handler_answers_a_third_pe_through_another_group);

async fn handles_travel_in_messages_and_replies(world: World) -> Result<()> {
    let group = Log::<Option<Darc<Arc<usize>>>>::group(&world, 1).await?;
    let witness = Arc::new(world.my_pe());
    let darc = Darc::new(&world, witness.clone()).await?;
    let messages = [None, Some(darc.clone()), None, None, Some(darc)];
    let echoes =
        group.sender().ask_all(messages.map(|message| (previous_pe(&world), message))).await?;
    let (me, seen) = (Some(world.my_pe()), echoes.into_iter().map(|echo| echo.map(|darc| **darc)));
    assert_eq!(seen.collect::<Vec<_>>(), [None, me, None, None, me]);
    world.quiesce().await?;
    assert_eq!(Arc::strong_count(&witness), 2, "the logs hold the value");

    world.barrier().await?;
    drop(group);
    world.quiesce().await?;
    assert_eq!(Arc::strong_count(&witness), 1, "the group and its value have gone");
    Ok(())
}
with_and_without_routing!(pes = [1, 4], handles_travel_in_messages_and_replies);

async fn flat_map_over_borrowed_data(
    group: ActorGroup<Log<u8>>,
    words: Vec<String>,
) -> Result<Vec<u8>> {
    use futures::TryStreamExt;

    let mut sender = group.sender();
    sender.send_all(words.iter().flat_map(|word| word.bytes().map(|byte| (0, byte)))).await?;
    let asked =
        sender.ask_all(words.iter().flat_map(|word| word.bytes().map(|byte| (0, byte)))).await?;
    let stream =
        sender.ask_stream(words.iter().flat_map(|word| word.bytes().map(|byte| (0, byte))));
    Ok([asked, stream.try_collect().await?].concat())
}

#[lamellar::test(pes = [2])]
async fn iterators_over_borrowed_data_work_in_handlers_and_tokio(world: World) -> Result<()> {
    let (group, words) = (Log::group(&world, 1).await?, vec!["ab".to_owned(), "c".into()]);
    let in_handler =
        remote!(|_, group: &ActorGroup<Log<u8>>, words: &Vec<String>| -> Result<Vec<u8>> {
            flat_map_over_borrowed_data(group.clone(), words.clone()).await
        });
    assert_eq!(world.spawn(next_pe(&world), in_handler).await??, b"abcabc");
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    assert_eq!(tokio.spawn(flat_map_over_borrowed_data(group, words)).await.unwrap()?, b"abcabc");
    Ok(())
}

/// In rows of three, PE 0 reaches both PE 4 and PE 7 through PE 1. So does PE 2.
#[lamellar::test(pes = [9], builder = World::builder().routing(lamellar::Routing::TwoHop).buffer_bytes(64 << 10).backend(lamellar::Backend::Local))]
async fn a_stuck_actor_delays_nobody_who_only_shares_its_relay(world: World) -> Result<()> {
    let group = Log::<u64>::group(&world, 1).await?;
    let stage = Darc::new(&world, AtomicUsize::new(0)).await?;
    let advance = async |pe| {
        let stage = stage.clone();
        world.spawn(pe, remote!(|_, stage: Darc<AtomicUsize>| _ = stage.fetch_add(1, SeqCst))).await
    };
    let await_turn = || block_until("this PE is told to go on", || stage.load(SeqCst) == 1);
    match world.my_pe() {
        4 => {
            let hold = |_: &mut _| {
                let stage = stage.clone();
                drop(world.spawn(
                    0,
                    remote!(|_, stage: Darc<AtomicUsize>| _ = stage.fetch_add(1, SeqCst)),
                ));
                await_turn();
            };
            group.with_local(0, hold).await?;
        }
        0 => {
            await_turn();
            let (mut sender, endless) = (group.sender(), std::iter::repeat((4, 0)));
            assert!(timeout(Duration::from_millis(200), sender.send_all(endless)).await.is_err());
            advance(2).await?;
        }
        2 => {
            await_turn();
            assert_eq!(group.sender().ask(7, 5).await?, 5);
            advance(4).await?;
        }
        _ => {}
    }
    world.quiesce().await
}

/// Long streams of four-byte messages take another path, which a flush may interrupt anywhere.
#[lamellar::test(pes = [1, 3])]
async fn a_long_stream_keeps_its_order_through_flushes_stops_and_a_panic(
    world: World,
) -> Result<()> {
    const COUNT: u32 = 120_000;
    let group = Log::<u32>::group(&world, 2).await?;
    let (mut sender, actors) = (group.sender(), group.num_actors());
    // The last actor gets its first message late.
    let target = |n: u32| n.count_ones() as usize % (actors - usize::from(n < COUNT / 2));
    let messages = (0..).map(|n| {
        assert!(n < COUNT, "no more");
        if n % 7001 == 0 {
            world.stats();
        }
        (target(n), n)
    });
    assert!(AssertUnwindSafe(sender.send_all(messages)).catch_unwind().await.is_err());
    let last = (COUNT..COUNT + 600).map(|n| (if n == COUNT + 599 { actors } else { target(n) }, n));
    assert_eq!(sender.send_all(last).await.unwrap_err().kind(), lamellar::ErrorKind::InvalidPe);
    for (actor, log) in (2 * world.my_pe()..).zip(group.end_epoch(Log::take).await?) {
        let expected: Vec<_> = (0..COUNT + 599).filter(|&n| target(n) == actor).collect();
        assert!((0..world.num_pes()).all(|pe| from(&log, pe) == expected));
    }
    Ok(())
}
