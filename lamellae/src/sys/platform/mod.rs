//! The system calls of `local`, `sim` and the engine that differ between platforms.
//!
//! `portable.rs` has what `linux/` has, in POSIX terms. It is for macOS, and `--cfg lamellar_portable` builds it on
//! Linux. Transports between processes and the launcher are left out of such a build.

#[cfg_attr(all(target_os = "linux", not(lamellar_portable)), path = "linux/mod.rs")]
#[cfg_attr(any(not(target_os = "linux"), lamellar_portable), path = "portable.rs")]
#[cfg_attr(loom, allow(dead_code, reason = "a model has futexes of its own"))]
mod calls;

use std::ops::Range;

use bytemuck::Pod;
pub use calls::*;

#[cfg(not(all(
    any(target_os = "linux", target_os = "macos"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("Lamellar runs on Linux and macOS, on x86-64 and AArch64");

/// A little under the most that glibc allows.
pub const LONGEST_REUSED_BLOCK: usize = 31 << 20;

/// Has glibc reuse freed blocks of under `len` bytes, and keep up to twice that for later ones.
///
/// It does so for the largest block of up to 32 MiB that the process has freed, so this frees one that
/// was never touched. Limits that the program has set for its allocator stay as they are.
pub fn reuse_freed_blocks(len: usize) {
    // SAFETY: the block is freed once, and a null pointer may be freed too.
    unsafe { libc::free(std::hint::black_box(libc::malloc(len.min(LONGEST_REUSED_BLOCK)))) };
}

/// Fills `into` from `address` in `process`, unless Yama or seccomp forbids it. Returns whether that worked.
pub(crate) fn read_process(process: u32, address: usize, into: &mut [u8]) -> bool {
    // SAFETY: the slice is writable, and any bytes are valid in it.
    unsafe { copy_from_process(process, address, into.as_mut_ptr(), into.len()) }
}

/// Appends `count` items from `address` in `process`, and returns whether it could. It spares zeroing them first.
pub fn extend_from_process<T: Pod>(
    items: &mut Vec<T>,
    process: u32,
    address: usize,
    count: usize,
) -> bool {
    items.reserve(count);
    let room = &mut items.spare_capacity_mut()[..count];
    // SAFETY: `room` is writable. A copy that succeeds fills it, and any bytes are a valid `T`.
    unsafe {
        let is_read =
            copy_from_process(process, address, room.as_mut_ptr().cast(), size_of_val(room));
        items.set_len(items.len() + if is_read { count } else { 0 });
        is_read
    }
}

/// The addresses of this thread's stack, or none if they are unknown.
#[cfg(target_os = "linux")]
pub fn stack() -> Range<usize> {
    let (mut attributes, mut lowest, mut len) =
        (std::mem::MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after the first call has initialised them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    lowest.addr()..lowest.addr() + len
}

/// The addresses of this thread's stack.
#[cfg(target_os = "macos")]
pub fn stack() -> Range<usize> {
    // SAFETY: both calls only read the attributes of a running thread.
    let (end, len) = unsafe {
        let me = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(me).addr(), libc::pthread_get_stacksize_np(me))
    };
    end - len..end
}
