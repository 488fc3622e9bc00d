//! Checks that `wait` sleeps, and returns when it should.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::end::{End, pattern};
use crate::contract::Lamellae;

pub(super) fn idle(end: End<impl Lamellae>) {
    let (start, limit) = (Instant::now(), Duration::from_millis(20));
    let mut waits = 0;
    while start.elapsed() < 5 * limit {
        end.transport.poll(&mut |event| panic!("nothing was sent, but got {event:?}"));
        end.transport.wait(Some(limit));
        waits += 1;
    }
    assert!(waits < 200, "`wait` returned {waits} times with nothing to do");
    end.sync_threads();
    end.leave();
}

pub(super) fn wake(end: End<impl Lamellae>) {
    end.transport.wake();
    end.transport.wait(None);
    for round in 0..200 {
        let woken = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_micros(round));
                woken.store(true, SeqCst);
                end.transport.wake();
            });
            while !woken.load(SeqCst) {
                end.transport.wait(None);
            }
        });
    }
    end.leave();
}

pub(super) fn ping_pong(mut end: End<impl Lamellae>) {
    let peer = 1 - end.pe;
    for round in 0..2000usize {
        if round % 2 == end.pe {
            end.send(peer, &[&round.to_le_bytes()]);
        } else {
            assert_eq!(end.receive(peer), round.to_le_bytes());
        }
    }
    end.leave();
}

pub(super) fn back_pressure(mut end: End<impl Lamellae>) {
    const FLOOD: usize = 32 << 20;
    let batch = pattern(0, end.transport.max_batch());
    let batches = FLOOD.div_ceil(batch.len());
    if end.pe == 0 {
        let accepted = (0..batches).take_while(|_| end.transport.try_send(1, &[&batch])).count();
        end.sync_threads();
        for _ in accepted..batches {
            end.send(1, &[&batch]);
        }
    } else {
        end.sync_threads();
        thread::sleep(Duration::from_millis(20));
        for _ in 0..batches {
            assert!(end.receive(0) == batch);
        }
    }
    end.barrier();
    end.leave();
}
