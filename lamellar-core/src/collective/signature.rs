//! What members must agree on about a collective call. It travels with every parcel.

use std::fmt;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy)]
pub(crate) enum Collective {
    Start,
    Barrier,
    Quiesce,
    Shutdown,
}

const NAMES: [&str; 4] =
    ["`World::builder().build`", "`barrier`", "`quiesce`", "`shutdown` (or left `main`)"];

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    collective: u32,
}

impl Signature {
    #[inline]
    pub(crate) fn of(collective: Collective) -> Self {
        Self { collective: collective as u32 }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[self.collective as usize])
    }
}
