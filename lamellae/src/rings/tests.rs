//! Tests of the rings beyond the conformance checks.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use super::Mesh;
use crate::contract::{Departure, Event, Lamellae};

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
