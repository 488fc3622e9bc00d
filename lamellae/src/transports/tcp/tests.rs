//! Tests of `tcp` beyond the conformance checks.

use std::time::{Duration, Instant};

use super::frame::{BATCH, Header};
use super::outgoing::Body;
use super::{MAX_BATCH, NAME, Tcp};
use crate::bootstrap::HostExchange;
use crate::conformance::tests::connect_threads;
use crate::contract::{Config, Departure, Event, Lamellae};

fn job(num_pes: usize) -> Vec<Tcp> {
    connect_threads(num_pes, &Config::default(), |job, config| {
        Tcp::connect(&HostExchange::run(job, config, NAME)?)
    })
}

/// Polls all of `ends` until the last has had `count` events, which are returned as text.
fn events(ends: &[&Tcp], count: usize) -> Vec<String> {
    let (start, mut seen) = (Instant::now(), Vec::new());
    let (last, others) = ends.split_last().unwrap();
    while seen.len() < count {
        assert!(start.elapsed() < Duration::from_secs(60), "only {seen:?} came");
        for end in others {
            end.poll(&mut |_| {});
        }
        last.poll(&mut |event| {
            seen.push(match event {
                Event::Staged { .. } => unreachable!("nothing is staged"),
                Event::Batch { source, bytes } => format!("{source}: {bytes:?}"),
                Event::Departed { pe, how } => how.as_error(pe).to_string(),
            });
        });
        last.wait(Some(Duration::from_millis(1)));
    }
    seen
}

fn peers_of(end: &Tcp) -> Vec<usize> {
    (0..end.num_pes())
        .filter(|&pe| end.shared.connections.peers[pe].stream.get().is_some())
        .collect()
}

#[test]
fn only_pes_that_talk_are_connected() {
    let ends = job(5);
    assert!(ends[3].try_send(1, &[&[7]]));
    assert_eq!(events(&[&ends[3], &ends[1]], 1), ["3: [7]"]);
    let peers: Vec<_> = ends.iter().map(peers_of).collect();
    assert_eq!(peers, [vec![], vec![3], vec![], vec![1], vec![]]);
}

#[test]
fn two_pes_that_call_each_other_at_once_share_a_connection() {
    for _ in 0..20 {
        let ends = job(2);
        assert!(ends[0].try_send(1, &[&[0]]) && ends[1].try_send(0, &[&[1]]));
        std::thread::scope(|scope| {
            for (end, other) in ends.iter().zip([1, 0]) {
                scope.spawn(move || {
                    assert_eq!(events(&[end], 1)[0], format!("{other}: [{other}]"));
                    // Its own batch may still be queued.
                    end.close(&Departure::Goodbye);
                });
            }
        });
    }
}

#[test]
fn a_run_of_deaths_is_reported_to_pes_that_never_spoke_to_the_dead() {
    let mut ends = job(9);
    // Their sockets close as a dead process's do, with no `PeerDown`.
    for end in ends.drain(3..6) {
        end.shared.is_closed.store(true, std::sync::atomic::Ordering::Relaxed);
    }
    for end in &ends {
        let mut reports = events(&[end], 3);
        reports.sort();
        assert_eq!(reports, [3, 4, 5].map(|pe| Departure::died().as_error(pe).to_string()));
    }
}

#[test]
fn a_crash_after_a_goodbye_is_still_a_crash() {
    let mut ends = job(4);
    ends[0].close(&Departure::Goodbye);
    assert_eq!(events(&[&ends[1]], 1), ["PE 0 has shut down"]);
    ends.remove(2).shared.is_closed.store(true, std::sync::atomic::Ordering::Relaxed);
    assert_eq!(events(&[&ends[1]], 1), [Departure::died().as_error(2).to_string()]);
}

#[test]
fn a_connection_that_ends_between_living_pes_is_no_death() {
    let ends = job(2);
    assert!(ends[0].try_send(1, &[&[7]]));
    assert_eq!(events(&[&ends[0], &ends[1]], 1), ["0: [7]"]);
    ends[0].shared.connections.hang_up(1);
    assert_eq!(events(&[&ends[1]], 1), ["PE 0 is lost: a connection with it was broken"]);
    assert!(events(&[&ends[0]], 1)[0].starts_with("PE 1 is lost"));
}

#[test]
fn a_frame_of_an_absurd_length_or_kind_cuts_off_its_sender() {
    for header in [Header::new(BATCH, 1 << 60), Header::new(BATCH, 0), Header::new(99, 0)] {
        let ends = job(2);
        ends[0]
            .shared
            .write(1, |outgoing, stream| outgoing.send(stream, header, Body::Borrowed(&[])));
        assert_eq!(events(&[&ends[0], &ends[1]], 1), ["PE 0 sent a malformed frame"]);
    }
}

/// Has PE 0 read from PE 1, without sleeping, until it has taken that stream out of its poller.
fn make_busy(ends: &[Tcp]) {
    let start = Instant::now();
    while ends[0].shared.connections.busy.lock().pe.is_none() {
        assert!(ends[1].try_send(0, &[&[0]]));
        poll_until_batch(ends, 0, start);
    }
}

/// Polls all of `ends`, none of which sleeps, until `pe` gets a batch. Returns its source.
fn poll_until_batch(ends: &[Tcp], pe: usize, start: Instant) -> usize {
    loop {
        assert!(start.elapsed() < Duration::from_secs(60), "no batch came");
        let mut from = None;
        for end in ends {
            end.poll(&mut |event| match event {
                Event::Batch { source, .. } if end.my_pe == pe => from = Some(source),
                _ => {}
            });
        }
        if let Some(source) = from {
            return source;
        }
    }
}

#[test]
fn a_busy_stream_ends_a_sleep() {
    let ends = job(2);
    make_busy(&ends);
    ends[0].wake();
    ends[0].wait(None);
    make_busy(&ends);
    assert!(ends[1].try_send(0, &[&[1]]));
    let (start, limit) = (Instant::now(), Duration::from_secs(60));
    ends[0].wait(Some(limit));
    assert!(start.elapsed() < limit);
}

#[test]
fn a_busy_stream_is_still_read_after_another() {
    let ends = job(3);
    make_busy(&ends);
    for source in [2, 1] {
        assert!(ends[source].try_send(0, &[&[1]]));
        assert_eq!(poll_until_batch(&ends, 0, Instant::now()), source);
    }
}

#[test]
fn a_busy_stream_sends_what_it_had_no_room_for() {
    let ends = job(2);
    make_busy(&ends);
    let batch = vec![1; MAX_BATCH];
    let sent = (0..1000).take_while(|_| ends[0].try_send(1, &[&batch])).count();
    let (start, mut received) = (Instant::now(), 0);
    while received < sent {
        assert!(start.elapsed() < Duration::from_secs(60), "{received} of {sent} came");
        ends[0].poll(&mut |_| {});
        ends[1].poll(&mut |_| received += 1);
    }
}
