//! The runtime leaves the process's signal handlers, panic hook and CPU affinity alone.

use std::process::ExitCode;
use std::{panic, ptr};

use lamellar::Result;
use lamellar::prelude::*;

use crate::kernel_status;

/// The C library takes some of the signals above these for its threads.
const STANDARD_SIGNALS: u64 = (1 << 31) - 1;

fn signals_and_affinity() -> String {
    let signals = |name| u64::from_str_radix(&kernel_status(name), 16).unwrap() & STANDARD_SIGNALS;
    let (caught, ignored) = (signals("SigCgt"), signals("SigIgn"));
    format!("caught {caught:x}, ignored {ignored:x}, CPUs {}", kernel_status("Cpus_allowed_list"))
}

fn address_of_panic_hook() -> usize {
    let hook = panic::take_hook();
    let address = ptr::from_ref(&*hook).addr();
    panic::set_hook(hook);
    address
}

pub fn main() -> ExitCode {
    // A hook that owns something has an address to be known by.
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| default_hook(info)));
    let (hook, before) = (address_of_panic_hook(), signals_and_affinity());

    World::builder().run(move |world| check(world, hook, before.clone()))
}

async fn check(world: World, hook: usize, before: String) -> Result<()> {
    assert_eq!(signals_and_affinity(), before);
    let in_handler = remote!(|_| -> String { signals_and_affinity() });
    assert_eq!(world.spawn(world.my_pe(), in_handler).await?, before);
    // One PE at a time, since they may share the hook.
    for pe in 0..world.num_pes() {
        if pe == world.my_pe() {
            assert_eq!(address_of_panic_hook(), hook);
        }
        world.barrier().await?;
    }
    Ok(())
}
