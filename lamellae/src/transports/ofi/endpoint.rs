//! A reliable-datagram endpoint, with its domain, its peers' addresses and its completion queue.

use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use super::abi::*;
use super::library::Library;
use super::object::Object;
use super::provider_info::{Capabilities, ProviderInfo};
use super::signals::keeping_signal_handlers;
use crate::contract::{Error, Result};

const LONGEST_NAME: usize = 256;
const COMPLETIONS_PER_READ: usize = 32;

/// The fields are in the order in which they must be closed.
pub(super) struct Endpoint {
    /// `None` once stopped.
    ep: Option<Object<fid_ep>>,
    av: Object<fid_av>,
    cq: Object<fid_cq>,
    pub(super) domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    pub(super) library: &'static Library,
    pub(super) caps: Capabilities,
    /// The fabric address of each rank.
    pub(super) peers: Vec<u64>,
    pub(super) has_text_names: bool,
    #[cfg(test)]
    pub(super) audit: Option<super::tests::strict::Audit>,
}

/// The end of an operation.
pub(super) struct Completion {
    /// The address of its context.
    pub(super) context: usize,
    /// The bytes received, or an error code.
    pub(super) outcome: Result<usize, c_int>,
}

pub(super) enum Readiness {
    /// The wait descriptor becomes readable when there is new work.
    MaySleep,
    MustRead,
    CannotTell,
}

impl Endpoint {
    /// `receives` is how many are kept posted.
    pub(super) fn open(candidate: &ProviderInfo, num_pes: usize, receives: usize) -> Result<Self> {
        let assembled = keeping_signal_handlers(|| Self::assemble(candidate, num_pes, receives));
        assembled.map_err(|(part, code)| {
            let action =
                format!("open the {part} of {} on {}", candidate.provider(), candidate.device());
            candidate.library.error(code, action)
        })
    }

    fn assemble(
        candidate: &ProviderInfo,
        num_pes: usize,
        receives: usize,
    ) -> Result<Self, (&'static str, c_int)> {
        let (library, info, caps) = (candidate.library, candidate.as_ptr(), candidate.caps());
        let of = |part| move |code| (part, code);
        // SAFETY: each call gets open objects, the `fi_info` that they came from, and attributes in
        // which zero means the default. Each stores an object of the type asked for.
        unsafe {
            let fabric = Object::open(|out| (library.fabric)((*info).fabric_attr, out, null_mut()))
                .map_err(of("fabric"))?;
            let parent = fabric.as_ptr();
            let domain =
                Object::open(|out| ((*(*parent).ops).domain)(parent, info, out, null_mut()))
                    .map_err(of("domain"))?;
            let (parent, ops) = (domain.as_ptr(), &*(*domain.as_ptr()).ops);
            let queue = |wait_obj| {
                let size = caps.queue_len + receives;
                let mut attr =
                    fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..mem::zeroed() };
                Object::open(|out| (ops.cq_open)(parent, &mut attr, out, null_mut()))
            };
            let cq = queue(FI_WAIT_FD)
                .or_else(|_| queue(FI_WAIT_NONE))
                .map_err(of("completion queue"))?;
            let mut attr =
                fi_av_attr { r#type: candidate.domain().av_type, count: num_pes, ..mem::zeroed() };
            let av = Object::open(|out| (ops.av_open)(parent, &mut attr, out, null_mut()))
                .map_err(of("address vector"))?;
            let ep = Object::open(|out| (ops.endpoint)(parent, info, out, null_mut()))
                .map_err(of("endpoint"))?;
            let check = |code| if code < 0 { Err(("endpoint", code)) } else { Ok(()) };
            check(ep.bind(&av, 0))?;
            check(ep.bind(&cq, FI_SEND | FI_RECV))?;
            check(ep.enable())?;
            Ok(Self {
                ep: Some(ep),
                av,
                cq,
                domain,
                fabric,
                library,
                caps,
                peers: Vec::new(),
                has_text_names: (*info).addr_format == FI_ADDR_STR,
                #[cfg(test)]
                audit: None,
            })
        }
    }

    pub(super) fn ep(&self) -> &Object<fid_ep> {
        self.ep.as_ref().expect("a stopped endpoint is only dropped")
    }

