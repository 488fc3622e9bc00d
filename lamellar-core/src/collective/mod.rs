//! Calls that every member of a team makes, in the same order.
//!
//! Each begins with an [agreement](agreement), and then runs an algorithm chosen by size. The
//! algorithms work on bytes, so they are compiled once.

mod agreement;
mod call;
mod constructor;
mod leaving;
mod mailbox;
mod movement;
mod quiesce;
mod reduction;
mod signature;
mod slices;
mod values;

pub(crate) use call::Call;
pub(crate) use mailbox::Mailbox;
pub(crate) use signature::{Collective, Signature};
