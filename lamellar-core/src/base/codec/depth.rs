//! Keeping a deeply nested value from overflowing a stack.

use std::cell::OnceCell;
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
fn end_of_stack() -> Range<usize> {
    let stack = lamellae::platform::stack();
    stack.start..stack.start + RESERVE.min(stack.len() / 4)
}
