//! Operations in flight: for each, what has arrived and the task that waits for it.
//!
//! The owner keeps a table under its own lock, and wakes tasks only after releasing that.

use std::task::Waker;

use super::wakers::{WakeOnDrop, register_waker};

/// One operation.
#[derive(Default)]
pub(crate) struct Completion<T> {
    pub(crate) state: T,
    waker: Option<Waker>,
}

impl<T> Completion<T> {
    pub(crate) fn new(state: T) -> Self {
        Self { state, waker: None }
    }

    /// Makes `waker` the one to wake when the state changes.
    #[inline]
    pub(crate) fn register(&mut self, waker: &Waker) {
        register_waker(&mut self.waker, waker);
    }

    #[inline]
    pub(crate) fn take_waker(&mut self) -> Option<Waker> {
        self.waker.take()
    }
}

/// Above this size, a table that has emptied gives its memory back.
const KEPT_ENTRIES: usize = 1 << 16;

/// Operations by index. An index is reused once it is closed, so nothing may arrive for it later.
#[derive(Default)]
pub(crate) struct Completions<T> {
    entries: Vec<Completion<T>>,
    vacant: Vec<u32>,
}

impl<T: Default> Completions<T> {
    /// The entry's state is the default, or what its last user left. Changing states in place is
    /// quicker than moving them in and out.
    #[inline]
    pub(crate) fn open(&mut self) -> u32 {
        self.vacant.pop().unwrap_or_else(|| self.grow())
    }

    #[inline]
    pub(crate) fn at(&mut self, index: u32) -> &mut Completion<T> {
        &mut self.entries[index as usize]
    }

    /// The entry must hold no waker.
    #[inline]
    pub(crate) fn close(&mut self, index: u32) {
        self.vacant.push(index);
        if self.vacant.len() > KEPT_ENTRIES && self.vacant.len() == self.entries.len() {
            self.shrink();
        }
    }

    pub(crate) fn wake_all(&mut self, woken: &mut WakeOnDrop) {
        for entry in &mut self.entries {
            woken.add(entry.take_waker());
        }
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(Completion::default());
        u32::try_from(self.entries.len() - 1).expect("fewer than 2^32 operations are open")
    }

    #[cold]
    fn shrink(&mut self) {
        *self = Self::default();
    }
}

/// Names an operation to another PE: a serial number above an index. It is never [`NO_KEY`].
pub(crate) type Key = u64;

pub(crate) const NO_KEY: Key = 0;

/// Operations for which something may still arrive after they are closed. Its key then finds nothing.
#[derive(Default)]
pub(crate) struct KeyedCompletions<T> {
    table: Completions<T>,
    /// By index: the key of the open operation, or `NO_KEY`.
    keys: Vec<Key>,
    serial: u32,
}

impl<T: Default> KeyedCompletions<T> {
    pub(crate) fn open(&mut self, state: T) -> Key {
        let key = self.open_unchanged();
        self.table.at(key as u32).state = state;
        key
    }

    /// Opens an operation in the default state.
    #[inline]
    pub(crate) fn open_unchanged(&mut self) -> Key {
        let index = self.table.open();
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let key = Key::from(self.serial) << u32::BITS | Key::from(index);
        if self.keys.len() != self.table.entries.len() {
            self.keys.resize(self.table.entries.len(), NO_KEY);
        }
        self.keys[index as usize] = key;
        key
    }

    #[inline]
    pub(crate) fn get(&mut self, key: Key) -> Option<&mut Completion<T>> {
        let is_open = key != NO_KEY && self.keys.get(key as u32 as usize) == Some(&key);
        is_open.then(|| self.table.at(key as u32))
    }

    /// The key of an open operation whose state `is_wanted`.
    pub(crate) fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<Key> {
        let mut entries = self.keys.iter().zip(&self.table.entries);
        entries.find(|(key, entry)| **key != NO_KEY && is_wanted(&entry.state)).map(|(key, _)| *key)
    }

    /// Drop what it returns outside the lock, since a waker may own a task.
    pub(crate) fn close(&mut self, key: Key) -> Completion<T> {
        let closed = std::mem::take(self.get(key).expect("an operation is closed once"));
        self.close_unchanged(key);
        closed
    }

    /// Closes an open operation whose state is the default again, and returns its waker.
    #[inline(always)]
    pub(crate) fn close_unchanged(&mut self, key: Key) -> Option<Waker> {
        let waker = self.table.at(key as u32).take_waker();
        self.keys[key as u32 as usize] = NO_KEY;
        self.table.close(key as u32);
        waker
    }

    pub(crate) fn wake_all(&mut self, woken: &mut WakeOnDrop) {
        self.table.wake_all(woken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_key_finds_nothing_though_its_index_is_reused() {
        let mut table = KeyedCompletions { serial: u32::MAX - 1, ..Default::default() };
        let first = table.open("first");
        assert_eq!(table.close(first).state, "first");
        assert!(table.get(NO_KEY).is_none() && table.find(|_| true).is_none());
        // The serial number wraps here.
        let second = table.open("second");
        assert_eq!(first as u32, second as u32);
        assert!(table.get(first).is_none());
        assert_eq!(table.get(second).map(|entry| entry.state), Some("second"));
    }

    #[test]
    fn a_table_that_has_emptied_gives_its_memory_back_and_still_works() {
        let mut table = KeyedCompletions::default();
        let keys = Vec::from_iter((0..=KEPT_ENTRIES).map(|number| table.open(number)));
        for (number, &key) in keys.iter().enumerate() {
            assert_eq!(table.close(key).state, number);
        }
        assert_eq!(table.table.entries.capacity(), 0);
        let key = table.open(7);
        assert!(keys.iter().all(|&old| table.get(old).is_none()));
        assert_eq!(table.find(|&state| state == 7), Some(key));
    }
}
