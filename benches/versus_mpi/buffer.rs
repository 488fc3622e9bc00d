//! Buffers like `mpi_peer.c`'s: on huge pages where the kernel grants them, with known contents.

use memmap2::{Advice, MmapMut};

use lamellar::Remote;

pub const MIB: usize = 1 << 20;
const HUGE_PAGE: usize = 2 * MIB;

pub struct Buffer {
    map: MmapMut,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let map = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE) + HUGE_PAGE).unwrap();
        let _ = map.advise(Advice::HugePage);
        let mut buffer = Self { map, len };
        buffer.items().fill(0u8);
        buffer
    }

    /// Blocks of 1 MiB, each determined by its key.
    pub fn of_blocks(keys: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut buffer = Self::zeroed(keys.len() * MIB);
        for (block, key) in buffer.items().chunks_mut(MIB / size_of::<u64>()).zip(keys) {
            for (index, word) in (0..).zip(block) {
                *word = (key as u64) << 32 | index;
            }
        }
        buffer
    }

    pub fn items<T: Remote>(&mut self) -> &mut [T] {
        let start = self.map.as_ptr().align_offset(HUGE_PAGE);
        bytemuck::cast_slice_mut(&mut self.map[start..][..self.len])
    }

    pub fn assert_blocks(&mut self, keys: impl ExactSizeIterator<Item = usize>) {
        assert!(self.items::<u64>() == Self::of_blocks(keys).items::<u64>());
    }
}
