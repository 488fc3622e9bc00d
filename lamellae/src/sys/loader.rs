//! Symbols of libraries that are loaded at run time.

use std::ffi::c_void;

use libloading::os::unix::Library;

/// The function `name`. Looking each up by its own type would compile the lookup once for each.
///
/// # Safety
/// `F` must be the function's pointer type, and `library` must stay loaded while it is used.
pub(crate) unsafe fn function<F: Copy>(
    library: &Library,
    name: &str,
) -> Result<F, libloading::Error> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    let address = address(library, name)?;
    // SAFETY: the sizes are equal, and the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

#[inline(never)]
pub(crate) fn address(library: &Library, name: &str) -> Result<*mut c_void, libloading::Error> {
    // SAFETY: only the symbol's address is taken.
    Ok(*unsafe { library.get::<*mut c_void>(name) }?)
}

/// The dynamic loader's own words, which name the file or symbol. `error` only names the failed call.
pub(crate) fn message(error: &libloading::Error) -> String {
    std::error::Error::source(error).unwrap_or(error).to_string()
}
