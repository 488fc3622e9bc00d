//! What concerns the whole process.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;
use std::{path, thread};

use lamellar::lamellae::bootstrap;
use lamellar_core::binding;
use pyo3::prelude::*;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

/// Runs the `lamrun` command, and gives its exit code. The process must have no other thread.
#[pyfunction]
pub fn run_lamrun(words: Vec<OsString>) -> u8 {
    let own_path = path::absolute(&words[0]);
    let code = lamrun::main(words, own_path);
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

/// Tells the launcher that this PE is the cause of the job's failure.
#[pyfunction]
pub fn announce_failure(py: Python<'_>, reason: &str) {
    py.detach(|| bootstrap::announce_failure(reason));
}

/// Prints `failure`, and keeps this process from exiting with 0.
#[pyfunction]
pub fn fail_at_exit(failure: &str) {
    binding::fail_at_exit(&failure);
}

/// Kills this process once `parent` has ended, whoever holds the GIL.
///
/// The kernel's parent-death signal would come when the parent's *thread* ends, and a pipe would be kept
/// open by the parent's forks.
#[pyfunction]
pub fn end_with_parent(parent: i32) -> PyResult<()> {
    thread::Builder::new().name("lamellar-parent".into()).spawn(move || {
        while getppid() == Pid::from_raw(parent) {
            thread::sleep(Duration::from_millis(250));
        }
        let _ = kill_process(getpid(), Signal::KILL);
    })?;
    Ok(())
}
