//! Hints that move a cache line to this core before it is needed.

/// Starts to load `place` into the cache.
#[inline(always)]
pub fn prefetch<T>(place: *const T) {
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
}

/// As [`prefetch`], and takes the line from other cores, so that a write need not wait for that.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(place: *const T) {
    // SAFETY: as above. Every x86-64 processor that lacks the instruction ignores it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
}

/// Applies `prefetch` to each cache line of the `len` bytes from `start`.
#[inline(always)]
pub(crate) fn prefetch_lines(start: *const u8, len: usize, prefetch: impl Fn(*const u8)) {
    for at in (0..len).step_by(64) {
        prefetch(start.wrapping_add(at));
    }
}
