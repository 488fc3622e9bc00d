//! Warnings and error messages for the user.

use std::fmt::Display;

use tracing::subscriber::NoSubscriber;

/// Logs to the program's `tracing` subscriber, or to stderr if it has none.
pub(crate) fn warn(about: &dyn Display) {
    if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
        print_error(about);
    } else {
        tracing::warn!(target: "lamellar", "{about}");
    }
}

/// Prints to stderr in one write, so that the lines of different PEs do not interleave.
pub(crate) fn print_error(about: &dyn Display) {
    let line = format!("lamellar: {about}\n");
    eprint!("{line}");
}
