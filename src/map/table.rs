//! A hash table that is given each key's hash, and that can prefetch for one.
//!
//! The entries lie side by side in a vector. An index with linear probing leads from a hash to its
//! entry, so growing moves no key, and a probe compares one only if all 32 bits match.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};

use lamellar_core::support::{prefer_huge_pages, prefetch};

const GROUP: usize = 4;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// The entry's position plus 1, or 0 if the slot is empty.
    number: u32,
}

/// Slots that share a cache line. Every probe starts at the first of a group.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Group([Slot; GROUP]);

pub(super) struct Table<K, V> {
    /// Their number is a power of two, and at least a quarter of their slots are empty.
    groups: Vec<Group>,
    entries: Vec<(K, V)>,
    /// The hash of each entry, by which its slot is found when it moves.
    hashes: Vec<u32>,
}

/// A key's `Hash` is the only way to learn where its bytes are. This reads none of them.
struct Prefetcher;

impl Hasher for Prefetcher {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        prefetch(bytes.as_ptr());
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl<K, V> Table<K, V> {
    pub(super) fn new() -> Self {
        Self { groups: vec![Group::default()], entries: Vec::new(), hashes: Vec::new() }
    }

    pub(super) fn take(&mut self) -> Vec<(K, V)> {
        std::mem::replace(self, Self::new()).entries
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
        ((hash as usize * self.groups.len()) >> u32::BITS) * GROUP
    }

    #[inline(always)]
    fn slot_count(&self) -> usize {
        self.groups.len() * GROUP
    }

    #[inline(always)]
    fn slot(&self, at: usize) -> Slot {
        self.groups[at / GROUP].0[at % GROUP]
    }

    #[inline(always)]
    fn slot_mut(&mut self, at: usize) -> &mut Slot {
        &mut self.groups[at / GROUP].0[at % GROUP]
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.slot_count() - 1)
    }

    /// The first slot for `hash` that is empty or whose entry's position passes `is_wanted`.
    #[inline(always)]
    fn probe(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> usize {
        let mut at = self.home(hash);
        loop {
            let slot = self.slot(at);
            if slot.number == 0 || slot.hash == hash && is_wanted(slot.number as usize - 1) {
                return at;
            }
            at = self.after(at);
        }
    }

    #[inline(always)]
    pub(super) fn first_slot(&self, hash: u32) -> &impl Sized {
        &self.groups[self.home(hash) / GROUP]
    }

    #[inline(always)]
    pub(super) fn prefetch_slot(&self, hash: u32) {
        prefetch(self.first_slot(hash));
    }

    /// The position of the entry that has `hash`, if that is in its first group, and else any number.
    /// There is no branch, since it could not be predicted.
    #[inline(always)]
    fn guess(&self, hash: u32) -> usize {
        let slots = self.groups[self.home(hash) / GROUP].0.iter();
        let numbers = slots.map(|slot| slot.number * u32::from(slot.hash == hash));
        (numbers.fold(0, |all, number| all | number) as usize).wrapping_sub(1)
    }

    /// The slot should have been prefetched earlier.
    #[inline(always)]
    pub(super) fn prefetch_entry(&self, hash: u32) {
        prefetch(self.entries.as_ptr().wrapping_add(self.guess(hash)));
    }

    /// Prefetches the memory that the key owns. Its entry should have been prefetched earlier.
    #[inline(always)]
    pub(super) fn prefetch_key(&self, hash: u32)
    where
        K: Hash,
    {
        if std::mem::needs_drop::<K>()
            && let Some((key, _)) = self.entries.get(self.guess(hash))
        {
            key.hash(&mut Prefetcher);
        }
    }

    /// The position of the entry for `key`.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u32, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        let guess = self.guess(hash);
        if self.entries.get(guess).is_some_and(|(its_key, _)| its_key.borrow() == key) {
            return Some(guess);
        }
        let at = self.probe(hash, |position| self.entries[position].0.borrow() == key);
        (self.slot(at).number as usize).checked_sub(1)
    }

    /// Adds an entry for a key that has none.
    #[inline]
    pub(super) fn push(&mut self, hash: u32, key: K, value: V) {
        if self.entries.len() == self.slot_count() / 4 * 3 {
            self.grow();
        }
        self.entries.push((key, value));
        self.hashes.push(hash);
        self.add_slot(Slot { hash, number: self.entries.len() as u32 });
    }

    #[inline(always)]
    fn add_slot(&mut self, slot: Slot) {
        let at = self.probe(slot.hash, |_| false);
        *self.slot_mut(at) = slot;
    }

    #[cold]
    fn grow(&mut self) {
        let len = 2 * self.slot_count();
        assert!(
            len <= 1 << u32::BITS,
            "one shard of a map holds at most {} entries",
            self.entries.len()
        );
        let mut groups = Vec::with_capacity(len / GROUP);
        prefer_huge_pages(&mut groups);
        groups.resize(len / GROUP, Group::default());
        for slot in
            std::mem::replace(&mut self.groups, groups).into_iter().flat_map(|group| group.0)
        {
            if slot.number != 0 {
                self.add_slot(slot);
            }
        }
        self.entries.reserve_exact(len / 4 * 3 - self.entries.len());
        prefer_huge_pages(&mut self.entries);
    }

    /// Removes the entry at `position`, which the last one then takes.
    pub(super) fn swap_remove(&mut self, position: usize) -> (K, V) {
        self.unindex(position);
        self.entries.swap_remove(position)
    }

    /// Lends the entry at `position` to `change`, and removes it if that leaves `None`, even by a panic.
    #[inline(always)]
    pub(super) fn change<R>(
        &mut self,
        position: usize,
        change: impl FnOnce(&K, &mut Option<V>) -> R,
    ) -> R {
        struct Loan<'a, K, V> {
            table: &'a mut Table<K, V>,
            position: usize,
            key: Option<K>,
            value: Option<V>,
        }

        impl<K, V> Drop for Loan<'_, K, V> {
            #[inline(always)]
            fn drop(&mut self) {
                let (Some(value), Some(key)) = (self.value.take(), self.key.take()) else {
                    return self.table.unindex(self.position);
                };
                let last = self.table.entries.len();
                self.table.entries.push((key, value));
                self.table.entries.swap(self.position, last);
            }
        }

        let (key, value) = self.entries.swap_remove(position);
        let mut loan = Loan { table: self, position, key: Some(key), value: Some(value) };
        change(loan.key.as_ref().expect("the loan has just begun"), &mut loan.value)
    }

    /// The part of `swap_remove` that leaves `entries` alone.
    fn unindex(&mut self, position: usize) {
        let slot_of = |position| self.probe(self.hashes[position], |other| other == position);
        let (mut gap, moved) = (slot_of(position), slot_of(self.hashes.len() - 1));
        self.slot_mut(moved).number = position as u32 + 1;
        // Later slots move back into the gap, unless that would put them before their home.
        let (mut at, mask) = (self.after(gap), self.slot_count() - 1);
        while self.slot(at).number != 0 {
            if at.wrapping_sub(self.home(self.slot(at).hash)) & mask >= at.wrapping_sub(gap) & mask
            {
                *self.slot_mut(gap) = self.slot(at);
                gap = at;
            }
            at = self.after(at);
        }
        *self.slot_mut(gap) = Slot::default();
        self.hashes.swap_remove(position);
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
