//! In place of `processes.rs` where PEs can only be threads.

use std::process::ExitCode;
use std::time::Duration;

use lamellae::bootstrap::Bootstrap;
use lamellae::{Config, Lamellae};

use super::settings::{Backend, Settings};
use crate::{Error, ErrorKind, Result};

pub(super) const DEFAULT: Backend = Backend::Local;

fn unsupported<T>() -> Result<T> {
    let message =
        "PEs in several processes need Linux: here LAMELLAR_BACKEND may be auto, local or sim";
    Err(Error::new(ErrorKind::Config, message))
}

pub(super) fn connect(_: Backend, _: &dyn Bootstrap, _: &Config) -> Result<Box<dyn Lamellae>> {
    unsupported()
}

pub(super) fn communicator(settings: &Settings) -> Result<Option<Box<dyn Bootstrap>>> {
    settings.communicator.map_or(Ok(None), |_| unsupported())
}

pub(super) fn run(_: &Settings) -> Result<ExitCode> {
    unsupported()
}

pub(super) fn run_test(
    _: &str,
    _: &str,
    _: usize,
    _: &Settings,
    _: Duration,
) -> Result<Option<String>> {
    unsupported()
}
