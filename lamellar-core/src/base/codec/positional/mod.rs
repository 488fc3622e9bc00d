//! The positional format, which is bincode's with integers of fixed width. bincode encodes the
//! primitives. The walk over a value is done here, to take its [shapes](super::shape) on the way.

mod decoder;
pub(crate) mod encoder;
mod verification;

use bincode::config::{Configuration, Fixint, LittleEndian};
pub(super) use decoder::{read, read_keyed};
pub(super) use encoder::{Scratch, write};
pub(super) use verification::{Copier, Recording, verify};

const BINCODE: Configuration<LittleEndian, Fixint> = bincode::config::legacy();
