//! In place of `arena.rs` where all PEs are threads: the memory of one process.

use std::sync::Arc;

use super::layout::{Layout, Sizes};
use crate::contract::Result;
use crate::contract::memory::{Exposed, Memory, Pages, Segments, Window};

#[derive(Clone)]
pub(crate) struct Arena {
    segments: Arc<Segments>,
    pub(super) layout: Layout,
}

impl Arena {
    pub(crate) fn create(num_pes: usize) -> Result<Self> {
        let sizes = Sizes::new(num_pes);
        Ok(Self {
            segments: Arc::default(),
            layout: Layout::new(Pages::zeroed(sizes.total())?, sizes),
        })
    }
}

impl Memory for Arena {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        Ok(self.segments.expose(Pages::zeroed(len)?))
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        self.segments.own_window(Segments::id_of(key, pe, self.layout.num_pes())?)
    }
}
