//! Tells a message that the fabric has lost from one whose peer is stopped or busy. It does no I/O.
//!
//! Each PE's connection manager ticks, and drives the provider at each tick. So a peer that answers a
//! probe over TCP is also serving its endpoint, and work for it that outlasts many answers is lost.

use crate::membership::TICKS_PER_TIMEOUT;

/// The oldest unfinished work for one peer. Ages count ticks.
#[derive(Default)]
pub(super) struct Stall {
    /// The peer's cumulative ack at the last tick, if frames were outstanding, and their age.
    frames: Option<(u32, u32)>,
    age: u32,
    answers: u32,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    /// A peer acknowledges a few frames only when it is asked.
    RequestAck,
    Probe,
}

impl Stall {
    /// Takes the peer's cumulative ack if frames are outstanding, and the age of the oldest operation.
    pub(super) fn tick(&mut self, confirmed: Option<u32>, oldest_operation: u32) -> Step {
        let earlier = self.frames.filter(|&(earlier, _)| Some(earlier) == confirmed);
        let frames_age = earlier.map_or(0, |(_, age)| age.saturating_add(1));
        self.frames = confirmed.map(|confirmed| (confirmed, frames_age));
        let age = frames_age.max(oldest_operation);
        if age <= std::mem::replace(&mut self.age, age) {
            self.answers = 0;
        }
        match (frames_age, age) {
            (1, _) => Step::RequestAck,
            (_, 2..) => Step::Probe,
            _ => Step::Wait,
        }
    }

    /// Counts an answer to a probe, and returns whether the work is lost.
    pub(super) fn note_answer(&mut self) -> bool {
        self.answers += 1;
        self.answers >= TICKS_PER_TIMEOUT
    }
}

#[test]
fn only_the_same_work_counts_towards_a_loss() {
    let mut stall = Stall::default();
    assert_eq!(
        [7, 7, 7].map(|ack| stall.tick(Some(ack), 0)),
        [Step::Wait, Step::RequestAck, Step::Probe]
    );
    for ack in 8..100 {
        stall.tick(Some(ack), 2 + ack % 3);
        assert!(!stall.note_answer());
    }
    // A stopped peer answers nothing, however long it takes.
    assert!((5..100).all(|age| stall.tick(None, age) == Step::Probe));
    assert!(!stall.note_answer());
    assert!(
        (100..100 + TICKS_PER_TIMEOUT)
            .any(|age| stall.tick(None, age) == Step::Probe && stall.note_answer())
    );
}
