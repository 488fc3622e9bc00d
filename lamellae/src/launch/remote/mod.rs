//! The PEs of other hosts.
//!
//! On each, an [`Agent`] such as `ssh` starts a [deputy](serve_host), which runs that host's crew.
//! All that passes between it and the supervisor goes over the agent's stdin and stdout, so nothing
//! listens on the network, and no command line shows anything of the job.

mod agent;
mod assignment;
mod deputy;
mod flow;
mod link;
mod messages;
mod outpost;
mod outposts;

pub use agent::Agent;
pub use deputy::serve_host;
pub(super) use link::Break;
pub(super) use outpost::Trouble;
pub(super) use outposts::{News, Outposts};
