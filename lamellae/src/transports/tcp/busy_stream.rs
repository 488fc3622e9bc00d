//! Takes a stream out of the poller while the reader reads it on nearly every poll.
//!
//! For each segment that arrives on a stream in an epoll set, the kernel also updates the set, which is a twentieth
//! of a short message's time. The stream goes back before anything relies on the poller for it: a sleep, a write
//! that waits for room, or the reader's turning to another stream.

use super::connections::Connections;

#[derive(Default)]
pub(super) struct BusyStream {
    /// Whose stream is out of the poller.
    pub(super) pe: Option<usize>,
    /// Only one thread at a time sleeps.
    is_sleeping: bool,
}

/// The caller must go on reading `pe`'s stream unasked, until it calls `watch_all`.
#[cold]
pub(super) fn unwatch(connections: &Connections, pe: usize) {
    let (outgoing, mut busy) = (connections.peers[pe].outgoing.lock(), connections.busy.lock());
    if let Some(stream) = connections.peers[pe].stream.get()
        && outgoing.is_empty()
        && busy.pe.is_none()
        && !busy.is_sleeping
    {
        connections.poller.remove(stream);
        busy.pe = Some(pe);
    }
}

pub(super) fn watch_all(connections: &Connections) {
    let mut busy = connections.busy.lock();
    if let Some(pe) = busy.pe.take() {
        connections.watch(pe, false);
    }
}

/// Calls `sleep` with every open stream in the poller.
pub(super) fn while_watching_all(connections: &Connections, sleep: impl FnOnce()) {
    connections.busy.lock().is_sleeping = true;
    watch_all(connections);
    sleep();
    connections.busy.lock().is_sleeping = false;
}
