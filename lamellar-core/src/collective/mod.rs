//! Calls that every member of a team makes, in the same order.
//!
//! Each begins with an [agreement](agreement), and then runs an algorithm chosen by size. The
//! algorithms work on bytes, so they are compiled once. Each runs on a [group](group): the whole
//! team, or one of its [tiers](tiers) if it has several members on each of several hosts.

mod agreement;
mod attendance;
mod call;
mod combine;
mod constructor;
mod group;
mod leaving;
mod mailbox;
mod movement;
mod quiesce;
mod reduction;
mod scan;
mod signature;
mod slices;
mod tiers;
mod value_algorithms;
mod values;

pub(crate) use attendance::Attendance;
pub(crate) use call::Call;
pub(crate) use leaving::Ending;
pub(crate) use mailbox::Mailbox;
pub(crate) use signature::{Collective, Label, Signature};
