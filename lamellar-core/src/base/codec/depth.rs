//! Keeping a deeply nested value from overflowing a stack.

use std::cell::OnceCell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::fault::Fault;

/// The most levels of structs, tuples, variants, options, sequences and maps in a positional value.
pub(super) const POSITIONAL_LEVELS: u32 = 2048;

/// The same in a described value. Serde replays a buffered one by a recursion that cannot be checked.
pub(super) const DESCRIBED_LEVELS: u32 = 512;

/// Most values are less deep than this, and then the checks fold away.
const SHALLOW: u32 = 8;

/// The stack left for the levels between two checks, and for reporting.
const RESERVE: usize = 256 << 10;

/// Gives the depth one level below `depth`, if `limit` and this thread's stack allow it.
#[inline(always)]
pub(super) fn descend(depth: u32, limit: u32) -> Result<u32, Fault> {
    if depth >= SHALLOW {
        check(depth, limit)?;
    }
    Ok(depth + 1)
}

#[inline(never)]
fn check(depth: u32, limit: u32) -> Result<(), Fault> {
    thread_local! {
        static RESERVED: OnceCell<Range<usize>> = const { OnceCell::new() };
    }
    if depth >= limit {
        return Err(Fault::new(&format!("it is nested more than {limit} levels deep")));
    }
    let here = (&raw const depth).addr();
    if RESERVED.with(|reserved| reserved.get_or_init(end_of_stack).contains(&here)) {
        return Err(Fault::new(&format!("at {depth} levels deep, it fills this thread's stack")));
    }
    Ok(())
}

/// The addresses of the reserve, at the low end of this thread's stack.
#[allow(unsafe_code)]
fn end_of_stack() -> Range<usize> {
    let (mut attributes, mut lowest, mut len) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after the first call has initialised them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    lowest.addr()..lowest.addr() + RESERVE.min(len / 4)
}
