//! Telling the user.

use std::fmt::Display;

use tracing::subscriber::NoSubscriber;

/// Goes to the program's `tracing` subscriber, or to stderr if it has none.
pub(crate) fn warn(about: &dyn Display) {
    if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
        complain(about);
    } else {
        tracing::warn!(target: "lamellar", "{about}");
    }
}

/// One write to stderr, so that PEs that share a process do not mix their lines.
pub(crate) fn complain(about: &dyn Display) {
    let line = format!("lamellar: {about}\n");
    eprint!("{line}");
}
