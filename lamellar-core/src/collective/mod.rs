//! Calls that every member of a team makes, in the same order.

mod barrier;
mod call;
mod mailbox;
mod quiesce;
mod signature;
mod values;

pub(crate) use call::Call;
pub(crate) use mailbox::Mailbox;
pub(crate) use signature::{Collective, Signature};
