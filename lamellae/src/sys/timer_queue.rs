//! Items in the order in which they fall due.

use std::collections::BTreeMap;
use std::time::Duration;

/// Items that are due at the same time keep the order of their insertion.
#[derive(Debug)]
pub struct TimerQueue<T> {
    order: Order,
    slots: Vec<Option<T>>,
}

/// The part that is compiled once, whatever the items are.
#[derive(Debug)]
struct Order {
    /// Each item's slot, by its time and id.
    slots: BTreeMap<(Duration, u64), usize>,
    free: Vec<usize>,
    last_id: u64,
}

impl Order {
    /// Returns the slot of the new item.
    fn insert(&mut self, due: Duration) -> usize {
        let slot = self.free.pop().unwrap_or(self.slots.len());
        self.last_id += 1;
        self.slots.insert((due, self.last_id), slot);
        slot
    }

    fn remove(&mut self, due: Duration, id: u64) -> Option<usize> {
        let slot = self.slots.remove(&(due, id))?;
        self.free.push(slot);
        Some(slot)
    }

    fn first(&self) -> Option<(Duration, u64)> {
        self.slots.first_key_value().map(|(&key, _)| key)
    }

    fn visit(&self, visit: &mut dyn FnMut(Duration, u64, usize)) {
        for (&(due, id), &slot) in &self.slots {
            visit(due, id, slot);
        }
    }
}

impl<T> TimerQueue<T> {
    /// An empty queue.
    pub const fn new() -> Self {
        Self {
            order: Order { slots: BTreeMap::new(), free: Vec::new(), last_id: 0 },
            slots: Vec::new(),
        }
    }

    /// Returns the item's id.
    pub fn insert(&mut self, due: Duration, item: T) -> u64 {
        let slot = self.order.insert(due);
        if slot == self.slots.len() {
            self.slots.push(None);
        }
        self.slots[slot] = Some(item);
        self.order.last_id
    }

    /// Takes the item that was inserted with `due` and got `id`, if it is still here.
    pub fn remove(&mut self, due: Duration, id: u64) -> Option<T> {
        self.slots[self.order.remove(due, id)?].take()
    }

    /// When the first item is due.
    pub fn next_due(&self) -> Option<Duration> {
        self.order.first().map(|(due, _)| due)
    }

    /// Takes the first item, with its time, if it is due by `now`.
    pub fn pop_due(&mut self, now: Duration) -> Option<(Duration, T)> {
        let (due, id) = self.order.first().filter(|&(due, _)| due <= now)?;
        Some((due, self.remove(due, id)?))
    }

    /// The items, in no particular order.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    /// Takes the items that `is_wanted` chooses, in order.
    pub fn take_all(&mut self, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut keys = Vec::new();
        self.order.visit(&mut |due, id, slot| {
            if self.slots[slot].as_ref().is_some_and(&is_wanted) {
                keys.push((due, id));
            }
        });
        let mut taken = Vec::new();
        for (due, id) in keys {
            taken.extend(self.remove(due, id));
        }
        taken
    }
}

impl<T> Default for TimerQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut expected) = (TimerQueue::new(), Vec::<(Duration, u64, u32)>::new());
        for item in 0..5000 {
            let time = Duration::from_secs(random.u64(..8));
            match random.u8(..16) {
                0..8 => expected.push((time, queue.insert(time, item), item)),
                8..12 => {
                    let is_due = expected.first().is_some_and(|first| first.0 <= time);
                    let first = is_due.then(|| expected.remove(0));
                    assert_eq!(queue.pop_due(time), first.map(|(due, _, item)| (due, item)));
                }
                12..15 if !expected.is_empty() => {
                    let (due, id, item) = expected.remove(random.usize(..expected.len()));
                    assert_eq!([queue.remove(due, id), queue.remove(due, id)], [Some(item), None]);
                }
                _ => {
                    let taken =
                        expected.extract_if(.., |entry| entry.2 % 7 == 0).map(|entry| entry.2);
                    assert_eq!(queue.take_all(|item| item % 7 == 0), Vec::from_iter(taken));
                }
            }
            expected.sort_unstable();
            assert_eq!(queue.next_due(), expected.first().map(|first| first.0));
            assert_eq!(queue.items().count(), expected.len());
        }
    }
}