    /// What a peer needs to reach this endpoint.
    pub(super) fn name(&self) -> Result<Vec<u8>> {
        let (ep, mut name, mut len) = (self.ep(), vec![0; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: the endpoint is open, and `name` has room for `len` bytes.
        let code =
            unsafe { ((*(*ep.as_ptr()).cm).getname)(ep.fid(), name.as_mut_ptr().cast(), &mut len) };
        self.library.check(code, "name its endpoint")?;
        name.truncate(len);
        Ok(name)
    }

    /// Inserts the [`name`](Self::name) of every PE into the address vector.
    pub(super) fn insert_peers(&mut self, my_pe: usize, names: &[Vec<u8>]) -> Result<()> {
        for (pe, name) in names.iter().enumerate() {
            let (av, mut address) = (self.av.as_ptr(), FI_ADDR_UNSPEC);
            if pe != my_pe && (self.has_text_names || name.len() == names[my_pe].len()) {
                let mut padded = [name, &[0; LONGEST_NAME][..]].concat();
                let name = padded.as_mut_ptr().cast();
                // SAFETY: `av` is open, and the name is long enough and ends in a zero.
                unsafe { ((*(*av).ops).insert)(av, name, 1, &mut address, 0, null_mut()) };
            }
            if pe != my_pe && address == FI_ADDR_UNSPEC {
                return Err(Error::config(format!("libfabric cannot use the address of PE {pe}")));
            }
            self.peers.push(address);
        }
        Ok(())
    }

    /// A copy of the descriptor to sleep on, if the provider has one.
    pub(super) fn wait_descriptor(&self) -> Option<OwnedFd> {
        let mut descriptor: c_int = -1;
        // SAFETY: this command stores a descriptor, which stays open while the queue does.
        unsafe {
            let code = self.cq.control(FI_GETWAIT, (&raw mut descriptor).cast());
            let borrowed =
                (code == 0 && descriptor >= 0).then(|| BorrowedFd::borrow_raw(descriptor));
            borrowed?.try_clone_to_owned().ok()
        }
    }

    /// Only for a provider that has a wait descriptor.
    pub(super) fn prepare_to_sleep(&mut self) -> Readiness {
        let (fabric, mut queue) = (self.fabric.as_ptr(), self.cq.fid());
        // SAFETY: the fabric and the queue are open, and the list has one entry.
        match -unsafe { ((*(*fabric).ops).trywait)(fabric, &mut queue, 1) } {
            0 => Readiness::MaySleep,
            FI_EAGAIN => Readiness::MustRead,
            _ => Readiness::CannotTell,
        }
    }

    /// Lets the provider work, and adds a bounded number of completions to `into`.
    pub(super) fn read_completions(&mut self, into: &mut Vec<Completion>) {
        let cq = self.cq.as_ptr();
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); COMPLETIONS_PER_READ];
        // SAFETY: the queue is open, and fills as many entries as it says, up to the number given.
        // A zeroed error entry asks for no details.
        unsafe {
            let count = ((*(*cq).ops).read)(cq, entries.as_mut_ptr().cast(), entries.len());
            for entry in &entries[..count.max(0) as usize] {
                let fi_cq_msg_entry { op_context, len, .. } = entry.assume_init();
                into.push(Completion { context: op_context.addr(), outcome: Ok(len) });
            }
            if count == -FI_EAVAIL as isize {
                // Twice the room, since the entry is longer in later versions.
                let mut room: [fi_cq_err_entry; 2] = mem::zeroed();
                if ((*(*cq).ops).readerr)(cq, room.as_mut_ptr(), 0) > 0 {
                    let fi_cq_err_entry { op_context, err, .. } = room[0];
                    into.push(Completion { context: op_context.addr(), outcome: Err(err) });
                }
            }
        }
        #[cfg(test)]
        if let Some(audit) = &mut self.audit {
            audit.take_back(into);
        }
    }

    /// Ends every operation. Returns `false` if the provider wants its memory released first, and
    /// may go on with them until this is dropped.
    pub(super) fn stop(&mut self) -> bool {
        self.ep = self.ep.take().and_then(|ep| ep.close().err());
        self.ep.is_none()
    }
}
