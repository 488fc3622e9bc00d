//! Asking for huge pages, which spare a large table most of its page faults and TLB misses.

#![allow(unsafe_code)]

const HUGE_PAGE: usize = 2 << 20;

/// Advises the kernel on the whole capacity of `items`. It may decline.
pub fn prefer_huge_pages<T>(items: &mut Vec<T>) {
    let (start, len) = (items.as_mut_ptr().cast::<u8>(), items.capacity() * size_of::<T>());
    if len < 2 * HUGE_PAGE {
        return;
    }
    // Rounded outwards. Advice on only a part of a mapping would split it, and then growing the vector
    // would copy it.
    let before = start.addr() % rustix::param::page_size();
    // SAFETY: this advice changes neither the contents of any memory nor the access to it.
    unsafe { libc::madvise(start.wrapping_sub(before).cast(), before + len, libc::MADV_HUGEPAGE) };
}
