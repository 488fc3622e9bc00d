//! Collectives and transfers that PE 1 never finishes.

use lamellar::Result;
use lamellar::prelude::*;

use crate::endings::{kill_myself, report};

const LONG: usize = 1 << 20;

pub async fn skip_all_reduce(world: World) {
    if world.my_pe() != 1 {
        report("all_reduce", world.all_reduce(&mut [1_u32; 4], op::Sum).await);
    }
}

pub async fn forget_broadcast(world: World) {
    let mut data = vec![0_u8; LONG];
    let broadcast = world.broadcast(1, &mut data);
    if world.my_pe() == 1 {
        std::mem::forget(broadcast);
    } else {
        report("broadcast", broadcast.await);
    }
}

async fn all_but_pe_1(world: &World) -> Result<Team> {
    world.split((world.my_pe() == 1).into(), 0).await
}

pub async fn die_in_collective(world: World) -> Result<()> {
    let survivors = all_but_pe_1(&world).await?;
    let die_or_add = |lower: u64, higher: u64| {
        if world.my_pe() == 1 {
            kill_myself();
        }
        lower + higher
    };
    report("all_reduce", world.all_reduce(&mut vec![1; LONG / 8], die_or_add).await);
    report("split", world.split(0, 0).await);
    report("survivors", survivors.all_gather_value(()).await);
    Ok(())
}

pub async fn die_in_transfer(world: World) -> Result<()> {
    const DATA: u64 = 0;
    const OFFERED: u64 = 1;
    const NEVER_SENT: u64 = 2;
    let survivors = all_but_pe_1(&world).await?;
    let data = vec![1_u8; LONG];
    if world.my_pe() == 1 {
        let _never_polled = [0, 2].map(|pe| world.send_slice(pe, DATA, &data));
        for pe in [0, 2] {
            world.receive_slice::<()>(pe, OFFERED, &mut []).await?;
        }
        kill_myself();
    }
    let send = world.send_slice(1, DATA, &data);
    let receive = world.receive_vec(1, DATA, Vec::<u8>::new());
    let receive_any = world.receive_vec(None, NEVER_SENT, Vec::<u8>::new());
    world.send_slice::<()>(1, OFFERED, &[]).await?;
    report("send", send.await);
    report("receive", receive.await);
    report("receive any", receive_any.await);
    report("later call", world.send_slice(1, DATA, &[1_u8]).await);
    report("survivors", survivors.all_gather_value(()).await);
    Ok(())
}
