//! `Send` and `Sync` for the types that nearly every future holds.
//!
//! Left to itself, the compiler proves them again from hundreds of fields for each such future, in users'
//! crates too.

#![allow(unsafe_code)]

use super::Engine;
use super::group::{Group, GroupRef};
use super::objects::ObjectRef;

macro_rules! send_and_sync {
    ($type:ty) => {
        #[cfg(not(test))]
        // SAFETY: the unit tests' build lacks this impl, and there the compiler proves it below.
        unsafe impl Send for $type {}

        #[cfg(not(test))]
        // SAFETY: as for `Send`.
        unsafe impl Sync for $type {}

        const _: () = is_send_and_sync::<$type>();
    };
}

const fn is_send_and_sync<T: Send + Sync>() {}

send_and_sync!(Engine);
send_and_sync!(Group);
send_and_sync!(GroupRef);
send_and_sync!(ObjectRef);
