//! Sorting updates among a few destinations, by selecting each one's with vector instructions.
//!
//! Appending them one at a time is slower there, since most appends wait for the previous one's store.

/// With more destinations, a pass for each takes longer than appending.
const MOST_DESTINATIONS: usize = 8;

/// Whether a [`select`] for each of so many destinations is the quickest way to sort.
#[inline]
pub fn is_quickest_for(destinations: usize) -> bool {
    destinations <= MOST_DESTINATIONS && wide::is_available()
}

/// Appends `base` plus each of the `values` whose own of `keys` is `key`.
#[inline]
pub fn select(into: &mut Vec<u32>, keys: &[u32], key: u32, values: &[u32], base: u32) {
    let done = wide::select(into, keys, key, values, base);
    for (_, value) in keys[done..].iter().zip(&values[done..]).filter(|(own, _)| **own == key) {
        into.push(value.wrapping_add(base));
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod wide {
    pub(super) fn is_available() -> bool {
        false
    }

    pub(super) fn select(_: &mut Vec<u32>, _: &[u32], _: u32, _: &[u32], _: u32) -> usize {
        0
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod wide {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    const LANES: usize = 8;

    /// For each mask over the lanes, the positions of its set bits.
    static SET_BITS: [[u8; LANES]; 1 << LANES] = {
        let (mut sets, mut at) = ([[0; LANES]; 1 << LANES], 0);
        while at < sets.len() * LANES {
            let (set, position) = (at / LANES, at % LANES);
            sets[set][(set & ((1 << position) - 1)).count_ones() as usize] = position as u8;
            at += 1;
        }
        sets
    };

    #[inline]
    pub(super) fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")
    }

    /// Does as much as fills whole vectors, and returns how many values that was.
    #[inline]
    pub(super) fn select(
        into: &mut Vec<u32>,
        keys: &[u32],
        key: u32,
        values: &[u32],
        base: u32,
    ) -> usize {
        if !is_available() {
            return 0;
        }
        let (keys, values) = (keys.as_chunks().0, values.as_chunks().0);
        // SAFETY: this processor has both features.
        unsafe { compress(into, keys, key, values, base) };
        keys.len().min(values.len()) * LANES
    }

    #[target_feature(enable = "avx2,popcnt")]
    fn compress(
        into: &mut Vec<u32>,
        keys: &[[u32; LANES]],
        key: u32,
        values: &[[u32; LANES]],
        base: u32,
    ) {
        into.reserve(keys.len() * LANES);
        let (start, mut len) = (into.as_mut_ptr(), into.len());
        for (&keys, &values) in keys.iter().zip(values) {
            let matches = _mm256_cmpeq_epi32(cast(keys), cast([key; LANES]));
            let set = _mm256_movemask_ps(cast(matches)) as u8;
            let order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(SET_BITS[usize::from(set)])));
            let packed = _mm256_permutevar8x32_epi32(
                _mm256_add_epi32(cast(values), cast([base; LANES])),
                order,
            );
            // SAFETY: there is room for every key, and each earlier vector has taken at most its own
            // share. The surplus items are overwritten later, or stay past the end.
            unsafe { _mm256_storeu_si256(start.add(len).cast(), packed) };
            len += set.count_ones() as usize;
        }
        // SAFETY: all items below `len` have been written.
        unsafe { into.set_len(len) };
    }
}
