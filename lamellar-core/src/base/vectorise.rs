//! Instructions that portable Rust does not reach: wider vectors than the build assumes, and prefetches.

#![allow(unsafe_code)]

pub use lamellae::prefetch;

/// How many items the arrays' sorting and update loops take at a time.
///
/// Within a group, all loads come before any store whose address depends on one of them. Many virtual
/// machines disable speculative store bypass, so a load cannot pass an earlier store whose address is
/// unknown, and fewer cache misses overlap. Grouping saves a third of the time there.
pub const GROUP: usize = 8;

/// How many items ahead a loop of random accesses prefetches. An item takes under a nanosecond once it is
/// cached, and a miss under load several hundred.
pub const LOOK_AHEAD: usize = 256;

/// Runs `work` with the widest vector instructions present. Only code inlined into `work` benefits.
#[inline]
pub fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw")]
        fn with_avx512(work: impl FnOnce()) {
            work();
        }

        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }

        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw") {
            // SAFETY: this processor has both features.
            return unsafe { with_avx512(work) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has AVX2.
            return unsafe { with_avx2(work) };
        }
    }
    work();
}

/// A non-temporal prefetch for a single pass over long data. It loads as many bytes as `items` has,
/// from a fixed distance ahead, without displacing what is cached.
#[inline(always)]
pub fn prefetch_stream<T>(items: &[T]) {
    const AHEAD: usize = 4096;
    const CACHE_LINE: usize = 64;
    for at in (0..size_of_val(items)).step_by(CACHE_LINE) {
        let place = items.as_ptr().wrapping_byte_add(AHEAD + at);
        // SAFETY: a prefetch changes nothing, and never faults.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchnta [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1strm, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
        }
    }
}
