//! Checks that batches arrive once, whole and in order.

use std::thread;

use super::end::{End, pattern};
use crate::contract::Lamellae;
use crate::contract::{Event, MAX_HEAD, MIN_BATCH};

pub(super) fn identity(mut end: End<impl Lamellae>) {
    assert_eq!((end.transport.my_pe(), end.transport.num_pes()), (end.pe, end.num_pes));
    assert!(!end.transport.name().is_empty());
    assert!(end.transport.max_batch() >= MIN_BATCH);
    end.barrier();
    end.leave();
}

pub(super) fn sizes(mut end: End<impl Lamellae>) {
    let most = end.transport.max_batch();
    let sizes =
        || (1..300).chain([most - 1, most, 1, most / 3, most, 70, most, most / 2 + 1, most]);
    let batch = |from: usize, to: usize, len: usize| pattern(from * 7 + to + len, len);
    for len in sizes() {
        for pe in end.peers() {
            let whole = batch(end.pe, pe, len);
            let (head, tail) = whole.split_at(len / 3);
            end.send(pe, &[head, &[], tail]);
        }
    }
    for pe in end.peers() {
        for len in sizes() {
            assert!(end.receive(pe) == batch(pe, end.pe, len), "a batch of {len} bytes differs");
        }
    }
    end.barrier();
    end.leave();
}

pub(super) fn staging(mut end: End<impl Lamellae>) {
    const MESSAGES: usize = 600;
    let most = end.transport.max_batch() - MAX_HEAD;
    let message = |from: usize, n: usize| {
        let head = pattern(n, 1 + n % MAX_HEAD);
        (head, pattern(from + n, [0, 1, 300, most / 8, most / 4, most][n % 6]))
    };
    let (peers, mut kept) = (Vec::from_iter(end.peers()), Vec::new());
    for n in 0..MESSAGES {
        let (head, body) = message(end.pe, n);
        let staged = if n % 5 == 0 { 0 } else { end.transport.try_stage(&peers, &head, &body) };
        for &pe in &peers[staged..] {
            end.send(pe, &[&head, &body]);
        }
        for &pe in &peers {
            let (head, body) = message(pe, n);
            assert!(end.receive(pe) == [head, body].concat(), "message {n} from PE {pe} differs");
        }
        // More and more buffers are never given back.
        let leases = end.leases.drain(..).filter(|_| n % 4 == 0);
        kept.extend(leases.map(|lease| (lease.to_vec(), lease)));
    }
    end.barrier();
    end.leave();
    assert!(kept.iter().all(|(bytes, lease)| **bytes == **lease), "a leased body has changed");
}

pub(super) fn concurrent_senders(mut end: End<impl Lamellae>) {
    const THREADS: u8 = 3;
    const BATCHES: usize = 2000;
    let body = |n: usize| pattern(n, n % 200);
    if end.pe == 0 {
        let transport = &end.transport;
        thread::scope(|scope| {
            let send_all = |thread: u8| {
                for n in 0..BATCHES {
                    while !transport.try_send(1, &[&[thread], &body(n)]) {
                        thread::yield_now();
                    }
                }
            };
            let senders: Vec<_> =
                (0..THREADS).map(|thread| scope.spawn(move || send_all(thread))).collect();
            while !senders.iter().all(|sender| sender.is_finished()) {
                transport.poll(&mut |event| panic!("nothing was sent, but got {event:?}"));
                thread::yield_now();
            }
        });
        end.send(1, &[b"done"]);
    } else {
        let mut next = [0; THREADS as usize];
        for _ in 0..next.len() * BATCHES {
            let batch = end.receive(0);
            let n = &mut next[usize::from(batch[0])];
            assert_eq!(batch[1..], body(*n));
            *n += 1;
        }
        assert_eq!(end.receive(0), b"done");
    }
    end.barrier();
    end.leave();
}

pub(super) fn sending_from_poll(mut end: End<impl Lamellae>) {
    if end.pe == 0 {
        end.send(1, &[b"echo"]);
        assert_eq!(end.receive(1), b"echo");
        // Anything sent sooner could reach the same poll, and be echoed too.
        assert_eq!(end.receive(1), b"over");
    } else {
        let mut accepted = None;
        while accepted.is_none() {
            end.transport.poll(&mut |event| {
                let Event::Batch { source, bytes } = event else { panic!("unexpected {event:?}") };
                accepted = Some(end.transport.try_send(source, &[bytes]));
                end.transport.wake();
            });
            thread::yield_now();
        }
        if accepted == Some(false) {
            end.send(0, &[b"echo"]);
        }
        end.send(0, &[b"over"]);
    }
    end.barrier();
    end.leave();
}
