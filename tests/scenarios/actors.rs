//! Actor groups under a flood, and when a member dies.

use std::thread;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;

use crate::endings::{kill_myself, report};
use crate::flood::assert_within_bounds;

/// Actor 0 handles nothing for the first seconds. The others pass on what they get.
#[derive(Default)]
struct Drain {
    arrived: usize,
}

impl Actor for Drain {
    type Message = Vec<u8>;
    type Reply = ();

    fn handle(&mut self, payload: Vec<u8>, cx: &mut ActorContext<'_, Self>) {
        if cx.index() != 0 {
            return cx.send(0, payload);
        }
        if self.arrived == 0 {
            thread::sleep(Duration::from_secs(2));
        }
        self.arrived += 1;
    }
}

/// The last PE sends far more than the limit, to the actor `first`.
pub async fn flood(world: World, first: usize) -> Result<()> {
    const MESSAGES: usize = if cfg!(debug_assertions) { 32 << 10 } else { 128 << 10 };
    let group = ActorGroup::new(&world, Drain::default()).await?;
    if world.my_pe() == world.num_pes() - 1 {
        group.sender().send_all((0..MESSAGES).map(|_| (first, vec![1; 8 << 10]))).await?;
    }
    let arrived = group.end_epoch(|drain| drain.arrived).await?[0];
    assert_eq!(arrived, if world.my_pe() == 0 { MESSAGES } else { 0 });
    assert_within_bounds(&world);
    Ok(())
}

/// Kills its PE once both of the others wait for an answer from it.
struct Doomed;

impl Actor for Doomed {
    type Message = ();
    type Reply = ();

    fn handle(&mut self, (): (), cx: &mut ActorContext<'_, Self>) {
        if cx.index() == 1 {
            thread::sleep(Duration::from_millis(200));
            kill_myself();
        }
    }
}

pub async fn lose_pe_1(world: World) -> Result<()> {
    let group = ActorGroup::new(&world, Doomed).await?;
    world.barrier().await?;
    if world.my_pe() == 1 {
        return std::future::pending().await;
    }
    let [mut asker, mut flooder, mut trickler] = [(); 3].map(|()| group.sender());
    let trickle = async {
        loop {
            // Even updates for a living PE fail, since they may have gone through the dead one.
            trickler.send(0, ()).await?;
            lamellar::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let (asked, flooded, trickled): (_, _, Result<()>) =
        futures::join!(asker.ask(1, ()), flooder.send_all(std::iter::repeat((1, ()))), trickle);
    report("ask", asked);
    report("flood", flooded);
    report("trickle", trickled);
    report("new sender", group.sender().send(0, ()).await);
    report("end_epoch", group.end_epoch(|_| ()).await);
    Ok(())
}
