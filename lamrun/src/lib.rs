//! The `lamrun` command, as a library so that the Python package can hold it too. This is not a stable API.

#![forbid(unsafe_code)]

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod command_line;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod hosts;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod options;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod run;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub use run::main;

/// Says that there is no launcher on this platform.
#[cfg(any(not(target_os = "linux"), lamellar_portable))]
pub fn main(
    _: Vec<std::ffi::OsString>,
    _: std::io::Result<std::path::PathBuf>,
) -> std::process::ExitCode {
    eprintln!(
        "lamrun: jobs of several processes need Linux: set LAMELLAR_PES, and run the program itself"
    );
    125.into()
}
