//! Reads a signal's disposition.

use std::{mem, ptr};

pub(crate) fn action_of(signal: i32) -> libc::sigaction {
    // SAFETY: a zeroed action is valid, and a null new action changes nothing.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
