//! Checks that the survivors learn who has left and how, and can go on.

use super::end::{End, pattern};
use crate::contract::Departure;
use crate::contract::Lamellae;

const LEAVER: usize = 1;

pub(super) fn goodbye(mut end: End<impl Lamellae>) {
    const BATCHES: usize = 50;
    if end.pe == LEAVER {
        for n in 0..BATCHES {
            for pe in end.peers() {
                end.send(pe, &[&pattern(n, 100)]);
            }
        }
        end.transport.close(&Departure::Goodbye);
        end.transport.close(&Departure::Failed("closed twice".into()));
    } else {
        assert_eq!(end.departure_of(LEAVER), Departure::Goodbye);
        for n in 0..BATCHES {
            assert_eq!(end.receive(LEAVER), pattern(n, 100));
        }
        carry_on(end);
    }
}

pub(super) fn failure(mut end: End<impl Lamellae>) {
    let how = Departure::Failed("ran out of luck".into());
    if end.pe == LEAVER {
        end.transport.close(&how);
    } else {
        assert_eq!(end.departure_of(LEAVER), how);
        carry_on(end);
    }
}

pub(super) fn dropped(mut end: End<impl Lamellae>) {
    if end.pe != LEAVER {
        assert!(matches!(end.departure_of(LEAVER), Departure::Failed(_)));
        carry_on(end);
    }
}

fn carry_on(mut end: End<impl Lamellae>) {
    let batch = pattern(0, end.transport.max_batch());
    for _ in 0..300 {
        assert!(end.transport.try_send(LEAVER, &[&batch]), "a batch for a departed PE was refused");
    }
    let survivor = 2 - end.pe;
    end.send(survivor, &[b"still here"]);
    assert_eq!(end.receive(survivor), b"still here");
    end.leave();
}
