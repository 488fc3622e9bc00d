//! Jobs that lose PEs, or stall.

use std::process::{self, ExitCode};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use fastrand::Rng;
use futures::future::join4;
use lamellar::gossip::Mode;
use lamellar::prelude::*;
use lamellar::time::{sleep, timeout};
use lamellar::{Result, sim};

use crate::endings::{kill_myself, report};
use crate::workloads::{
    access_memory, average, collect, flood, leads_once_all_have_joined, outlive, update_actors,
    wander,
};

/// Prints its process id, and works until the test has killed all but two PEs.
pub async fn work_until_two_are_left(world: World) -> Result<()> {
    world.barrier().await?;
    println!("process {}", process::id());
    let mut random = Rng::new();
    let mut round = async |team: &Team| {
        wander(team, &mut random, &mut Vec::new()).await?;
        flood(team, &mut random).await?;
        update_actors(team, &mut random).await?;
        access_memory(team).await?;
        average(team, Mode::Acknowledged).await?;
        collect(team).await
    };
    let timed = async |team: &Team| {
        round(team).await.inspect_err(|_| {
            println!(
                "error at {}",
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros()
            );
        })
    };
    let team = outlive(&world, 2, timed).await?;
    println!("survivors {:?}", [team.to_world(0)?, team.to_world(1)?]);
    Ok(())
}

/// PE 1 dies and nobody shrinks. PE 2 goes on sending long after PE 0 has left `main`.
pub async fn ignore_a_death(world: World) -> Result<()> {
    let _ = world.barrier().await;
    match world.my_pe() {
        1 => kill_myself(),
        2 => {
            sleep(Duration::from_millis(2500)).await;
            let late = remote!(|_| {
                sleep(Duration::from_millis(100)).await;
                println!("the late message ran");
            });
            world.send(0, late).await?;
        }
        _ => {}
    }
    Ok(())
}

/// Under many seeds, two PEs die about when all leave `main`.
pub fn die_in_shutdown() -> ExitCode {
    for seed in 0..env::args().nth(2).unwrap().parse().unwrap() {
        let _ = World::builder().seed(seed).run(async |world| {
            if leads_once_all_have_joined(&world).await {
                for pe in [0, 2] {
                    sim::kill(pe, Duration::from_micros(sim::random(2 << sim::random(12))));
                }
            }
            if world.my_pe() == 3 {
                let late = remote!(|_| {
                    sleep(Duration::from_micros(sim::random(1 << sim::random(20)))).await;
                    println!("ran");
                });
                world.send(1, late).await.unwrap();
            }
        });
    }
    ExitCode::SUCCESS
}

/// `main` awaits while it holds a lock that a handler takes.
pub async fn await_under_a_lock(world: World) -> Result<()> {
    static LOCK: Mutex<()> = Mutex::new(());

    #[am]
    struct TakeTheLock;

    impl ActiveMessage for TakeTheLock {
        type Output = ();

        async fn exec(self, _: &AmContext) {
            drop(LOCK.lock());
        }
    }

    let _guard = LOCK.lock();
    println!("line {}", line!() + 1);
    world.spawn(world.my_pe(), TakeTheLock).await
}

/// PEs 3 and 9 compute while the rest wait for them.
pub async fn miss_a_barrier(world: World) -> Result<()> {
    if [3, 9].contains(&world.my_pe()) {
        thread::sleep(Duration::from_secs(300));
    }
    println!("line {}", line!() + 1);
    world.barrier().await
}

/// PE 0 waits in several ways for PE 1, whose one thread is stuck.
pub async fn wait_in_every_way(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<u64>::new(&world, 4).await?;
    let array = DistArray::<u64>::new(&world, 2, Distribution::Block).await?;
    let map = DistMap::<u8, u8>::new(&world, |_, _| {}).await?;
    if world.my_pe() == 1 {
        // Or else its `main` might get stuck too, by running the handler while it waits above.
        world.send_slice(0, 0, &[0u8]).await?;
    } else {
        world.receive_slice(1, 0, &mut [0u8]).await?;
        world.send(1, remote!(|_| thread::sleep(Duration::from_secs(300)))).await?;
        let (key, mut buffer) = ((0..).find(|key| map.owner(key) == 1).unwrap(), [0u8]);
        let pile_up = async { while world.send(1, remote!(|_| {})).await.is_ok() {} };
        sleep(Duration::from_millis(100)).await;
        let (receive, item) =
            (world.receive_slice(1, 77, &mut buffer), region.wait_until(3, |it| it > 0));
        let all = join4(receive, item, array.load(1), map.get(key));
        report("waits", timeout(Duration::MAX, futures::future::join(all, pile_up)).await);
    }
    Ok(())
}

/// Meets until the test has split the network, and says with whom it goes on.
pub async fn go_on_after_a_split(world: World) -> Result<()> {
    world.barrier().await?;
    println!("met");
    while world.barrier().await.is_ok() {
        sleep(Duration::from_millis(10)).await;
    }
    go_on(world).await
}

/// PE 1 dies, and the others say with whom they go on.
pub async fn go_on_after_a_death(world: World) -> Result<()> {
    while world.barrier().await.is_ok() {
        if world.my_pe() == 1 {
            kill_myself();
        }
    }
    go_on(world).await
}

async fn go_on(world: World) -> Result<()> {
    let mut team = world.shrink().await?;
    let members = loop {
        let members = team.all_gather_value(world.my_pe()).await;
        let survivors = team.shrink().await?;
        if survivors.num_pes() == team.num_pes() {
            break members?;
        }
        team = survivors;
    };
    println!("going on with {members:?}");
    Ok(())
}
