//! Detects that a peer's process has ended.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::process::{PidfdFlags, getpid, pidfd_open};

use crate::net::poller::{self, EventFd, is_ready, readable};
use crate::sys::CloseOnFork;
use crate::sys::helper_thread;

/// A descriptor that becomes readable, in whichever process holds a copy, when this one ends.
pub(super) struct PidFd {
    watched_end: OwnedFd,
    _held_end: Option<CloseOnFork<io::PipeWriter>>,
}

impl PidFd {
    /// A pidfd, or else (before Linux 5.3) a pipe.
    pub(super) fn new() -> io::Result<Self> {
        match pidfd_open(getpid(), PidfdFlags::empty()) {
            Ok(watched_end) => Ok(Self { watched_end, _held_end: None }),
            Err(_) => Self::pipe(),
        }
    }

    fn pipe() -> io::Result<Self> {
        let mut reader = None;
        let held_end = CloseOnFork::open(|| {
            let ends = io::pipe()?;
            reader = Some(ends.0);
            Ok(ends.1)
        })?;
        Ok(Self { watched_end: reader.expect("it is open").into(), _held_end: Some(held_end) })
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watched_end.as_fd()
    }
}

/// A thread that sleeps on pidfds, because a futex wait cannot include them.
pub(super) struct DeathWatcher {
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl DeathWatcher {
    /// Calls `on_death` once with the index of each pidfd that ends.
    pub(super) fn start(
        pidfds: Vec<OwnedFd>,
        on_death: impl Fn(usize) + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(EventFd::new()?);
        let stopped = stop.clone();
        let thread =
            helper_thread::spawn("lamellar-peers", move || watch(pidfds, &stopped, on_death))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

fn watch(pidfds: Vec<OwnedFd>, stop: &EventFd, on_death: impl Fn(usize)) {
    let mut living: Vec<_> = pidfds.into_iter().enumerate().collect();
    loop {
        let mut fds: Vec<_> = living.iter().map(|(_, pidfd)| readable(pidfd)).collect();
        fds.push(readable(stop));
        // A failed wait marks nothing as ready, and is repeated.
        let _ = poller::wait(&mut fds, None);
        let mut ready = Vec::from_iter(fds.iter().map(is_ready)).into_iter();
        if ready.next_back() == Some(true) {
            return;
        }
        for (index, _) in living.extract_if(.., |_| ready.next() == Some(true)) {
            on_death(index);
        }
    }
}

impl Drop for DeathWatcher {
    fn drop(&mut self) {
        self.stop.set();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_pipe_serves_where_there_is_no_pidfd() {
        let [kept, ended] = [PidFd::pipe().unwrap(), PidFd::pipe().unwrap()];
        let copies = [&kept, &ended].map(|pidfd| pidfd.as_fd().try_clone_to_owned().unwrap());
        let (report, deaths) = mpsc::channel();
        let watcher =
            DeathWatcher::start(copies.into(), move |index| report.send(index).unwrap()).unwrap();
        drop(ended);
        assert_eq!(deaths.recv_timeout(Duration::from_secs(30)), Ok(1));
        drop(watcher);
        assert_eq!(deaths.iter().count(), 0);
    }
}
