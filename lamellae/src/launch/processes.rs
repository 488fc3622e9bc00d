//! The processes that the launcher has started: signalling them, and learning of their exits.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Child;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Resource, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getrlimit,
    kill_process, pidfd_open, wait, waitid, waitpid,
};

use super::events::{Mailbox, Notice, Poller, Token};
use super::rendezvous::MAX_STRAYS;
use super::verdict::Exit;
use crate::helper_thread;

/// Two for output, a connection and a pidfd.
const DESCRIPTORS_PER_PE: usize = 4;
const SPARE_DESCRIPTORS: usize = 2 * MAX_STRAYS;

struct Process {
    pid: Pid,
    pidfd: Option<OwnedFd>,
}

/// Kills those that still run when it is dropped.
pub(super) struct Processes<'a> {
    poller: &'a Poller,
    /// By PE. `None` once reaped, since the id may then be reused.
    running: Vec<Option<Process>>,
}

impl<'a> Processes<'a> {
    pub(super) fn new(poller: &'a Poller) -> Self {
        Self { poller, running: Vec::new() }
    }

    /// Takes charge of the next PE.
    pub(super) fn push(&mut self, child: &Child) {
        self.running.push(Some(Process { pid: Pid::from_child(child), pidfd: None }));
    }

    /// Has each exit reported: by a pidfd, or by a thread if the kernel has none or descriptors
    /// are short.
    pub(super) fn watch(&mut self, mailbox: &Mailbox<Notice>) -> io::Result<()> {
        let needed = self.running.len() * DESCRIPTORS_PER_PE + SPARE_DESCRIPTORS;
        let plenty = getrlimit(Resource::Nofile).current.is_none_or(|most| most >= needed as u64);
        for (pe, process) in self.running.iter_mut().enumerate() {
            let Some(Process { pid, pidfd }) = process else { continue };
            if plenty && let Ok(fd) = pidfd_open(*pid, PidfdFlags::empty()) {
                self.poller.add(pidfd.insert(fd), Token::Exit(pe as u32))?;
                continue;
            }
            let (pid, supervisor) = (*pid, mailbox.address());
            helper_thread::spawn("lamrun-wait", move || {
                let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), peek));
                supervisor.post(Notice::Exited { pe });
            })?;
        }
        Ok(())
    }

    /// The PEs that have not been reaped, and their process ids.
    pub(super) fn running(&self) -> impl Iterator<Item = (usize, Pid)> {
        let by_pe = self.running.iter().enumerate();
        by_pe.filter_map(|(pe, process)| Some((pe, process.as_ref()?.pid)))
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        for (_, pid) in self.running() {
            let _ = kill_process(pid, signal);
        }
    }

    /// How `pe` ended, if it has and was not reaped before.
    pub(super) fn reap(&mut self, pe: usize) -> io::Result<Option<Exit>> {
        let Some(process) = &self.running[pe] else { return Ok(None) };
        match waitpid(Some(process.pid), WaitOptions::NOHANG) {
            Ok(reaped) => Ok(reaped.map(|(_, status)| self.retire(pe, status))),
            Err(error) => {
                // Someone else has reaped it, so the id is no longer ours to kill.
                self.running[pe] = None;
                Err(error.into())
            }
        }
    }

    /// Reaps any dead children of this process, orphans too, until one of them is a PE.
    pub(super) fn reap_any(&mut self) -> Option<(usize, Exit)> {
        loop {
            let (dead, status) = wait(WaitOptions::NOHANG).ok()??;
            let found = self.running().find(|&(_, pid)| pid == dead);
            if let Some((pe, _)) = found {
                return Some((pe, self.retire(pe, status)));
            }
        }
    }

    fn retire(&mut self, pe: usize, status: WaitStatus) -> Exit {
        if let Some(Process { pidfd: Some(pidfd), .. }) = self.running[pe].take() {
            self.poller.remove(pidfd);
        }
        match status.terminating_signal() {
            Some(signal) => Exit::Signal(signal),
            None => Exit::Code(status.exit_status().map_or(u8::MAX, |code| code as u8)),
        }
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
        for (_, pid) in self.running() {
            let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}
