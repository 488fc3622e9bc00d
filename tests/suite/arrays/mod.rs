//! Distributed arrays.

mod elements;
mod making;
mod repeats;
mod serial;

use lamellar::Distribution::{self, Block, BlockCyclic, Cyclic};

const LAYOUTS: [Distribution; 5] =
    [Block, Cyclic, BlockCyclic(3), BlockCyclic(64), BlockCyclic(usize::MAX)];
