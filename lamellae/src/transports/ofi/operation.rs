//! One transfer, and the call that hands it to the provider.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::abi::*;
use super::buffers::Buffer;
use super::endpoint::Endpoint;
use super::registration::Remote;
use crate::contract::memory::{AtomicOp, Done, Width};

/// Where an atomic keeps its words in its buffer.
const OPERAND: usize = 0;
const EXPECTED: usize = 8;
const PREVIOUS: usize = 16;
pub(super) const ATOMIC_LEN: usize = 24;

#[derive(Clone, Copy)]
pub(super) enum Work {
    Receive,
    Send,
    Write(Remote),
    Read(Remote),
    Atomic(Remote, Width, AtomicOp),
}

pub(super) struct Operation {
    /// The peer, or this PE for a receive.
    pub(super) pe: usize,
    pub(super) work: Work,
    pub(super) buffer: Buffer,
    /// How much of the buffer it uses.
    pub(super) len: usize,
    pub(super) done: Option<Done>,
    /// The ticks of the connection manager that it has seen.
    pub(super) age: u32,
}

pub(super) enum Posting {
    /// A completion will follow, which names the context at this address.
    Started(usize),
    /// The bytes are copied, and no completion will follow.
    Injected,
    NoRoom,
    Failed(c_int),
}

impl Operation {
    /// # Safety
    /// If it starts, its buffer must live until it completes or the endpoint stops.
    pub(super) unsafe fn post(&mut self, endpoint: &mut Endpoint) -> Posting {
        let (ep, peer, len) = (endpoint.ep().as_ptr(), endpoint.peers[self.pe], self.len);
        let start: Any = self.buffer.pages.as_ptr().cast();
        assert!(len <= self.buffer.pages.len(), "an operation overruns its buffer");
        if matches!(self.work, Work::Send) && len <= endpoint.caps.longest_inject {
            // SAFETY: the endpoint is open, and the buffer has `len` bytes, which the call copies.
            let code = unsafe { ((*(*ep).msg).inject)(ep, start, len, peer) };
            return posting(code, Posting::Injected);
        }
        let mut desc = self.descriptor(endpoint);
        let context: Any = self.buffer.context.as_mut_ptr().cast();
        // SAFETY: the endpoint is open and the buffer has `len` bytes, which the caller keeps.
        // Atomics are started only where the provider has them.
        let code = unsafe {
            match self.work {
                Work::Receive => ((*(*ep).msg).recv)(ep, start, len, desc, FI_ADDR_UNSPEC, context),
                Work::Send => ((*(*ep).msg).send)(ep, start, len, desc, peer, context),
                Work::Read(Remote { address, key }) => {
                    ((*(*ep).rma).read)(ep, start, len, desc, peer, address, key, context)
                }
                Work::Write(Remote { address, key }) => {
                    let message = fi_msg_rma {
                        msg_iov: &libc::iovec { iov_base: start, iov_len: len },
                        desc: &mut desc,
                        iov_count: 1,
                        addr: peer,
                        rma_iov: &fi_rma_iov { addr: address, len, key },
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    ((*(*ep).rma).writemsg)(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                }
                Work::Atomic(Remote { address, key }, width, op) => {
                    let (kind, op) = self.lay_out(width, op);
                    let [operand, expected, previous] =
                        [OPERAND, EXPECTED, PREVIOUS].map(|at| start.byte_add(at));
                    let calls = &*(*ep).atomic;
                    if op == FI_CSWAP {
                        (calls.compwrite)(
                            ep, operand, 1, desc, expected, desc, previous, desc, peer, address,
                            key, kind, op, context,
                        )
                    } else {
                        (calls.readwrite)(
                            ep, operand, 1, desc, previous, desc, peer, address, key, kind, op,
                            context,
                        )
                    }
                }
            }
        };
        #[cfg(test)]
        if let (0, Some(audit)) = (code, &mut endpoint.audit) {
            audit.lend(context, desc);
        }
        posting(code, Posting::Started(context.addr()))
    }

    fn descriptor(&self, endpoint: &Endpoint) -> Any {
        let Buffer { registration, pages, .. } = &self.buffer;
        let registration = registration.as_ref().filter(|registration| registration.covers(pages));
        assert!(
            registration.is_some() || !endpoint.caps.needs_descriptors,
            "FI_MR_LOCAL forbids a buffer that is not registered"
        );
        registration.map_or(null_mut(), |registration| registration.descriptor())
    }

    /// Puts an atomic's words in the buffer, and returns libfabric's names for its type and kind.
    fn lay_out(&self, width: Width, op: AtomicOp) -> (c_int, c_int) {
        let (op, operand, expected) = match op {
            AtomicOp::Load => (FI_ATOMIC_READ, 0, 0),
            AtomicOp::Swap(new) => (FI_ATOMIC_WRITE, new, 0),
            AtomicOp::Add(amount) => (FI_SUM, amount, 0),
            AtomicOp::CompareExchange { current, new } => (FI_CSWAP, new, current),
        };
        self.word(OPERAND, width, AtomicOp::Swap(operand));
        self.word(EXPECTED, width, AtomicOp::Swap(expected));
        (if width == Width::U32 { FI_UINT32 } else { FI_UINT64 }, op)
    }

    /// The value for [`Done`] once the operation has succeeded.
    pub(super) fn value(&self) -> u64 {
        match self.work {
            Work::Atomic(_, width, _) => self.word(PREVIOUS, width, AtomicOp::Load),
            _ => 0,
        }
    }

    fn word(&self, at: usize, width: Width, op: AtomicOp) -> u64 {
        self.buffer.pages.atomic(at, width, op).expect("an atomic's buffer holds its words")
    }
}

fn posting(code: isize, success: Posting) -> Posting {
    match -code as c_int {
        0 => success,
        FI_EAGAIN => Posting::NoRoom,
        code => Posting::Failed(code),
    }
}
