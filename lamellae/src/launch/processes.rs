//! Signals and reaps the processes that the launcher has started.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Child;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Resource, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getrlimit,
    kill_process, pidfd_open, wait, waitid, waitpid,
};

use super::events::{EventQueue, LaunchEvent, Poller, Token};
use super::job_outcome::Exit;
use super::pe_server::MAX_STRAYS;
use crate::sys::helper_thread;

/// Two for output, a connection and a pidfd.
const DESCRIPTORS_PER_PE: usize = 4;
const SPARE_DESCRIPTORS: usize = 2 * MAX_STRAYS;

struct Process {
    pid: Pid,
    pidfd: Option<OwnedFd>,
}

/// A set of child processes. Dropping it kills those that still run.
pub(super) struct Processes<'a> {
    poller: &'a Poller,
    /// Processes are numbered from here. A PE's number is its rank.
    first_id: usize,
    /// `None` once reaped, since the process id may then be reused.
    running: Vec<Option<Process>>,
}

impl<'a> Processes<'a> {
    pub(super) fn new(poller: &'a Poller, first_id: usize) -> Self {
        Self { poller, first_id, running: Vec::new() }
    }

    /// Takes charge of the next process.
    pub(super) fn push(&mut self, child: &Child) {
        self.running.push(Some(Process { pid: Pid::from_child(child), pidfd: None }));
    }

    /// Watches each exit with a pidfd, or with a thread if there are no pidfds or few descriptors.
    pub(super) fn watch(&mut self, events: &EventQueue<LaunchEvent>) -> io::Result<()> {
        let needed = self.running.len() * DESCRIPTORS_PER_PE + SPARE_DESCRIPTORS;
        let plenty = getrlimit(Resource::Nofile).current.is_none_or(|most| most >= needed as u64);
        for (id, process) in (self.first_id..).zip(&mut self.running) {
            let Some(Process { pid, pidfd }) = process else { continue };
            if plenty && let Ok(fd) = pidfd_open(*pid, PidfdFlags::empty()) {
                self.poller.add(pidfd.insert(fd), Token::Exit(id as u32))?;
                continue;
            }
            let (pid, supervisor) = (*pid, events.sender());
            helper_thread::spawn("lamrun-wait", move || {
                let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), peek));
                supervisor.post(LaunchEvent::Exited { id });
            })?;
        }
        Ok(())
    }

    /// The numbers of those that have not been reaped, and their process ids.
    pub(super) fn running(&self) -> impl Iterator<Item = (usize, Pid)> {
        let numbered = (self.first_id..).zip(&self.running);
        numbered.filter_map(|(id, process)| Some((id, process.as_ref()?.pid)))
    }

    /// `None` if `id` has been reaped, or is none of these.
    fn pid(&self, id: usize) -> Option<Pid> {
        Some(self.running.get(id.checked_sub(self.first_id)?)?.as_ref()?.pid)
    }

    pub(super) fn signal(&self, id: usize, signal: Signal) {
        if let Some(pid) = self.pid(id) {
            let _ = kill_process(pid, signal);
        }
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        for (id, _) in self.running() {
            self.signal(id, signal);
        }
    }

    /// Reaps `id` and returns its exit, if it is in this set, has ended and was not reaped before.
    pub(super) fn reap(&mut self, id: usize) -> io::Result<Option<(usize, Exit)>> {
        let Some(pid) = self.pid(id) else { return Ok(None) };
        let Some(reaped) = waitpid(Some(pid), WaitOptions::NOHANG).transpose() else {
            return Ok(None);
        };
        // Also after an error: someone else reaped it, so its process id may be reused.
        self.retire(id);
        Ok(Some((id, exit_of(reaped?.1))))
    }

    /// The number of a process that [`reap_any`] has found, if it is one of these.
    pub(super) fn mark_reaped(&mut self, dead: Pid) -> Option<usize> {
        let (id, _) = self.running().find(|&(_, pid)| pid == dead)?;
        self.retire(id);
        Some(id)
    }

    /// Kills and reaps those that still run.
    pub(super) fn kill_all(&mut self) {
        self.signal_all(Signal::KILL);
        for (id, pid) in Vec::from_iter(self.running()) {
            let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            self.retire(id);
        }
    }

    fn retire(&mut self, id: usize) {
        if let Some(Process { pidfd: Some(pidfd), .. }) = self.running[id - self.first_id].take() {
            self.poller.remove(pidfd);
        }
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// Reaps a dead child of this process, which may be an orphan.
pub(super) fn reap_any() -> Option<(Pid, Exit)> {
    wait(WaitOptions::NOHANG).ok()?.map(|(pid, status)| (pid, exit_of(status)))
}

fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.exit_status().map_or(u8::MAX, |code| code as u8)),
    }
}
