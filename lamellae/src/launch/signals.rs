//! Signals, read from a descriptor.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

use rustix::process::Signal;

use super::events::{Poller, Token};
use crate::sys::procfs;
use crate::sys::signal::action_of;

pub(super) struct Signals(OwnedFd);

pub(super) enum Received {
    /// One or more children have exited.
    ChildExited,
    /// The job is to end. The terminal signals a whole process group, the PEs included.
    Stop { signal: Signal, pes_have_it: bool },
    /// A signal for the PEs, by which batch systems warn of a time limit.
    Warning(Signal),
}

const WARNINGS: [i32; 2] = [libc::SIGUSR1, libc::SIGUSR2];

pub(super) fn is_warning(signal: Signal) -> bool {
    WARNINGS.contains(&signal.as_raw())
}

impl Signals {
    /// Permanently blocks the signals that the launcher handles, and routes them to a signalfd.
    pub(super) fn take_over(poller: &Poller) -> io::Result<Self> {
        // `nohup` and a script's `&` ignore these signals so that the job survives them.
        let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
        let stops =
            stops.into_iter().filter(|&signal| action_of(signal).sa_sigaction != libc::SIG_IGN);
        let set = set_of(stops.chain([libc::SIGCHLD]).chain(WARNINGS));
        // SAFETY: `set` is initialised, and no handler is installed.
        let fd = unsafe {
            // If SIGCHLD were left ignored, the kernel would discard the PEs' exit codes.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        poller.add(&fd, Token::Signals)?;
        Ok(Self(fd))
    }

    pub(super) fn receive(&self) -> Option<Received> {
        // SAFETY: the struct holds only integers, and the kernel writes no more than its size.
        let (count, info) = unsafe {
            let mut info: libc::signalfd_siginfo = mem::zeroed();
            (libc::read(self.0.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info)), info)
        };
        if count <= 0 {
            return None;
        }
        let signal = Signal::from_named_raw(info.ssi_signo as i32)?;
        if signal == Signal::CHILD {
            return Some(Received::ChildExited);
        }
        if is_warning(signal) {
            return Some(Received::Warning(signal));
        }
        // A terminal that hangs up signals only its session leader.
        let only_to_us = signal == Signal::HUP && procfs::leads_session();
        let pes_have_it = info.ssi_code == libc::SI_KERNEL && !only_to_us;
        Some(Received::Stop { signal, pes_have_it })
    }
}

/// Empties this thread's signal mask. Safe to call between fork and exec.
pub(super) fn unblock_all() {
    // SAFETY: the set is initialised, and the old mask need not be asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &set_of([]), ptr::null_mut()) };
}

/// Ignores the signals that come to a whole process group, or restores them. Safe to call between fork and exec.
pub(super) fn ignore_group_signals(on: bool) {
    for signal in [libc::SIGINT, libc::SIGHUP].into_iter().chain(WARNINGS) {
        // SAFETY: neither disposition is a handler.
        unsafe { libc::signal(signal, if on { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: a zeroed set is valid, and the calls write only to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
