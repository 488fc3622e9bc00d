//! Makes a software provider demand what only hardware does: `FI_MR_LOCAL`, `FI_MR_ENDPOINT` and
//! `FI_CONTEXT2`.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::null_mut;

use crate::transports::ofi::abi::*;
use crate::transports::ofi::endpoint::{Completion, Endpoint};

/// Uses the context of each operation as a provider may, and checks that it was left alone.
#[derive(Default)]
pub(in crate::transports::ofi) struct Audit {
    /// The mark in each context that is lent, by address.
    marks: HashMap<usize, usize>,
    started: usize,
}

impl Audit {
    pub(in crate::transports::ofi) fn lend(&mut self, context: Any, descriptor: Any) {
        assert!(!descriptor.is_null(), "FI_MR_LOCAL: no descriptor, or its memory is not enabled");
        self.started += 1;
        let earlier = self.marks.insert(context.expose_provenance(), self.started);
        assert_eq!(earlier, None, "FI_CONTEXT2: two operations share a context");
        // SAFETY: the context is the provider's until the completion, and this one has no use for it.
        unsafe { context.cast::<fi_context2>().write(fi_context2 { internal: [self.started; 8] }) };
    }

    pub(in crate::transports::ofi) fn take_back(&mut self, completions: &[Completion]) {
        for &Completion { context, .. } in completions {
            if let Some(mark) = self.marks.remove(&context) {
                // SAFETY: a context lives until its completion has been handled.
                let found = unsafe { *std::ptr::with_exposed_provenance::<fi_context2>(context) };
                assert_eq!(found.internal, [mark; 8], "FI_CONTEXT2: a context was reused early");
            }
        }
    }
}

/// A domain's table of registration calls, with the real one behind it.
#[repr(C)]
struct Registrar {
    ops: fi_ops_mr,
    real: *const fi_ops_mr,
}

/// Shows the real region's key and descriptor only once it has been bound and then enabled.
#[repr(C)]
struct Region {
    shown: fid_mr,
    real: *mut fid_mr,
    is_bound: bool,
}

static REGION_OPS: fi_ops = fi_ops { _size: size_of::<fi_ops>(), close, bind, control, _rest: () };

pub(super) fn impose(endpoint: &mut Endpoint) {
    endpoint.caps.needs_descriptors = true;
    endpoint.caps.needs_binding = true;
    endpoint.audit = Some(Audit::default());
    let ops = fi_ops_mr { _size: size_of::<fi_ops_mr>(), reg: register, _rest: () };
    // SAFETY: the domain is open and idle, and the new table is never freed.
    unsafe {
        let table = &mut (*endpoint.domain.as_ptr()).mr;
        *table = Box::into_raw(Box::new(Registrar { ops, real: *table })).cast();
    }
}

unsafe extern "C" fn register(
    domain: *mut fid,
    start: Any,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: Any,
) -> c_int {
    // SAFETY: this is reached only through a `Registrar`, with the arguments of `fi_mr_reg`.
    unsafe {
        let table = (*(*domain.cast::<fid_domain>()).mr.cast::<Registrar>()).real;
        let mut real = null_mut();
        let code =
            ((*table).reg)(domain, start, len, access, offset, key, flags, &mut real, context);
        if code == 0 {
            let fid = fid { ops: &REGION_OPS, ..(*real).fid };
            let shown = fid_mr { fid, mem_desc: null_mut(), key: FI_KEY_NOTAVAIL };
            *out = Box::into_raw(Box::new(Region { shown, real, is_bound: false })).cast();
        }
        code
    }
}

unsafe extern "C" fn bind(region: *mut fid, other: *mut fid, _flags: u64) -> c_int {
    const FI_CLASS_EP: usize = 3;
    // SAFETY: this is reached only through a `Region`, and `other` is open.
    unsafe { (*region.cast::<Region>()).is_bound = (*other)._class_and_context[0] == FI_CLASS_EP };
    0
}

unsafe extern "C" fn control(region: *mut fid, command: c_int, _argument: Any) -> c_int {
    // SAFETY: this is reached only through a `Region`, whose real one is open.
    let (region, real) =
        unsafe { (&mut *region.cast::<Region>(), *(*region.cast::<Region>()).real) };
    if command != FI_ENABLE || !region.is_bound {
        return -libc::EINVAL;
    }
    region.shown = fid_mr { fid: region.shown.fid, ..real };
    0
}

unsafe extern "C" fn close(region: *mut fid) -> c_int {
    // SAFETY: this is reached only through a `Region`, once.
    unsafe {
        let real: *mut fid = Box::from_raw(region.cast::<Region>()).real.cast();
        ((*(*real).ops).close)(real)
    }
}
