//! Reads facts about processes from `/proc`.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};

/// Positions in `/proc/PID/stat`, counted from the end of the command's name.
const PARENT_FIELD: usize = 1;
const GROUP_FIELD: usize = 2;
const SESSION_FIELD: usize = 3;
const TERMINAL_FIELD: usize = 4;
const FLAGS_FIELD: usize = 6;
const PF_EXITING: u64 = 0x4;

/// Whether a process has begun to exit, or is gone.
///
/// This turns true before its descriptors close, and so before a peer can notice its death.
/// It can be waited for only afterwards.
pub(crate) fn is_exiting(pid: Pid) -> bool {
    match stat_field(pid, FLAGS_FIELD) {
        Some(flags) => flags & PF_EXITING != 0,
        None => test_kill_process(pid) == Err(Errno::SRCH),
    }
}

/// This process's children, those that it has adopted included.
pub(crate) fn children() -> Vec<Pid> {
    let me = getpid().as_raw_pid() as u64;
    let (Ok(entries), mut children) = (fs::read_dir("/proc"), Vec::new()) else {
        return Vec::new();
    };
    for entry in entries.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        if let Some(pid) = pid
            && stat_field(pid, PARENT_FIELD) == Some(me)
        {
            children.push(pid);
        }
    }
    children
}

/// Whether this process leads its session. In a container the session's id may be 0, which rustix's
/// `getsid` cannot return.
pub(crate) fn leads_session() -> bool {
    stat_field(getpid(), SESSION_FIELD) == Some(std::process::id().into())
}

/// Whether an interactive shell has started this process. Such a shell has a terminal, and gives each
/// command a process group apart from its own.
pub(crate) fn is_typed_command() -> bool {
    let [group, session, terminal] =
        [GROUP_FIELD, SESSION_FIELD, TERMINAL_FIELD].map(|at| stat_field(getpid(), at));
    terminal.is_some_and(|device| device != 0) && group != session
}

/// This process's parent, its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| Pid::from_raw(stat_field(*pid, PARENT_FIELD)?.try_into().ok()?);
    std::iter::successors(Some(getpid()), parent).skip(1)
}

fn stat_field(pid: Pid, position: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name may hold any bytes, brackets and spaces too.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(position)?.parse().ok()
}
