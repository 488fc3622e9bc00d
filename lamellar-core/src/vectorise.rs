//! Using wider vector instructions than the build assumes, where the processor has them.

#![allow(unsafe_code)]

/// Runs `work`, compiled for the best vector unit present. It should be inlined whole.
#[inline]
pub(crate) fn vectorised(work: impl FnOnce()) {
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
