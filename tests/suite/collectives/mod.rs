//! Collectives on slices and on values.

mod concurrency;
mod mismatches;
mod operations;
pub mod serial;
mod slices;
mod unfinished;
mod values;
