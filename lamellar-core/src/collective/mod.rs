//! Calls that every member of a team makes, in the same order.
//!
//! Each begins with a [barrier] that checks that the calls match, and then runs an algorithm chosen
//! by size. The slice algorithms work on bytes, so they are compiled once. Each runs on a set of
//! [participants]: the whole team, or one level of its [hierarchy] if it spans hosts with several
//! members.

pub(crate) mod arrival_probe;
mod barrier;
pub(crate) mod call;
pub(crate) mod call_table;
pub(crate) mod checks;
pub(crate) mod combine;
mod forming;
mod hierarchy;
pub mod items;
mod movement;
pub(crate) mod neighbours;
mod opening;
mod participants;
pub(crate) mod quiesce;
mod reduction;
mod scan;
pub(crate) mod service;
pub(crate) mod signature;
mod slices;
pub(crate) mod value_algorithms;
mod values;
