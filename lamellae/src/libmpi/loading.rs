//! Finds the MPI that the program has linked, or else the one that has launched it.

use std::ffi::c_int;
use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::os::unix::{Library as SharedObject, RTLD_GLOBAL, RTLD_LAZY};
use parking_lot::Mutex;

use super::abi::{Constants, Family, Functions};
use super::{Library, read_text};
use crate::contract::{Error, Result};
use crate::sys::{loader, procfs};

pub(crate) const LIBRARY_VARIABLE: &str = "LAMELLAR_MPI_LIBRARY";

const OPEN_MPI_NAMES: &[&str] = &["libmpi.so.40"];
/// MPICH's, Intel's and MVAPICH's; Debian's; and Cray's.
const MPICH_NAMES: &[&str] =
    &["libmpi.so.12", "libmpich.so.12", "libmpi_gnu.so.12", "libmpi_cray.so.12"];
/// The programs that start an MPI's ranks on a host.
const DAEMONS: [&str; 6] = ["orterun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy"];

/// A process has one MPI, which is never unloaded.
static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Which library to load.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Named(&'a str),
    Family(Family),
    Any,
}

/// The one that is already in this process, if any.
pub(crate) fn present() -> Option<Result<&'static Library>> {
    if let Some(library) = LIBRARY.get() {
        return Some(Ok(library));
    }
    // The program's own scope comes first, since it may have copied Open MPI's predefined objects.
    let loaded = OPEN_MPI_NAMES.iter().chain(MPICH_NAMES).filter_map(|name| {
        // SAFETY: with this flag nothing is loaded, so no code runs.
        unsafe { SharedObject::open(Some(*name), RTLD_LAZY | libc::RTLD_NOLOAD).ok() }
    });
    let mut objects = [SharedObject::this()].into_iter().chain(loaded);
    objects.find(|object| Functions::load(object).is_ok()).map(install)
}

pub(crate) fn load(wanted: Wanted<'_>) -> Result<&'static Library> {
    let (paths, mut causes) = (candidates(wanted), Vec::new());
    for path in paths {
        // SAFETY: loading an MPI runs only its own set-up. Open MPI's plugins need its symbols to be global.
        match unsafe { SharedObject::open(Some(&path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(object) => return install(object),
            Err(error) => causes.push(loader::message(&error)),
        }
    }
    let causes = causes.join("; ");
    Err(Error::config(format!("cannot load MPI: {causes} ({LIBRARY_VARIABLE} names its library)")))
}

fn install(object: SharedObject) -> Result<&'static Library> {
    let (functions, open_mpi) = (Functions::load(&object), Constants::of_open_mpi(&object));
    let has_standard_abi = has_standard_abi(&object);
    // It may have started threads, so it stays even if it is refused.
    object.into_raw();
    let functions = functions.map_err(|error| {
        Error::config(format!(
            "{LIBRARY_VARIABLE} names no MPI 3 library: {}",
            loader::message(&error)
        ))
    })?;
    // SAFETY: the call is allowed at any time, and the buffer has room for any version.
    let version = read_text(|text, len| unsafe { (functions.MPI_Get_library_version)(text, len) });
    let is_mpich = ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name));
    let constants = open_mpi.or(is_mpich.then_some(Constants::MPICH)).filter(|_| !has_standard_abi);
    let Some(constants) = constants else {
        let name = version.lines().next().unwrap_or_default();
        return Err(Error::config(format!(
            "this MPI has the binary interface of neither Open MPI nor MPICH: {name}"
        )));
    };
    let (is_finalized, users) = (Mutex::new(false), Mutex::new(None));
    Ok(LIBRARY.get_or_init(|| Library { functions, constants, is_finalized, users }))
}

/// Whether it has the interface of MPI 5, in which every handle differs.
fn has_standard_abi(object: &SharedObject) -> bool {
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: that is the signature in the standard, which allows the call at any time.
    unsafe {
        let query = object
            .get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("MPI_Abi_get_version");
        query.is_ok_and(|query| query(&mut major, &mut minor) == 0 && major > 0)
    }
}

/// Those beside the launcher come first, since the loader might find another MPI's.
fn candidates(wanted: Wanted<'_>) -> Vec<PathBuf> {
    let names = match wanted {
        Wanted::Named(path) => return vec![path.into()],
        Wanted::Family(Family::OpenMpi) => OPEN_MPI_NAMES.to_vec(),
        Wanted::Family(Family::Mpich) => MPICH_NAMES.to_vec(),
        Wanted::Any => [OPEN_MPI_NAMES, MPICH_NAMES].concat(),
    };
    let mut paths = Vec::new();
    if let Some(prefix) = launchers_prefix() {
        for folder in ["lib", "lib64", "lib/release"] {
            for name in &names {
                let path = prefix.join(folder).join(name);
                if path.exists() {
                    paths.push(path);
                }
            }
        }
    }
    for name in names {
        paths.push(name.into());
    }
    paths
}

fn launchers_prefix() -> Option<PathBuf> {
    let mut programs = procfs::ancestors()
        .filter_map(|pid| fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid())).ok());
    let daemon = programs.find(|program| DAEMONS.iter().any(|name| program.ends_with(name)))?;
    Some(daemon.parent()?.parent()?.to_owned())
}
