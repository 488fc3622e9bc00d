//! The driver that the calling thread runs, and the handles to its engine that the thread keeps for reuse.
//!
//! Each `Reply` holds such a handle. The two atomic updates of its count would be an eighth of the cost of a `spawn`.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;

use super::Engine;

const MOST_KEPT: usize = 4096;

thread_local! {
    /// The address of the driver that this thread runs. The spare handles are to that driver's engine.
    static DRIVER: Cell<*const ()> = const { Cell::new(ptr::null()) };
    static SPARE: RefCell<Vec<Arc<Engine>>> = const { RefCell::new(Vec::new()) };
}

/// As `engine.clone()`.
#[inline]
pub(crate) fn clone_handle(engine: &Arc<Engine>) -> Arc<Engine> {
    let spare = is_driven_here(engine).then(|| SPARE.try_with(|spare| spare.borrow_mut().pop()));
    match spare {
        Some(Ok(Some(spare))) => spare,
        _ => engine.clone(),
    }
}

/// As `drop(engine)`.
#[inline]
pub(crate) fn drop_handle(engine: Arc<Engine>) {
    if is_driven_here(&engine) {
        let _ = SPARE.try_with(|spare| {
            let spare = &mut *spare.borrow_mut();
            if spare.len() < MOST_KEPT {
                spare.push(engine);
            }
        });
    }
}

#[inline]
fn is_driven_here(engine: &Engine) -> bool {
    ptr::addr_eq(DRIVER.get(), Arc::as_ptr(&engine.driver))
}

/// Drops this thread's spare handles, since it now runs `driver`, or with null none. Returns the last one.
#[inline]
pub(crate) fn set_driver(driver: *const ()) -> *const () {
    let last = DRIVER.replace(driver);
    if !last.is_null() {
        // The thread's own handle outlives its time as a driver, so none of these is the last.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().clear());
    }
    last
}

#[inline]
pub(crate) fn driver() -> *const () {
    DRIVER.get()
}
