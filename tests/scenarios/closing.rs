//! Closing a transport while its peers may still be sending.

use std::process::ExitCode;

use lamellar::Result;
use lamellar::prelude::*;

/// One process closes many endpoints, which is quicker than as many jobs.
pub fn many_worlds() -> ExitCode {
    for _ in 0..10 {
        let world = World::builder().build().unwrap();
        let ranks = world.block_on(world.spawn_all(remote!(|cx| -> usize { cx.my_pe() })));
        assert_eq!(ranks.unwrap(), Vec::from_iter(0..world.num_pes()));
        world.shutdown().unwrap();
    }
    ExitCode::SUCCESS
}

/// PE 1 panics while the others send it messages of `len` bytes, until they learn of that.
pub async fn panic_in_a_flood(world: World, len: usize) -> Result<()> {
    world.barrier().await?;
    let target = if world.my_pe() == 1 { 0 } else { 1 };
    for sent in 0.. {
        assert!(world.my_pe() != 1 || sent < 200, "enough");
        let bytes = vec![0; len];
        world.send(target, remote!(|_, bytes: Vec<u8>| drop(bytes))).await?;
        // Sends the batch, so that each frame has one message.
        world.stats();
    }
    Ok(())
}
