//! The failure of a task or a transfer that nobody awaits reaches the next `quiesce`.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use futures::channel::oneshot;
use lamellar::prelude::*;
use lamellar::time::{sleep, timeout};
use lamellar::{Error, ErrorKind, Result, Task};

use crate::support::data::LONG;
use crate::support::{PATIENCE, expect_error, next_pe, reversed};

async fn drop_when_finished<T>(task: Task<T>) {
    while !task.is_finished() {
        sleep(Duration::from_millis(1)).await;
    }
}

/// `quiesce` does not wait for a task, so its failure may come some calls later.
async fn first_failed_quiesce(team: &Team) -> Result<()> {
    let quiescing = async {
        loop {
            team.quiesce().await?;
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(PATIENCE, quiescing).await?
}

#[lamellar::test(pes = [1, 3])]
async fn a_task_dropped_after_its_panic_fails_quiesce_everywhere(world: World) -> Result<()> {
    let last = world.num_pes() - 1;
    for blocks in [false, true] {
        match world.my_pe() == last {
            true if blocks => drop_when_finished(world.spawn_blocking(|| panic!("unseen"))).await,
            true => drop_when_finished(world.spawn_task(async { panic!("unseen") })).await,
            false => {}
        }
        let error = expect_error(world.quiesce().await, ErrorKind::Panicked, "unseen");
        assert!(error.to_string().contains("detached.rs:") && error.pe() == Some(last), "{error}");
        world.quiesce().await?;
    }
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn a_task_dropped_before_its_panic_fails_its_teams_quiesce(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    if team.my_pe() == 0 {
        let (tell, told) = oneshot::channel();
        drop(team.spawn_task(async { panic!("{}", told.await.unwrap()) }));
        tell.send("unseen").unwrap();
    }
    expect_error(first_failed_quiesce(&team).await, ErrorKind::Panicked, "unseen");
    world.quiesce().await
}

#[lamellar::test(pes = 1)]
async fn the_error_that_a_dropped_task_returns_fails_quiesce(world: World) -> Result<()> {
    async fn assert_reported<E: Send + 'static>(world: &World, error: E) -> Error {
        drop_when_finished(world.spawn_task(async { Ok::<(), E>(()) })).await;
        world.quiesce().await.unwrap();
        drop_when_finished(world.spawn_task(async { Err::<(), E>(error) })).await;
        let error = world.quiesce().await.unwrap_err();
        assert!(error.to_string().ends_with("on PE 0: disk full"), "{error}");
        error
    }
    let own = Error::new(ErrorKind::TooLarge, "disk full");
    assert_eq!(assert_reported(&world, own.clone()).await.kind(), ErrorKind::TooLarge);
    let boxed = Box::<dyn StdError + Send + Sync>::from(own);
    assert_eq!(assert_reported(&world, boxed).await.kind(), ErrorKind::TooLarge);
    let other = assert_reported(&world, io::Error::other("disk full")).await;
    assert_eq!((other.kind(), other.pe()), (ErrorKind::HandlerFailed, Some(0)));
    assert_reported(&world, String::from("disk full")).await;
    assert_reported(&world, "disk full").await;
    // Here the variant lies in a niche of the other's payload.
    struct Opaque;
    drop_when_finished(world.spawn_task(async { Ok::<_, Opaque>(vec![1]) })).await;
    world.quiesce().await?;
    drop_when_finished(world.spawn_blocking(|| Err::<Vec<u8>, _>(Opaque))).await;
    expect_error(world.quiesce().await, ErrorKind::HandlerFailed, "Opaque>`");
    // An error that was awaited is the awaiter's.
    assert_eq!(world.spawn_task(async { Err::<(), _>("seen") }).await?, Err("seen"));
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_panic_in_dropping_a_tasks_output_fails_quiesce(world: World) {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("unseen");
        }
    }

    drop(world.spawn_task(async { Bomb }));
    expect_error(first_failed_quiesce(&world).await, ErrorKind::Panicked, "unseen");
}

#[lamellar::test(pes = 2)]
async fn a_dropped_transfer_that_fails_fails_quiesce(world: World) -> Result<()> {
    drop(world.send_vec(7, 0, vec![0_u8]));
    expect_error(world.quiesce().await, ErrorKind::InvalidPe, "no PE 7");
    drop(world.receive_vec(8, 0, vec![0_u8]));
    expect_error(world.quiesce().await, ErrorKind::InvalidPe, "no PE 8");

    let complaint = "but the receive is for i8";
    match world.my_pe() {
        0 => world.send_slice(1, 0, &[0_u8]).await?,
        _ => drop(world.receive_vec(0, 0, Vec::<i8>::new())),
    }
    expect_error(first_failed_quiesce(&world).await, ErrorKind::Mismatch, complaint);
    match world.my_pe() {
        0 => drop(world.send_vec(1, 0, vec![0_u8; LONG])),
        _ => assert!(world.receive_slice(0, 0, &mut [0_i8]).await.is_err()),
    }
    expect_error(first_failed_quiesce(&world).await, ErrorKind::Mismatch, complaint);
    Ok(())
}

#[lamellar::test(pes = 3, seeds = 0..30)]
async fn a_slice_that_outlasts_its_team_fails_quiesce(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    if world.my_pe() == 1 {
        team.send_slice(0, 9, &[0_u16; 3]).await?;
    }
    drop(team);
    let complaint = "PE 1 sent 3 × u16 with tag 9, which PE 2 never received";
    expect_error(first_failed_quiesce(&world).await, ErrorKind::Mismatch, complaint);
    Ok(())
}

#[lamellar::test(pes = [1, 5], builder = World::builder().max_message(1 << 10))]
async fn quiesce_lists_the_failures_of_all_pes_and_counts_the_rest(world: World) -> Result<()> {
    let pes = world.num_pes();
    for _ in 0..3 {
        world.send(next_pe(&world), remote!(|_| panic!("again"))).await?;
    }
    let text = world.quiesce().await.unwrap_err().to_string();
    assert_eq!(text.lines().count(), pes, "{text}");
    for (pe, line) in text.lines().enumerate() {
        assert!(line.ends_with(&format!("on PE {pe}: again (3 times)")), "{text}");
    }

    for number in 0..20 {
        // Together they are longer than a message may be.
        let fail = remote!(|_, number: u32| panic!("number {number:200}"));
        world.send(next_pe(&world), fail).await?;
    }
    let text = world.quiesce().await.unwrap_err().to_string();
    assert_eq!(text.matches("number ").count(), 8, "{text}");
    assert!(text.ends_with(&format!("and {} more", 20 * pes - 8)), "{text}");
    world.quiesce().await
}
