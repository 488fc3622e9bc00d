//! Collectives on slices and on values.

mod concurrency;
mod crossings;
mod hosts;
mod layouts;
mod mismatches;
mod operations;
pub mod serial;
mod slices;
mod unfinished;
mod values;
