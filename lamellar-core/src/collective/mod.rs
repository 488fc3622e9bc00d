//! Calls that every member of a team makes, in the same order.
//!
//! Each begins with an [barrier](barrier), and then runs an algorithm chosen by size. The
//! algorithms work on bytes, so they are compiled once. Each runs on a [group](group): the whole
//! team, or one of its [levels](hierarchy) if it has several members on each of several hosts.

mod arrival_probe;
mod barrier;
mod call;
mod call_table;
mod combine;
mod constructor;
mod group;
mod hierarchy;
mod leaving;
mod movement;
mod quiesce;
mod reduction;
mod scan;
mod signature;
mod slices;
mod value_algorithms;
mod values;

pub(crate) use arrival_probe::ArrivalProbe;
pub(crate) use call::Call;
pub(crate) use call_table::CallTable;
pub(crate) use leaving::Ending;
pub(crate) use signature::{CallId, Collective, Signature};
