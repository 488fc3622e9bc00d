//! Queries libfabric's providers and their capabilities.

use std::ffi::{CString, c_int};
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use super::abi::*;
use super::library::{Library, text};

/// The memory registration modes that this transport supports.
pub(super) const MR_MODES: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

/// The longest piece into which the runtime cuts a put or get.
const LONGEST_PIECE: usize = 1 << 20;

/// What to ask libfabric for.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) provider: Option<&'a str>,
    pub(super) source: Option<IpAddr>,
    pub(super) has_atomics: bool,
    pub(super) mr_mode: c_int,
}

/// An owned `fi_info`: one way to open a reliable-datagram endpoint.
pub(super) struct ProviderInfo {
    pub(super) library: &'static Library,
    info: NonNull<fi_info>,
}

/// What an endpoint can do, and what it demands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capabilities {
    /// Local buffers must be registered.
    pub(super) needs_descriptors: bool,
    /// Registered memory must be bound to the endpoint, and enabled.
    pub(super) needs_binding: bool,
    /// Remote memory goes by its owner's addresses, and not by offsets.
    pub(super) has_virtual_addresses: bool,
    /// Its atomics work, and are atomic against the owner's processor.
    pub(super) has_atomics: bool,
    /// Its wait descriptor stays readable when there is no work.
    pub(super) is_always_ready: bool,
    /// Its wait descriptor tells of nothing unless another thread makes progress.
    pub(super) has_silent_descriptor: bool,
    /// Closing the endpoint while a get has half arrived would crash the process.
    pub(super) crashes_closing_gets: bool,
    /// So would closing it as a long frame or an atomic arrives, which the provider would answer
    /// on a connection that it has freed.
    pub(super) crashes_closing_in_traffic: bool,
    /// A new connection may lose its first messages. See [`super::handshake`].
    pub(super) needs_handshake: bool,
    /// `ulimit -l` bounds its buffers.
    pub(super) locks_memory: bool,
    pub(super) key_mask: u64,
    pub(super) longest_inject: usize,
    pub(super) longest_transfer: usize,
    pub(super) queue_len: usize,
}

impl Query<'_> {
    /// In libfabric's order of preference.
    pub(super) fn run(self, library: &'static Library) -> Vec<ProviderInfo> {
        let Ok(provider) = self.provider.map(CString::new).transpose() else { return Vec::new() };
        let node = self.source.and_then(|address| CString::new(address.to_string()).ok());
        let (node, flags) =
            node.as_ref().map_or((ptr::null(), 0), |node| (node.as_ptr(), FI_SOURCE));
        let mut candidates = Vec::new();
        // SAFETY: the copy of a null info has every attribute struct, zeroed. `fi_freeinfo` frees
        // the name, which is therefore from `malloc`. The list is not used once it is freed.
        unsafe {
            let Some(hints) = ProviderInfo::copy(library, ptr::null()) else { return candidates };
            let info = &mut *hints.as_ptr();
            info.caps = FI_MSG | FI_RMA | if self.has_atomics { FI_ATOMIC } else { 0 };
            info.mode = FI_CONTEXT | FI_CONTEXT2;
            // Before 2.1, `opx` gives no completion for a get without this.
            (*info.tx_attr).op_flags = FI_COMPLETION;
            (*info.ep_attr).r#type = FI_EP_RDM;
            (*info.ep_attr).max_msg_size = LONGEST_PIECE;
            (*info.domain_attr).threading = FI_THREAD_DOMAIN;
            (*info.domain_attr).resource_mgmt = FI_RM_ENABLED;
            (*info.domain_attr).mr_mode = self.mr_mode;
            if let Some(provider) = provider {
                (*info.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            }
            let mut list = ptr::null_mut();
            if (library.getinfo)(library.api_version(), node, ptr::null(), flags, info, &mut list)
                == 0
            {
                let mut entry = list;
                while !entry.is_null() {
                    candidates.extend(ProviderInfo::copy(library, entry));
                    entry = (*entry).next;
                }
                (library.freeinfo)(list);
            }
        }
        candidates
    }
}

