//! Ending epochs, and reaching the state.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;

use super::{Log, with_and_without_routing};
use crate::support::{next_pe, reversed};

async fn a_slow_pe_sees_no_update_of_the_next_epoch(world: World) -> Result<()> {
    let group = Log::<usize>::group(&world, 3).await?;
    let (mut sender, is_slow) = (group.sender(), world.my_pe() == 1);
    for epoch in 0..12 {
        sender.send_all((0..group.num_actors()).map(|to| (to, epoch))).await?;
        let take_slowly = |log: &mut Log<usize>| {
            thread::sleep(Duration::from_millis(if is_slow { 8 } else { 0 }));
            log.take()
        };
        for mut log in group.end_epoch(take_slowly).await? {
            log.sort_unstable();
            assert_eq!(log, Vec::from_iter((0..world.num_pes()).map(|source| (source, epoch))));
        }
    }
    Ok(())
}
with_and_without_routing!(pes = [4], a_slow_pe_sees_no_update_of_the_next_epoch);

async fn quiesce_takes_what_live_senders_hold(world: World) -> Result<()> {
    let group = Log::<usize>::group(&world, 1).await?;
    let mut senders = [group.sender(), group.sender()];
    for round in 1..=100 {
        senders[round % 2].send(next_pe(&world), round).await?;
        world.quiesce().await?;
        assert_eq!(group.with_local(0, |log| log.0.len()).await?, round);
        world.barrier().await?;
    }
    Ok(())
}
with_and_without_routing!(pes = [1, 4], quiesce_takes_what_live_senders_hold);

/// Keeps a message going round until it is told to stop.
struct Busy(Arc<AtomicBool>);

impl Actor for Busy {
    type Message = ();
    type Reply = ();

    fn handle(&mut self, (): (), cx: &mut ActorContext<'_, Self>) {
        if !self.0.load(SeqCst) {
            cx.send(cx.index(), ());
        }
    }
}

#[lamellar::test(pes = [3])]
async fn a_group_on_its_own_team_ends_epochs_beside_a_busy_one(world: World) -> Result<()> {
    let busy = ActorGroup::new(&world, Busy(Arc::default())).await?;
    busy.sender().send(world.my_pe(), ()).await?;

    let team = reversed(&world).await?;
    let group = Log::<usize>::group(&team, 1).await?;
    for epoch in 0..3 {
        group.sender().send(next_pe(&team), epoch).await?;
        assert_eq!(
            group.end_epoch(Log::take).await?,
            [[(crate::support::previous_pe(&team), epoch)]]
        );
    }
    // It gets its turn although the actor always has a message waiting.
    busy.with_local(0, |busy| busy.0.store(true, SeqCst)).await
}

#[lamellar::test(pes = [2])]
async fn the_state_can_be_watched_in_a_loop(world: World) -> Result<()> {
    let group = Log::<u8>::group(&world, 1).await?;
    group.sender().send(next_pe(&world), 1).await?;
    while group.with_local(0, |log| log.0.is_empty()).await? {}
    Ok(())
}
