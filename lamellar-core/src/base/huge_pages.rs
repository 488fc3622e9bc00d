//! Asking for huge pages, which spare a large table most of its page faults and TLB misses.

const HUGE_PAGE: usize = 2 << 20;

/// Advises the kernel on the whole capacity of `items`. It may decline.
pub fn prefer_huge_pages<T>(items: &mut Vec<T>) {
    let len = items.capacity() * size_of::<T>();
    if len >= 2 * HUGE_PAGE {
        lamellae::platform::advise_huge_pages(items.as_ptr().addr(), len);
    }
}
