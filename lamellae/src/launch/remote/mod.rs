//! The PEs of other hosts.
//!
//! On each host, an [`Agent`] such as `ssh` starts a [daemon](serve_host), which runs that host's
//! PEs. It talks to the supervisor over the agent's stdin and stdout, so nothing listens on the
//! network, and no command line shows anything of the job.

mod agent;
mod assignment;
mod flow;
mod host_daemon;
mod link;
mod messages;
mod remote_host;
mod remote_hosts;

pub use agent::Agent;
pub use host_daemon::serve_host;
pub(super) use remote_hosts::RemoteHosts;
