//! The driver that the calling thread runs, and the handles to its engine that the thread keeps for reuse.
//!
//! Each `Reply` holds such a handle. The two atomic updates of its count would be an eighth of the cost of a `spawn`.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use super::Engine;

const MOST_KEPT: usize = 4096;

thread_local! {
    /// The address of the driver that this thread runs.
    static DRIVER: Cell<*const ()> = const { Cell::new(ptr::null()) };
    /// The engine of that driver, or null before a handle has been kept.
    static ENGINE: Cell<*const Engine> = const { Cell::new(ptr::null()) };
    /// How many handles to `ENGINE` this thread owns. Each was given up by `Arc::into_raw`.
    static SPARE: Cell<usize> = const { Cell::new(0) };
}

/// As `engine.clone()`.
#[inline(always)]
pub(crate) fn clone_handle(engine: &Arc<Engine>) -> Arc<Engine> {
    (ENGINE.get() == Arc::as_ptr(engine))
        .then(take_spare)
        .flatten()
        .unwrap_or_else(|| engine.clone())
}

/// As `drop(engine)`.
#[inline(always)]
pub(crate) fn drop_handle(engine: Arc<Engine>) {
    if ENGINE.get() == Arc::as_ptr(&engine) && SPARE.get() < MOST_KEPT {
        keep(engine);
    } else {
        keep_if_first(engine);
    }
}

#[inline(never)]
fn keep_if_first(engine: Arc<Engine>) {
    if SPARE.get() == 0 && ptr::addr_eq(DRIVER.get(), Arc::as_ptr(&engine.driver)) {
        keep(engine);
    }
}

/// `engine` is that of the other spare handles, if there are any.
#[inline(always)]
fn keep(engine: Arc<Engine>) {
    ENGINE.set(Arc::into_raw(engine));
    SPARE.set(SPARE.get() + 1);
}

#[inline(always)]
#[allow(unsafe_code)]
fn take_spare() -> Option<Arc<Engine>> {
    SPARE.set(SPARE.get().checked_sub(1)?);
    // SAFETY: `keep` has given up a handle with this pointer, which `SPARE` now no longer counts.
    Some(unsafe { Arc::from_raw(ENGINE.get()) })
}

/// Drops this thread's spare handles, since it now runs `driver`, or with null none. Returns the last one.
#[inline]
pub(crate) fn set_driver(driver: *const ()) -> *const () {
    // The thread's own handle outlives its time as a driver, so none of these is the last.
    while take_spare().is_some() {}
    ENGINE.set(ptr::null());
    DRIVER.replace(driver)
}

#[inline]
pub(crate) fn driver() -> *const () {
    DRIVER.get()
}
