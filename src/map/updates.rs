//! The loop over a packet of updates, which prefetches the table for later ones.

use std::hash::Hash;

use lamellar_core::support::Updates;
use lamellar_core::support::container::Head;

use super::table::Table;
use crate::{Result, Value};

/// How many updates lie between one prefetch for a key and the next, which depends on it.
const STAGE: usize = 16;

pub(super) trait Apply<K, V> {
    /// What comes with each key.
    type Argument: Value;

    fn table(&self) -> &Table<K, V>;

    /// Takes the key only if it is new. The head has its hash.
    fn update(&mut self, head: Head, key: &mut Option<K>, argument: Self::Argument) -> Result<()>;

    /// Runs before the first update, after every few, and after the last.
    fn between_updates(&mut self) {}
}

#[inline(always)]
pub(super) fn apply_all<K: Value + Hash, V>(
    target: &mut impl Apply<K, V>,
    updates: &mut Updates<'_>,
) -> Result<()> {
    // The last key that was not needed, and the longest update that has used its memory.
    let (mut spare_key, mut longest) = (None, 0);
    // Each update prefetches a slot, an entry and a key for later ones. A burst of prefetches would
    // be dropped in part.
    let mut hashes = updates.clone().map(|update| update.word());
    let mut ahead = [0; 3 * STAGE];
    for hash in &mut ahead {
        *hash = hashes.next().unwrap_or_default();
        target.table().prefetch_slot(*hash);
    }
    loop {
        target.between_updates();
        if updates.is_empty() {
            return Ok(());
        }
        for (at, update) in (0..ahead.len()).zip(updates.by_ref()) {
            ahead[at] = hashes.next().unwrap_or_default();
            target.table().prefetch_slot(ahead[at]);
            target.table().prefetch_entry(ahead[(at + 2 * STAGE) % ahead.len()]);
            target.table().prefetch_key(ahead[(at + STAGE) % ahead.len()]);
            // A short key must not enter the table with the memory of a long one.
            if spare_key.is_none() || 2 * update.encoded_len() < longest {
                (spare_key, longest) = (None, 0);
            }
            longest = longest.max(update.encoded_len());
            let (head, argument) = update.decode(&mut spare_key)?;
            target.update(head, &mut spare_key, argument)?;
        }
    }
}
