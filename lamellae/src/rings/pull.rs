//! Reads another process's memory with `process_vm_readv`, unless Yama or seccomp forbids it.

use std::ptr;

#[derive(Clone, Copy)]
pub(super) struct Process(pub(super) libc::pid_t);

impl Process {
    /// Fills `into` from `address`, and returns whether that worked.
    pub(super) fn read(self, mut address: usize, mut into: &mut [u8]) -> bool {
        // One call moves at most 2 GiB.
        while !into.is_empty() {
            let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
            let remote = libc::iovec {
                iov_base: ptr::with_exposed_provenance_mut(address),
                iov_len: into.len(),
            };
            // SAFETY: the kernel writes only to `into`, and checks the remote address itself.
            let read = unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) };
            let Ok(read @ 1..) = usize::try_from(read) else { return false };
            (address, into) = (address + read, &mut into[read..]);
        }
        true
    }
}
