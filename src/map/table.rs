//! A hash table that is given each key's hash, and that can prefetch for one.
//!
//! The entries lie side by side in a vector. An index with linear probing leads from a hash to its
//! entry, so growing moves no key, and a probe compares one only if all 32 bits match.

use std::borrow::Borrow;

use lamellar_core::support::{prefer_huge_pages, prefetch};

const FEWEST_SLOTS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// The entry's position plus 1, or 0 if the slot is empty.
    number: u32,
}

pub(super) struct Table<K, V> {
    /// Their number is a power of two, and at least a quarter of them are empty.
    slots: Vec<Slot>,
    entries: Vec<(K, V)>,
    /// The hash of each entry, by which its slot is found when it moves.
    hashes: Vec<u32>,
}

impl<K, V> Table<K, V> {
    pub(super) fn new() -> Self {
        Self { slots: vec![Slot::default(); FEWEST_SLOTS], entries: Vec::new(), hashes: Vec::new() }
    }

    pub(super) fn entries(&self) -> &[(K, V)] {
        &self.entries
    }

    /// No key may be changed.
    #[inline]
    pub(super) fn entries_mut(&mut self) -> &mut [(K, V)] {
        &mut self.entries
    }

    /// The first slot to probe. It follows the top bits, so that growing goes through both indexes in
    /// order.
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        (hash as usize * self.slots.len()) >> u32::BITS
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.slots.len() - 1)
    }

    /// The first slot for `hash` that is empty or whose entry's position passes `is_wanted`.
    #[inline(always)]
    fn probe(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> usize {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot.number == 0 || slot.hash == hash && is_wanted(slot.number as usize - 1) {
                return at;
            }
            at = self.after(at);
        }
    }

    #[inline(always)]
    pub(super) fn first_slot(&self, hash: u32) -> &impl Sized {
        &self.slots[self.home(hash)]
    }

    #[inline(always)]
    pub(super) fn prefetch_slot(&self, hash: u32) {
        prefetch(self.first_slot(hash));
    }

    /// Prefetches the entry that most likely has `hash`. Its slot should have been prefetched earlier.
    #[inline(always)]
    pub(super) fn prefetch_entry(&self, hash: u32) {
        let number = self.slots[self.probe(hash, |_| true)].number as usize;
        prefetch(self.entries.as_ptr().wrapping_add(number.saturating_sub(1)));
    }

    /// The position of the entry for `key`.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u32, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        let at = self.probe(hash, |position| self.entries[position].0.borrow() == key);
        (self.slots[at].number as usize).checked_sub(1)
    }

    /// Adds an entry for a key that has none.
    #[inline]
    pub(super) fn push(&mut self, hash: u32, key: K, value: V) {
        if self.entries.len() == self.slots.len() / 4 * 3 {
            self.grow();
        }
        self.entries.push((key, value));
        self.hashes.push(hash);
        self.add_slot(Slot { hash, number: self.entries.len() as u32 });
    }

    #[inline(always)]
    fn add_slot(&mut self, slot: Slot) {
        let at = self.probe(slot.hash, |_| false);
        self.slots[at] = slot;
    }

    #[cold]
    fn grow(&mut self) {
        let len = 2 * self.slots.len();
        assert!(
            len <= 1 << u32::BITS,
            "one shard of a map holds at most {} entries",
            self.entries.len()
        );
        let mut slots = Vec::with_capacity(len);
        prefer_huge_pages(&mut slots);
        slots.resize(len, Slot::default());
        for slot in std::mem::replace(&mut self.slots, slots) {
            if slot.number != 0 {
                self.add_slot(slot);
            }
        }
        self.entries.reserve_exact(len / 4 * 3 - self.entries.len());
        prefer_huge_pages(&mut self.entries);
    }

    /// Removes the entry at `position`, which the last one then takes.
    pub(super) fn swap_remove(&mut self, position: usize) -> (K, V) {
        let slot_of = |position| self.probe(self.hashes[position], |other| other == position);
        let (mut gap, moved) = (slot_of(position), slot_of(self.entries.len() - 1));
        self.slots[moved].number = position as u32 + 1;
        // Later slots move back into the gap, unless that would put them before their home.
        let (mut at, mask) = (self.after(gap), self.slots.len() - 1);
        while self.slots[at].number != 0 {
            if at.wrapping_sub(self.home(self.slots[at].hash)) & mask >= at.wrapping_sub(gap) & mask
            {
                (self.slots[gap], gap) = (self.slots[at], at);
            }
            at = self.after(at);
        }
        self.slots[gap] = Slot::default();
        self.hashes.swap_remove(position);
        self.entries.swap_remove(position)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_matches_a_hash_map_even_if_hashes_collide_and_wrap_around() {
        let hashes: [fn(u32) -> u32; 3] =
            [|key| key.wrapping_mul(0x9e37_79b9), |key| !(key % 5), |key| !(key << 24)];
        for (seed, hash) in (0..).zip(hashes) {
            let (mut table, mut model) = (Table::new(), HashMap::new());
            let mut random = fastrand::Rng::with_seed(seed);
            for step in 0..20_000 {
                let key = random.u32(..=step / 50);
                let found = table.find(hash(key), &key);
                assert_eq!(found.map(|at| table.entries()[at].1), model.get(&key).copied());
                match found {
                    Some(at) => assert_eq!(Some(table.swap_remove(at)), model.remove_entry(&key)),
                    None => {
                        table.push(hash(key), key, step);
                        model.insert(key, step);
                    }
                }
            }
            assert_eq!(HashMap::from_iter(table.entries().iter().copied()), model);
        }
    }
}
