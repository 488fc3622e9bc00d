//! The order and the pace of the frames between two PEs. It does no I/O.
//!
//! Providers may complete receives out of order, and buffer without limit what nobody has asked for
//! yet. So frames are numbered, and only a window of them may be sent ahead of the receipts.

use crate::IdMap;

/// Frames beyond the window that a sender may use for enquiries.
const SLACK: u32 = 2;

pub(super) struct Line<F> {
    window: u32,
    sent: u32,
    confirmed: u32,
    received: u32,
    /// What the peer was last told of `received`.
    told: u32,
    /// By number: those that came before their turn.
    early: IdMap<u32, F>,
}

impl<F> Line<F> {
    pub(super) fn new(window: u32) -> Self {
        Self { window, sent: 0, confirmed: 0, received: 0, told: 0, early: IdMap::default() }
    }

    pub(super) fn has_room(&self) -> bool {
        self.sent.wrapping_sub(self.confirmed) < self.window
    }

    /// Whether the peer has had all that was sent.
    pub(super) fn is_settled(&self) -> bool {
        self.sent == self.confirmed
    }

    pub(super) fn next_number(&mut self) -> u32 {
        let number = self.sent;
        self.sent = number.wrapping_add(1);
        number
    }

    /// The count to put in a frame that is about to be sent.
    pub(super) fn tell(&mut self) -> u32 {
        self.told = self.received;
        self.told
    }

    pub(super) fn owes_receipt(&self) -> bool {
        self.received.wrapping_sub(self.told) >= self.window / 2
    }

    /// Takes the peer's count, unless it is stale.
    pub(super) fn confirm(&mut self, count: u32) {
        if count.wrapping_sub(self.confirmed) <= self.sent.wrapping_sub(self.confirmed) {
            self.confirmed = count;
        }
    }

    /// Returns the frame if its turn has come. It is dropped if no such number can be on its way.
    pub(super) fn arrive(&mut self, number: u32, frame: F) -> Option<F> {
        let ahead = number.wrapping_sub(self.received);
        if ahead == 0 {
            self.received = number.wrapping_add(1);
            return Some(frame);
        }
        if ahead < self.window + SLACK {
            self.early.insert(number, frame);
        }
        None
    }

    /// An early frame whose turn has now come.
    pub(super) fn next_early(&mut self) -> Option<F> {
        let frame = self.early.remove(&self.received)?;
        self.arrive(self.received, frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One whose counts are about to wrap.
    fn worn() -> Line<char> {
        let count = u32::MAX - 1;
        Line { sent: count, confirmed: count, received: count, told: count, ..Line::new(4) }
    }

    #[test]
    fn frames_come_out_in_order_and_once() {
        let (mut line, mut order) = (worn(), String::new());
        let arrivals = [(1, 'd'), (u32::MAX, 'b'), (9, 'x'), (u32::MAX - 1, 'a'), (u32::MAX, 'y')];
        for (number, frame) in arrivals.into_iter().chain([(0, 'c')]) {
            order.extend(line.arrive(number, frame));
            order.extend(std::iter::from_fn(|| line.next_early()));
        }
        assert_eq!(order, "abcd");
        assert!(line.early.is_empty() && line.owes_receipt());
        assert_eq!(line.tell(), 2);
        assert!(!line.owes_receipt());
    }

    #[test]
    fn only_a_fresh_receipt_makes_room() {
        let mut line = worn();
        assert_eq!([(); 4].map(|()| line.next_number()), [u32::MAX - 1, u32::MAX, 0, 1]);
        for count in [u32::MAX - 2, 3] {
            line.confirm(count);
            assert!(!line.has_room());
        }
        line.confirm(0);
        assert!(line.has_room() && !line.is_settled());
        line.confirm(2);
        line.confirm(1);
        assert!(line.is_settled());
    }
}
