//! What regions take from the process and the host. The scenarios measure, and fail on excess.

use std::process::Command;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{Job, expect_error, is_on_verbs, next_pe, with_and_without_rdma};

fn run_with_and_without_rdma(job: impl Fn() -> Job) {
    for rdma in ["on", "off"] {
        assert_eq!(job().env("LAMELLAR_RDMA", rdma).run().expect_success(), "passed\n".repeat(2));
    }
}

#[test]
fn a_put_of_one_value_allocates_nothing() {
    let job = || Job::scenario("single-puts", 2);
    if is_on_verbs() {
        // A card carries out even the shortest put, and then its completion is allocated.
        assert_eq!(job().env("LAMELLAR_RDMA", "off").run().expect_success(), "passed\n".repeat(2));
    } else {
        run_with_and_without_rdma(job);
    }
}

#[test]
fn small_regions_share_descriptors_and_mappings() {
    run_with_and_without_rdma(|| Job::scenario("small-regions", 2));
}

#[test]
fn thousands_of_rounds_stay_flat_and_read_as_zero() {
    // With the least budget, so that the pool of buffers cannot pass for a leak.
    run_with_and_without_rdma(|| {
        Job::scenario("passing-regions", 2).env("LAMELLAR_BUFFER_BYTES", "256K")
    });
}

with_and_without_rdma!(pes = [1, 3], one_pe_asks_for_more_than_the_host_has);
async fn one_pe_asks_for_more_than_the_host_has(world: World) -> Result<()> {
    for greedy in 0..world.num_pes() {
        for huge in [1 << 43, usize::MAX] {
            let len = if world.my_pe() == greedy { huge } else { 8 };
            let made = SharedMemoryRegion::<u64>::new(&world, len).await;
            let error = expect_error(made, ErrorKind::OutOfMemory, &format!("{huge} items"));
            assert_eq!(error.pe(), Some(greedy));
            expect_error(
                OneSidedMemoryRegion::<u64>::new(&world, huge),
                ErrorKind::OutOfMemory,
                "",
            );
        }
    }
    let region = SharedMemoryRegion::from_input(&world, world.my_pe() as u64).await?;
    assert_eq!(region.load(next_pe(&world), 0).await?, next_pe(&world) as u64);
    Ok(())
}

#[test]
fn one_pe_has_less_memory_than_all_ask_for() {
    run_with_and_without_rdma(|| Job::scenario("one-pe-is-short", 2).in_processes());
}

#[test]
fn a_small_dev_shm_limits_nothing() {
    const MOUNT: &str = r#"mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@""#;
    const CONTAINER: [&str; 7] = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"];
    let trial = Command::new(CONTAINER[0]).args(&CONTAINER[1..]).arg("true").output();
    if !trial.as_ref().is_ok_and(|trial| trial.status.success()) {
        return crate::support::skip("the right to mount a private /dev/shm");
    }
    run_with_and_without_rdma(|| Job::scenario("long-regions", 2).under(&CONTAINER));
}
