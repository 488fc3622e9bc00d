//! One compiled copy of a sort, for cold paths. Each use of `sort_by_key` would compile another.

/// Sorts by ascending `key`, and keeps the order of equal items.
pub(crate) fn sort_by_number<T>(items: &mut [T], key: impl FnMut(&T) -> u64) {
    // This sorts pairs of keys and indices, whatever the items are.
    items.sort_by_cached_key(key);
}
