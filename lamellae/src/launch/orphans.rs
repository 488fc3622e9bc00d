//! Descendants that outlive the PE that started them.

use std::io;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, set_child_subreaper,
    waitid, waitpid,
};

use crate::sys::procfs;

/// Makes this process the parent of its orphaned descendants, and ends them when dropped.
pub(super) struct Orphans {
    /// Children from before the job, such as the `tee` in a shell's `lamrun ... > >(tee log)`.
    spared: Vec<Pid>,
}

impl Orphans {
    pub(super) fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { spared: children() })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        // Killing an orphan makes this process the parent of its children, so repeat.
        loop {
            let mut killed = children();
            killed.retain(|pid| {
                !self.spared.contains(pid) && kill_process(*pid, Signal::KILL).is_ok()
            });
            if killed.is_empty() {
                return;
            }
            for pid in killed {
                let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            }
        }
    }
}

fn children() -> Vec<Pid> {
    // Usually there are none, and one call saves reading all of /proc.
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if waitid(WaitId::All, peek).is_ok() { procfs::children() } else { Vec::new() }
}
