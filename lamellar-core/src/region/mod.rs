//! Memory that other PEs put to, get from and update, without its owner's program taking part.

mod access;
mod atomics;
pub(crate) mod heap;
mod input;
mod kinds;
mod local;
mod output;
mod part;
mod remote;
mod runs;
pub(crate) mod service;
mod signal;
mod view;
mod windowed;

pub use atomics::{AtomicInteger, AtomicNumber};
pub use input::RdmaInput;
pub use kinds::{OneSidedMemoryRegion, SharedMemoryRegion};
pub use output::RdmaOutput;
pub use signal::Signal;
pub use view::MemoryRegion;