impl ProviderInfo {
    /// # Safety
    /// `info` is null or the library's.
    unsafe fn copy(library: &'static Library, info: *const fi_info) -> Option<Self> {
        // SAFETY: `info` is null or the library's, as the caller promises.
        NonNull::new(unsafe { (library.dupinfo)(info) }).map(|info| Self { library, info })
    }

    pub(super) fn as_ptr(&self) -> *mut fi_info {
        self.info.as_ptr()
    }

    pub(super) fn info(&self) -> &fi_info {
        // SAFETY: `self` owns the info until it is dropped.
        unsafe { self.info.as_ref() }
    }

    pub(super) fn domain(&self) -> &fi_domain_attr {
        // SAFETY: an info has every attribute struct.
        unsafe { &*self.info().domain_attr }
    }

    /// Such as `tcp;ofi_rxm`: a core provider, and any that are layered on it.
    pub(super) fn provider(&self) -> String {
        // SAFETY: an info has every attribute struct, and its names are null or C strings.
        unsafe { text((*self.info().fabric_attr).prov_name) }
    }

    pub(super) fn has_layer(&self, name: &str) -> bool {
        self.provider().split(';').any(|layer| layer == name)
    }

    pub(super) fn device(&self) -> String {
        // SAFETY: an info's names are null or C strings.
        unsafe { text(self.domain().name) }
    }

    pub(super) fn uses_ip(&self) -> bool {
        (FI_SOCKADDR..=FI_SOCKADDR_IN6).contains(&self.info().addr_format)
    }

    /// The address that the endpoint would have.
    pub(super) fn source(&self) -> Option<IpAddr> {
        let info = Some(self.info()).filter(|info| self.uses_ip() && !info.src_addr.is_null())?;
        // SAFETY: `src_addr` is not null, and points to `src_addrlen` bytes.
        let bytes: &[u8] =
            unsafe { std::slice::from_raw_parts(info.src_addr.cast(), info.src_addrlen) };
        match u16::from_ne_bytes(*bytes.first_chunk()?).into() {
            libc::AF_INET => Some(IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?)),
            libc::AF_INET6 => Some(IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?)),
            _ => None,
        }
    }

    pub(super) fn caps(&self) -> Capabilities {
        let (info, domain) = (self.info(), self.domain());
        // SAFETY: an info has every attribute struct.
        let (transmit, endpoint) = unsafe { (&*info.tx_attr, &*info.ep_attr) };
        let key_bytes = if domain.mr_key_size == 0 { 4 } else { domain.mr_key_size.min(8) };
        Capabilities {
            needs_descriptors: domain.mr_mode & FI_MR_LOCAL != 0,
            needs_binding: domain.mr_mode & FI_MR_ENDPOINT != 0,
            has_virtual_addresses: domain.mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) != 0,
            // Only these two providers use the processor's own atomic instructions.
            has_atomics: info.caps & FI_ATOMIC != 0
                && (self.has_layer("ofi_rxm") || self.has_layer("shm")),
            // In 1.18 `tcp` took over the code of `net`.
            is_always_ready: self.has_layer("net")
                || self.provider() == "tcp" && self.library.version.is_before(1, 19),
            has_silent_descriptor: self.has_layer("psm2"),
            crashes_closing_gets: (self.has_layer("tcp") || self.has_layer("net"))
                && self.library.version.is_before(1, 18),
            crashes_closing_in_traffic: self.has_layer("verbs"),
            needs_handshake: matches!(&*self.provider(), "tcp" | "net"),
            locks_memory: super::choice::is_hardware(self),
            key_mask: u64::MAX >> (64 - 8 * key_bytes),
            longest_inject: transmit.inject_size,
            longest_transfer: endpoint.max_msg_size,
            queue_len: transmit.size,
        }
    }
}

impl Drop for ProviderInfo {
    fn drop(&mut self) {
        // SAFETY: `self` owns the info, which is not used again.
        unsafe { (self.library.freeinfo)(self.as_ptr()) };
    }
}
