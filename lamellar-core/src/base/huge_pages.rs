//! Asking for huge pages, which spare a large table most of its page faults and TLB misses.

use std::cell::OnceCell;
use std::ops::Range;

use lamellae::platform::{LONGEST_REUSED_BLOCK, advise_huge_pages};

const HUGE_PAGE: usize = 2 << 20;

/// Advises the kernel on the whole capacity of `items`. It may decline.
pub fn prefer_huge_pages<T>(items: &mut Vec<T>) {
    let len = items.capacity() * size_of::<T>();
    if len >= 2 * HUGE_PAGE {
        advise_huge_pages(items.as_ptr().addr(), len);
    }
}

/// A range of the heap from which a thread's next long blocks are likely to come, and that is advised to use
/// huge pages. With glibc it is the top of the thread's heap.
struct AdvisedHeap {
    range: Range<usize>,
    /// Keeps blocks out of the small pages just below `range`. It is never touched.
    _padding: Vec<u8>,
}

thread_local!(static HEAP: OnceCell<AdvisedHeap> = const { OnceCell::new() });

impl AdvisedHeap {
    /// Allocates nearly `reused` bytes, gives the advice, and frees them untouched.
    fn new(reused: usize) -> Self {
        let mut block = Vec::<u8>::new();
        let _ = block.try_reserve_exact(reused.min(LONGEST_REUSED_BLOCK) / 16 * 15);
        let (start, end) = (block.as_ptr().addr(), block.as_ptr().addr() + block.capacity());
        // The allocator has written at both ends of the block, so those have small pages.
        let range = (start + 1).next_multiple_of(HUGE_PAGE)..end - end % HUGE_PAGE;
        if range.is_empty() {
            return Self { range, _padding: Vec::new() };
        }
        advise_huge_pages(range.start, range.len());
        block.shrink_to(range.start - start);
        Self { range, _padding: block }
    }
}

/// Advises huge pages for the addresses that this thread is likely to allocate next, and returns those. Later calls
/// only return them. The allocator must be [reusing](lamellae::platform::reuse_freed_blocks) blocks of under
/// `reused` bytes.
pub(crate) fn advise_heap(reused: usize) -> Range<usize> {
    let range = HEAP.try_with(|heap| heap.get_or_init(|| AdvisedHeap::new(reused)).range.clone());
    range.unwrap_or_default()
}

#[cfg(test)]
pub(crate) fn assume_all_is_advised() {
    let all = AdvisedHeap { range: 0..usize::MAX, _padding: Vec::new() };
    assert!(HEAP.with(|heap| heap.set(all).is_ok()));
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn later_blocks_come_from_the_advised_heap() {
        const REUSED: usize = 16 << 20;
        lamellae::platform::reuse_freed_blocks(REUSED);
        let heap = advise_heap(REUSED);
        // Earlier tests may have left holes in this heap, which are filled first.
        let blocks: Vec<_> = (0..200).map(|_| Vec::<u8>::with_capacity(1 << 20)).collect();
        let advised = blocks.iter().filter(|block| heap.contains(&block.as_ptr().addr())).count();
        assert!((10..15).contains(&advised), "{advised} blocks");
    }
}
