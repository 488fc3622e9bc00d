//! A handler's future, and the context that it borrows, in one reusable allocation.

#![allow(unsafe_code)]

use std::marker::PhantomPinned;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::{ActiveMessage, AmContext};

/// Moving a context in and out of each future would take a tenth of a short message's time.
pub(super) struct Slot<F> {
    // Dropped before the context that it borrows.
    future: Option<F>,
    /// `None` between frames, so that no team is kept alive.
    context: Option<AmContext>,
    _pinned: PhantomPinned,
}

/// The context in a slot. Only [`handle`] can read it.
pub(super) struct ContextRef(&'static AmContext);

/// The future of a handler. `exec` must accept a borrow of any length, so it cannot keep this one.
#[inline]
pub(super) async fn handle<M: ActiveMessage>(message: M, context: ContextRef) -> M::Output {
    message.exec(context.0).await
}

impl<F: Future> Slot<F> {
    pub(super) fn new(context: Option<AmContext>) -> Pin<Box<Self>> {
        Box::pin(Self { future: None, context, _pinned: PhantomPinned })
    }

    /// Drops the future, and replaces the context.
    #[inline]
    pub(super) fn reset(self: Pin<&mut Self>, context: Option<AmContext>) {
        // SAFETY: the future is dropped in place, and before the context changes.
        let slot = unsafe { self.get_unchecked_mut() };
        slot.future = None;
        slot.context = context;
    }

    /// Replaces the future.
    ///
    /// # Safety
    /// The slot must have a context, and `make` must keep the reference only in the future that it returns.
    #[inline(always)]
    pub(super) unsafe fn start(self: Pin<&mut Self>, make: impl FnOnce(ContextRef) -> F) {
        // SAFETY: the old future is dropped in place. The context is pinned, and outlives the new one.
        unsafe {
            let slot = self.get_unchecked_mut();
            let context = std::ptr::from_ref(slot.context.as_ref().unwrap_unchecked());
            slot.future = Some(make(ContextRef(&*context)));
        }
    }

    #[inline(always)]
    pub(super) fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: the future is never moved out of the slot.
        let future = unsafe { self.map_unchecked_mut(|slot| &mut slot.future) };
        future.as_pin_mut().expect("the slot holds a future").poll(cx)
    }
}
