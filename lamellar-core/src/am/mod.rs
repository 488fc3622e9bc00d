//! Active messages: the table of handlers, sending, and running what arrives.

mod dispatch;
pub(crate) mod message;
pub(crate) mod messenger;
pub(crate) mod output;
pub(crate) mod registry;
mod send;
pub(crate) mod service;
mod slot;
