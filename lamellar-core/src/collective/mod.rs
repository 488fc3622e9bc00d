//! Calls that every member of a team makes, in the same order.
//!
//! Each begins with an [barrier](barrier), and then runs an algorithm chosen by size. The
//! algorithms work on bytes, so they are compiled once. Each runs on a [group](group): the whole
//! team, or one of its [levels](hierarchy) if it has several members on each of several hosts.

pub(crate) mod arrival_probe;
mod barrier;
pub(crate) mod call;
pub(crate) mod call_table;
mod combine;
mod forming;
mod hierarchy;
mod movement;
mod participants;
pub(crate) mod quiesce;
mod reduction;
mod scan;
pub(crate) mod service;
pub(crate) mod signature;
mod slices;
pub(crate) mod value_algorithms;
mod values;
