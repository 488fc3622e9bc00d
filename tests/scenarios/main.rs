//! Whole jobs for the test suite to start and watch. The argument names the scenario.

mod actors;
mod allocations;
mod closing;
mod endings;
mod flood;
mod footprint;
mod forks;
mod guest;
mod hosts;
mod interruptions;
mod launched;
mod leaving;
mod regions;
mod saving;
mod scale;
mod survival;
mod telemetry;
mod workloads;

use std::collections::HashSet;
use std::process::{self, ExitCode, Termination};
use std::{env, fs};

use flood::Flood;
use lamellar::prelude::*;
use lamellar::{Backend, Result};

fn main() -> ExitCode {
    let builder = World::builder();
    match env::args().nth(1).unwrap_or_default().as_str() {
        "describe" => builder.run(describe),
        "describe-three-threads" => builder.backend(Backend::Local).pes(3).run(describe),
        "guest" => guest::main(),

        "join" => endings::join(),
        "idle" => builder.run(endings::idle),
        "send-and-leave" => builder.run(endings::send_and_leave),
        "send-and-fail" => builder.run(endings::send_and_fail),
        "fail-while-awaited" => builder.run(endings::fail_while_awaited),
        "skip-barrier" => builder.run(endings::skip_barrier),
        "unawaited-panic" => builder.run(endings::unawaited_panic),
        "panic-in-main" => builder.run(endings::panic_in_main),
        #[cfg(not(lamellar_portable))]
        "panic-on-own-transport" => endings::on_own_transport().run(endings::panic_in_main),
        "pe-exits" => builder.run(|world| endings::lose_pe_1(world, || process::exit(5))),
        "pe-exits-with-0" => builder.run(|world| endings::lose_pe_1(world, || process::exit(0))),
        "pe-is-killed" => builder.run(|world| endings::lose_pe_1(world, endings::kill_myself)),

        "detach-a-panic" => builder.run(leaving::detach_a_panic),
        "leave-blocking-work" => builder.run(leaving::leave_blocking_work),
        "await-an-endless-task" => builder.run(leaving::await_an_endless_task),
        "leave-a-slice" => builder.run(leaving::leave_a_slice),
        "skip-shutdown" => leaving::skip_shutdown(),
        "drop-a-task-after-shutdown" => leaving::drop_a_task_after_shutdown(),
        "panic-after-the-last-quiesce" => builder.run(leaving::panic_after_the_last_quiesce),
        "fail-main" => leaving::fail_main(),
        "fail-main-after-a-panic" => builder.run(leaving::fail_main_after_a_panic),

        "use-the-parents-world" => forks::use_the_parents_world().report(),
        "return-from-main-in-a-child" => builder.run(forks::return_from_main),

        "two-worlds" => launched::two_worlds(),
        "fail-unnoticed" => builder.run(launched::fail_unnoticed),
        "start-a-child" => builder.run(launched::start_a_child),
        "fork-a-world" => builder.run(launched::fork_a_world),
        "fork-and-go-on" => builder.run(launched::fork_and_go_on),
        "fork-and-die-unnoticed" => builder.run(launched::fork_and_die_unnoticed),
        "say-rank" => builder.run(launched::say_rank),
        "pause-for-stdin" => builder.run(launched::pause_for_stdin),

        "many-worlds" => closing::many_worlds(),
        "panic-in-short-frames" => builder.run(|world| closing::panic_in_a_flood(world, 100)),
        "panic-in-long-frames" => builder.run(|world| closing::panic_in_a_flood(world, 40_000)),

        "cannot-call" => builder.run(|world| endings::run_out_of_descriptors(world, true)),
        "cannot-answer" => builder.run(|world| endings::run_out_of_descriptors(world, false)),

        "skip-all-reduce" => builder.run(interruptions::skip_all_reduce),
        "forget-broadcast" => builder.run(interruptions::forget_broadcast),
        "die-in-collective" => builder.run(interruptions::die_in_collective),
        "die-in-transfer" => builder.run(interruptions::die_in_transfer),

        "flood-blocking" => builder.run(|world| flood::main(world, Flood::Blocking)),
        "flood-awaiting" => builder.run(|world| flood::main(world, Flood::Awaiting)),
        "flood-relayed" => builder.run(|world| flood::main(world, Flood::Relayed)),
        "flood-relayed-twice" => builder.run(|world| flood::main(world, Flood::RelayedTwice)),
        "flood-tiny" => builder.run(|world| flood::main(world, Flood::Tiny)),
        "count-allocations" => builder.run(allocations::count_for_sends),
        "drop-replies" => builder.run(allocations::drop_replies),
        "long-collectives" => builder.run(footprint::long_collectives),
        "long-batches" => builder.run(footprint::long_batches),
        "early-sends" => builder.run(footprint::early_sends),
        "streamed-vectors" => builder.run(footprint::streamed_vectors),
        "passing-teams" => builder.run(footprint::passing_teams),

        "hosts" => builder.run(hosts::describe),
        "draw-tickets" => builder.run(hosts::draw_tickets),
        "meet-until-failure" => builder.run(hosts::meet_until_failure),

        "flood-actor" => builder.run(|world| actors::flood(world, 0)),
        "flood-through-actor" => builder.run(|world| actors::flood(world, 1)),
        "lose-actor" => builder.run(actors::lose_pe_1),

        "single-puts" => builder.run(regions::single_puts),
        "small-regions" => builder.run(regions::small_regions),
        "passing-regions" => builder.run(regions::passing_regions),
        "remade-regions" => builder.run(regions::remade_regions),
        "long-regions" => builder.run(regions::long_regions),
        "most-of-the-memory" => builder.run(regions::most_of_the_memory),
        "one-pe-is-short" => builder.run(regions::one_pe_is_short),

        "work-until-two-are-left" => builder.run(survival::work_until_two_are_left),
        "go-on-after-a-split" => builder.run(survival::go_on_after_a_split),
        "go-on-after-a-death" => builder.run(survival::go_on_after_a_death),
        "ignore-a-death" => builder.run(survival::ignore_a_death),
        "die-in-shutdown" => survival::die_in_shutdown(),
        "await-under-a-lock" => builder.threads(1).run(survival::await_under_a_lock),
        "miss-a-barrier" => builder.run(survival::miss_a_barrier),
        "wait-in-every-way" => builder.threads(1).run(survival::wait_in_every_way),
        "scale" => builder.backend(Backend::Sim).buffer_bytes(scale::BUDGET).run(scale::measure),
        "merge-known-keys" => builder.run(allocations::merge_known_keys),
        "talk-to-a-few" => builder.backend(Backend::Sim).run(scale::talk_to_a_few),
        "add-at-random" => {
            let count = std::env::args().nth(2).map_or(1 << 18, |count| count.parse().unwrap());
            builder.backend(Backend::Sim).run(move |world| scale::add_at_random(world, count))
        }

        "lopsided" => builder.run(telemetry::lopsided),
        "subscribe" => telemetry::subscribe(),
        "set-logger" => telemetry::set_logger(),

        "save-for-ever" => builder.run(saving::save_for_ever),
        "fill-the-disk" => builder.run(saving::fill_the_disk),

        other => {
            eprintln!("this program serves the test suite, and has no scenario {other:?}");
            ExitCode::FAILURE
        }
    }
}

async fn describe(world: World) -> Result<()> {
    if world.my_pe() == 0 {
        let pids = world.spawn_all(remote!(|_| -> u32 { process::id() })).await?;
        let processes = HashSet::<u32>::from_iter(pids).len();
        println!("{}: {} PEs in {processes} processes", world.backend(), world.num_pes());
    }
    Ok(())
}

/// One value from the kernel's account of this thread and its process.
fn kernel_status(name: &str) -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}
