//! Starting threads.

use std::io;
use std::thread::{Builder, JoinHandle};

/// The stack size of a main thread, since a handler may run there or on any other.
const STACK_BYTES: usize = 8 << 20;

/// The body is boxed, so that the code to start a thread is compiled once.
pub(crate) fn spawn_thread(
    name: &str,
    body: Box<dyn FnOnce() + Send>,
) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(body)
}
