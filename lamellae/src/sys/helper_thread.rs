//! Threads that do not interfere with the program's signal handling.

use std::thread::{Builder, JoinHandle};
use std::{io, mem, ptr};

/// Starts a thread with every signal blocked, so that it takes none meant for another thread.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // Boxed, so that the code to start a thread is not compiled again for each body.
    spawn_boxed(name, Box::new(body))
}

fn spawn_boxed<T: Send + 'static>(
    name: &str,
    body: Box<dyn FnOnce() -> T + Send>,
) -> io::Result<JoinHandle<T>> {
    // A thread inherits its creator's mask; setting it in the thread would leave a gap.
    // SAFETY: zeroed sets are valid, and both outlive the calls that are given them.
    let previous = unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let thread = Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: `previous` was filled in above, and the old mask need not be asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    thread
}
