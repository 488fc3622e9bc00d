//! TCP sockets, the choice of interface, the authenticated handshake, and waiting on descriptors.

mod acceptor;
mod connector;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz_support;
mod handshake;
pub(crate) mod interface;
mod notifier;
pub(crate) mod poller;
pub(crate) mod socket;

pub(crate) use acceptor::{Acceptor, AuthedConn};
pub(crate) use connector::Connector;
pub(crate) use handshake::JobKey;
pub(crate) use notifier::Notifier;
pub(crate) use socket::Stream;
