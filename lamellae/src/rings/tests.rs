//! Tests of the rings beyond the conformance checks.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use super::Mesh;
use super::staging::BLOCKS;
use crate::contract::{Departure, Event, Lamellae, Lease};

#[test]
fn a_wait_ends_while_a_poll_is_in_its_callback() {
    let ends = Mesh::all_ends("local", 2).unwrap();
    assert!(ends[0].try_send(1, &[b"batch"]));
    let (tell, has_ended) = channel();
    let mut outcome = None;
    thread::scope(|scope| {
        ends[1].poll(&mut |_| {
            scope.spawn(|| {
                ends[1].wait(Some(Duration::from_millis(1)));
                tell.send(()).unwrap();
            });
            outcome = Some(has_ended.recv_timeout(Duration::from_secs(30)));
        });
    });
    assert_eq!(outcome, Some(Ok(())));
}

/// Stages bodies from PE 0 to `pes` until it has no block left, and returns how many.
fn fill_blocks(ends: &[Mesh], pes: &[usize]) -> usize {
    (0..).take_while(|_| ends[0].try_stage(pes, b"head", b"body") == pes.len()).count()
}

fn take_leases(end: &Mesh) -> Vec<Lease> {
    let mut leases = Vec::new();
    for _ in 0..BLOCKS {
        end.poll(&mut |event| {
            if let Event::Staged { body, .. } = event {
                leases.push(body);
            }
        });
    }
    leases
}

#[test]
fn a_block_is_reused_once_all_its_readers_have_released_it_or_ended() {
    let ends = Mesh::all_ends("local", 3).unwrap();
    assert_eq!(fill_blocks(&ends, &[1, 2]), BLOCKS as usize);
    let [first, mut second] = [1, 2].map(|pe| take_leases(&ends[pe]));
    drop(first);
    assert_eq!(fill_blocks(&ends, &[1]), 0);
    second.truncate(second.len() - 3);
    assert_eq!(fill_blocks(&ends, &[1]), 3);
    ends[2].close(&Departure::Goodbye);
    assert_eq!(fill_blocks(&ends, &[1]), 0);
    ends[0].arena.report_death(2, 0);
    assert_eq!(fill_blocks(&ends, &[2]), 0);
    assert_eq!(fill_blocks(&ends, &[1]), BLOCKS as usize - 3);
}

#[test]
fn a_reader_that_is_named_twice_keeps_its_block() {
    let ends = Mesh::all_ends("local", 2).unwrap();
    assert_eq!(ends[0].try_stage(&[1, 1], b"head", b"kept"), 1);
    assert_eq!(fill_blocks(&ends, &[1]), BLOCKS as usize - 1);
    assert_eq!(*take_leases(&ends[1])[0], *b"kept");
}

#[test]
fn the_exit_of_a_pe_that_went_on_without_this_one_is_no_death() {
    let ends = Mesh::all_ends("local", 3).unwrap();
    ends[0].give_up(1, Departure::Unreachable("is lost".into()), &mut |_| {});
    ends[0].close(&Departure::Goodbye);
    let mut departures = Vec::new();
    for end in &ends[1..] {
        end.poll(&mut |event| {
            if let Event::Departed { how, .. } = event {
                departures.push(how);
            }
        });
    }
    assert!(
        matches!(departures[..], [Departure::Unreachable(_), Departure::Goodbye]),
        "{departures:?}"
    );
}

#[test]
fn a_pe_that_has_left_or_given_this_one_up_cannot_be_read() {
    let ends = Mesh::all_ends("local", 4).unwrap();
    let before = ends[0].readable_process(3);
    ends[1].close(&Departure::Goodbye);
    ends[2].give_up(0, Departure::Unreachable("is lost".into()), &mut |_| {});
    assert_eq!([1, 2, 3].map(|pe| ends[0].readable_process(pe)), [None, None, before]);
}
