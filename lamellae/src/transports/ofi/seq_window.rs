//! A sliding window that orders and paces the frames between two PEs. It does no I/O.
//!
//! Providers may complete receives out of order, and buffer unexpected messages without limit. So
//! frames are numbered, and only a window of them may be unacknowledged.

use crate::sys::IdMap;

/// Frames beyond the window that a sender may use for ack requests.
const SLACK: u32 = 2;

pub(super) struct SeqWindow<F> {
    size: u32,
    sent: u32,
    confirmed: u32,
    received: u32,
    /// The value of `received` that was last sent to the peer.
    acked: u32,
    /// Frames that arrived out of order, by number.
    early: IdMap<u32, F>,
}

impl<F> SeqWindow<F> {
    pub(super) fn new(size: u32) -> Self {
        Self { size, sent: 0, confirmed: 0, received: 0, acked: 0, early: IdMap::default() }
    }

    pub(super) fn has_room(&self) -> bool {
        self.sent.wrapping_sub(self.confirmed) < self.size
    }

    /// Whether the peer has acknowledged every frame.
    pub(super) fn is_drained(&self) -> bool {
        self.sent == self.confirmed
    }

    /// The peer's cumulative ack, unless that covers every frame.
    pub(super) fn awaited_ack(&self) -> Option<u32> {
        (!self.is_drained()).then_some(self.confirmed)
    }

    pub(super) fn next_number(&mut self) -> u32 {
        let number = self.sent;
        self.sent = number.wrapping_add(1);
        number
    }

    /// The cumulative ack for a frame that is about to be sent.
    pub(super) fn take_ack(&mut self) -> u32 {
        self.acked = self.received;
        self.acked
    }

    pub(super) fn owes_ack(&self) -> bool {
        self.received.wrapping_sub(self.acked) >= self.size / 2
    }

    /// Applies the peer's cumulative ack, unless it is stale.
    pub(super) fn confirm(&mut self, count: u32) {
        if count.wrapping_sub(self.confirmed) <= self.sent.wrapping_sub(self.confirmed) {
            self.confirmed = count;
        }
    }

    /// Returns the frame if it is next in order. Stores an early one, and drops an invalid one.
    pub(super) fn arrive(&mut self, number: u32, frame: F) -> Option<F> {
        let ahead = number.wrapping_sub(self.received);
        if ahead == 0 {
            self.received = number.wrapping_add(1);
            return Some(frame);
        }
        if ahead < self.size + SLACK {
            self.early.insert(number, frame);
        }
        None
    }

    /// Returns a stored frame that is now next in order.
    pub(super) fn next_early(&mut self) -> Option<F> {
        let frame = self.early.remove(&self.received)?;
        self.arrive(self.received, frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A window whose counts are about to wrap.
    fn near_wrap() -> SeqWindow<char> {
        let count = u32::MAX - 1;
        SeqWindow {
            sent: count,
            confirmed: count,
            received: count,
            acked: count,
            ..SeqWindow::new(4)
        }
    }

    #[test]
    fn frames_come_out_in_order_and_once() {
        let (mut window, mut order) = (near_wrap(), String::new());
        let arrivals = [(1, 'd'), (u32::MAX, 'b'), (9, 'x'), (u32::MAX - 1, 'a'), (u32::MAX, 'y')];
        for (number, frame) in arrivals.into_iter().chain([(0, 'c')]) {
            order.extend(window.arrive(number, frame));
            order.extend(std::iter::from_fn(|| window.next_early()));
        }
        assert_eq!(order, "abcd");
        assert!(window.early.is_empty() && window.owes_ack());
        assert_eq!(window.take_ack(), 2);
        assert!(!window.owes_ack());
    }

    #[test]
    fn only_a_fresh_ack_makes_room() {
        let mut window = near_wrap();
        assert_eq!([(); 4].map(|()| window.next_number()), [u32::MAX - 1, u32::MAX, 0, 1]);
        for count in [u32::MAX - 2, 3] {
            window.confirm(count);
            assert!(!window.has_room());
        }
        window.confirm(0);
        assert!(window.has_room() && !window.is_drained());
        window.confirm(2);
        window.confirm(1);
        assert!(window.is_drained());
    }
}
