//! The part of libfabric's binary interface that is used, under its C names, as of version 1.17.
//!
//! A field whose name starts with `_` stands for fields that are not used. A struct that ends in
//! `_rest` may be longer in C, and only the library allocates it.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

macro_rules! constants {
    ($($name:ident: $kind:ty = $value:expr;)*) => {
        $(pub(super) const $name: $kind = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $kind:ty,)* })*) => {
        $(#[repr(C)] #[derive(Clone, Copy)]
        pub(super) struct $name { $(pub(super) $field: $kind,)* })*

        /// Each struct's name and size, and each field's name, offset and size.
        #[cfg(test)]
        pub(super) const LAYOUTS: &[(&str, usize, &[Field])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$kind>())),*],
        )),*];
    };
}

#[cfg(test)]
type Field = (&'static str, usize, usize);

pub(super) type Any = *mut c_void;

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_ATOMIC: u64 = 1 << 4;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_SOURCE: u64 = 1 << 57;
    FI_CONTEXT: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_KEY_NOTAVAIL: u64 = u64::MAX;

    FI_MR_BASIC: c_int = 1;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;

    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_ADDR_STR: u32 = 9;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;

    FI_UINT32: c_int = 5;
    FI_UINT64: c_int = 7;
    FI_SUM: c_int = 2;
    FI_ATOMIC_READ: c_int = 10;
    FI_ATOMIC_WRITE: c_int = 11;
    FI_CSWAP: c_int = 12;

    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_EAVAIL: c_int = 259;
    FI_ENOKEY: c_int = 266;
}

structs! {
    fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        _dest_addrlen: usize,
        src_addr: Any,
        _dest_addr_and_handle: [usize; 2],
        tx_attr: *mut fi_tx_attr,
        _rx_attr: usize,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        _rest: (),
    }
    fi_tx_attr { _caps_and_mode: [u64; 2], op_flags: u64, _orders: [u64; 2], inject_size: usize, size: usize, _rest: (), }
    fi_ep_attr { r#type: c_int, _protocol: [u32; 2], max_msg_size: usize, _rest: (), }
    fi_domain_attr {
        _domain: usize,
        name: *mut c_char,
        threading: c_int,
        _progress: [c_int; 2],
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
        _rest: (),
    }
    fi_fabric_attr { _fabric_and_name: [usize; 2], prov_name: *mut c_char, _rest: (), }
    fi_av_attr { r#type: c_int, _rx_ctx_bits: c_int, count: usize, _unused: [usize; 4], }
    fi_cq_attr { size: usize, _flags: u64, format: c_int, wait_obj: c_int, _unused: [usize; 2], }

    fi_context2 { internal: [usize; 8], }
    fi_cq_msg_entry { op_context: Any, _flags: u64, len: usize, }
    fi_cq_err_entry { op_context: Any, _entry: [usize; 6], err: c_int, _details: [c_int; 5], }
    fi_rma_iov { addr: u64, len: usize, key: u64, }
    fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut Any,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: Any,
        data: u64,
    }

    fid { _class_and_context: [usize; 2], ops: *const fi_ops, }
    fid_fabric { fid: fid, ops: *const fi_ops_fabric, _rest: (), }
    fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    fid_av { fid: fid, ops: *const fi_ops_av, }
    fid_cq { fid: fid, ops: *const fi_ops_cq, }
    fid_mr { fid: fid, mem_desc: Any, key: u64, }
    fid_ep {
        fid: fid,
        _ops: usize,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        _tagged: usize,
        atomic: *const fi_ops_atomic,
        _rest: (),
    }

    fi_ops {
        _size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Any) -> c_int,
        _rest: (),
    }
    fi_ops_fabric {
        _size: usize,
        domain: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Any,
        ) -> c_int,
        _others: [usize; 3],
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
        _rest: (),
    }
    fi_ops_domain {
        _size: usize,
        av_open: Open<fi_av_attr, fid_av>,
        cq_open: Open<fi_cq_attr, fid_cq>,
        endpoint: Open<fi_info, fid_ep>,
        _rest: (),
    }
    fi_ops_mr {
        _size: usize,
        reg: unsafe extern "C" fn(
            *mut fid, Any, usize, u64, u64, u64, u64, *mut *mut fid_mr, Any,
        ) -> c_int,
        _rest: (),
    }
    fi_ops_av {
        _size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, Any, usize, *mut u64, u64, Any) -> c_int,
        _rest: (),
    }
    fi_ops_cq {
        _size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        _readfrom: usize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        _rest: (),
    }
    fi_ops_cm {
        _size_and_setname: [usize; 2],
        getname: unsafe extern "C" fn(*mut fid, Any, *mut usize) -> c_int,
        _rest: (),
    }
    fi_ops_msg {
        _size: usize,
        recv: Transfer,
        _other_receives: [usize; 2],
        send: Transfer,
        _other_sends: [usize; 2],
        inject: unsafe extern "C" fn(*mut fid_ep, Any, usize, u64) -> isize,
        _rest: (),
    }
    fi_ops_rma {
        _size: usize,
        read: unsafe extern "C" fn(*mut fid_ep, Any, usize, Any, u64, u64, u64, Any) -> isize,
        _others: [usize; 4],
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        _rest: (),
    }
    fi_ops_atomic {
        _size_and_writes: [usize; 5],
        readwrite: unsafe extern "C" fn(
            *mut fid_ep, Any, usize, Any, Any, Any, u64, u64, u64, c_int, c_int, Any,
        ) -> isize,
        _other_readwrites: [usize; 2],
        compwrite: unsafe extern "C" fn(
            *mut fid_ep, Any, usize, Any, Any, Any, Any, Any, u64, u64, u64, c_int, c_int, Any,
        ) -> isize,
        _rest: (),
    }
}

type Open<A, T> = unsafe extern "C" fn(*mut fid_domain, *mut A, *mut *mut T, Any) -> c_int;
type Transfer = unsafe extern "C" fn(*mut fid_ep, Any, usize, Any, u64, Any) -> isize;
