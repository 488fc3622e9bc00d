//! Warnings and error messages for the user.

use std::fmt::Display;

use tracing::subscriber::NoSubscriber;

/// Logs to the program's `tracing` subscriber, or else to its `log` logger, or else to stderr.
pub(crate) fn warn(about: &dyn Display) {
    if !tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
        tracing::warn!(target: "lamellar", "{about}");
    } else if log::log_enabled!(target: "lamellar", log::Level::Warn) {
        log::warn!(target: "lamellar", "{about}");
    } else {
        print_error(about);
    }
}

/// Prints to stderr in one write, so that the lines of different PEs do not interleave.
pub(crate) fn print_error(about: &dyn Display) {
    let line = format!("lamellar: {about}\n");
    eprint!("{line}");
}
