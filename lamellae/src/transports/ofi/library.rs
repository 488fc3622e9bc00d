//! Loads libfabric at run time.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{fmt, mem, ptr};

use libloading::os::unix::{Library as Loaded, RTLD_NOW};

use super::abi::{Any, fi_fabric_attr, fi_info, fid_fabric};
use super::signals::keeping_signal_handlers;
use crate::contract::{Error, ErrorKind, Result};
use crate::sys::loader;

/// The version whose structs `abi` describes. Later libraries still serve it.
const API_VERSION: u32 = 1 << 16 | 17;

/// It has the same structs, and from it on `efa` uses RDMA on every card that has that.
const PREFERRED_API_VERSION: u32 = 1 << 16 | 18;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

/// The exported functions. All others are reached through the objects that these make.
pub(super) struct Library {
    pub(super) version: Version,
    pub(super) getinfo: GetInfo,
    pub(super) dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub(super) freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub(super) fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Any) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

#[derive(Clone, Copy)]
pub(super) struct Version(u32);

impl Version {
    pub(super) fn is_before(&self, major: u32, minor: u32) -> bool {
        self.0 < major << 16 | minor
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

impl Library {
    /// Loads the library on first use. It is never unloaded.
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        let load = || keeping_signal_handlers(Self::load);
        LIBRARY.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        // SAFETY: loading runs only libfabric's own initialisers, and the library is never unloaded.
        let loaded = unsafe { Loaded::open(Some("libfabric.so.1"), RTLD_NOW) };
        let handle = loaded.map_err(|error| unusable(&loader::message(&error)))?.into_raw();
        // SAFETY: each symbol has, at the version named, the signature that it is given.
        let library = unsafe {
            let version: unsafe extern "C" fn() -> u32 =
                function(handle, c"fi_version", c"FABRIC_1.0")?;
            let version = Version(version());
            if version.0 < API_VERSION {
                return Err(unusable(&format!("this is version {version}")));
            }
            Self {
                version,
                getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
            }
        };
        library.start_providers();
        Ok(library)
    }

    pub(super) fn api_version(&self) -> u32 {
        self.version.0.min(PREFERRED_API_VERSION)
    }

    /// Starts all providers, which the first query does even if its version is refused.
    fn start_providers(&self) {
        let (none, mut list) = (ptr::null(), ptr::null_mut());
        // SAFETY: all but the last argument may be null, and a null list may be freed.
        unsafe {
            (self.getinfo)(u32::MAX, none, none, 0, ptr::null(), &mut list);
            (self.freeinfo)(list);
        }
    }

    /// Turns a call's negative result into an [`error`](Self::error).
    pub(super) fn check(&self, code: c_int, action: impl fmt::Display) -> Result<()> {
        if code < 0 { Err(self.error(code, action)) } else { Ok(()) }
    }

    /// `action` completes the sentence "libfabric cannot ...". The code may have either sign.
    pub(super) fn error(&self, code: c_int, action: impl fmt::Display) -> Error {
        let code = code.saturating_abs();
        // SAFETY: `fi_strerror` takes any number, and returns a C string.
        let cause = unsafe { text((self.strerror)(code)) };
        let kind = if code == libc::ENOMEM { ErrorKind::OutOfMemory } else { ErrorKind::Config };
        Error::new(kind, format!("libfabric cannot {action}: {cause}"))
    }
}

/// # Safety
/// `string` is null or a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the pointer is not null, so by the caller's promise it is a C string.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

/// Looks a function up by its symbol version, which fixes the layout of the structs that it takes.
///
/// # Safety
/// `handle` is a loaded library, and `F` is the type of a pointer to that function.
unsafe fn function<F>(handle: Any, name: &CStr, version: &CStr) -> Result<F> {
    // SAFETY: the caller vouches for the handle and the type. `dlerror` returns null or a C string.
    unsafe {
        #[cfg(target_env = "gnu")]
        let symbol = libc::dlvsym(handle, name.as_ptr(), version.as_ptr());
        // musl has no symbol versions. A newer libfabric's structs only have more at their ends.
        #[cfg(not(target_env = "gnu"))]
        let (symbol, _) = (libc::dlsym(handle, name.as_ptr()), version);
        if symbol.is_null() {
            return Err(unusable(&text(libc::dlerror())));
        }
        Ok(mem::transmute_copy(&symbol))
    }
}

fn unusable(cause: &str) -> Error {
    let message = format!(
        "`ofi` needs libfabric {} or later ({cause}): install the package libfabric1 (Debian, \
         Ubuntu) or libfabric (Fedora, RHEL, conda-forge), or put its folder on LD_LIBRARY_PATH",
        Version(API_VERSION)
    );
    Error::config(message)
}
