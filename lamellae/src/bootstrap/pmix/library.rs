//! Bindings to the PMIx client library, which is loaded at run time.
//!
//! The layouts and constants are those of the PMIx standard's ABI.

use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::time::Duration;
use std::{io, ptr, slice};

use libloading::os::unix::{Library as Loaded, RTLD_LOCAL, RTLD_NOW};

use crate::sys::loader;

type Status = c_int;

const SUCCESS: Status = 0;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const INT: u16 = 6;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const GLOBAL_SCOPE: u8 = 3;
const EVERY_RANK: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    int: c_int,
    uint32: u32,
    string: *mut c_char,
    bytes: Bytes,
    /// As large and as aligned as the largest member.
    whole: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () =
    assert!(size_of::<Process>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);

impl Info {
    fn new(name: &str, kind: u16, data: Data) -> Self {
        let mut key = [0; _];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value: Value { kind, data } }
    }

    fn flag(name: &str) -> Self {
        Self::new(name, BOOL, Data { flag: true })
    }
}

/// A value that the library has allocated for us.
pub(super) struct Fetched(ptr::NonNull<Value>);

impl Fetched {
    fn data(&self, kind: u16) -> Option<&Data> {
        // SAFETY: the value is ours until the drop.
        let value = unsafe { self.0.as_ref() };
        (value.kind == kind).then_some(&value.data)
    }

    pub(super) fn number(&self) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        Some(unsafe { self.data(UINT32)?.uint32 })
    }

    pub(super) fn text(&self) -> Option<&str> {
        // SAFETY: the kind says which member is set; a string is null, or ends with a zero.
        unsafe { CStr::from_ptr(ptr::NonNull::new(self.data(STRING)?.string)?.as_ptr()) }
            .to_str()
            .ok()
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the kind says which member is set.
        let Bytes { start, len } = unsafe { self.data(BYTE_OBJECT)?.bytes };
        // SAFETY: the value owns that many bytes.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, len) })
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: the value and what it points to come from `malloc`, and nothing borrows them.
        unsafe {
            if let Some(data) = self.data(STRING) {
                libc::free(data.string.cast());
            } else if let Some(data) = self.data(BYTE_OBJECT) {
                libc::free(data.bytes.start.cast());
            }
            libc::free(self.0.as_ptr().cast());
        }
    }
}

/// The library is never unloaded, and any thread may call it.
#[derive(Clone, Copy)]
pub(super) struct Library {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> Status,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Library {
    pub(super) fn load(name: &str) -> Result<Self, libloading::Error> {
        Self::open(name, RTLD_LOCAL)
    }

    /// The library, if this process has loaded it already.
    pub(super) fn present(name: &str) -> Option<Self> {
        Self::open(name, libc::RTLD_NOLOAD).ok()
    }

    fn open(name: &str, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: the user has chosen to run this library. Each symbol is given the type that the
        // standard declares for it.
        unsafe {
            // Never unloaded, so the function pointers stay valid.
            let library = ManuallyDrop::new(Loaded::open(Some(name), RTLD_NOW | flags)?);
            Ok(Self {
                init: loader::function(&library, "PMIx_Init")?,
                put: loader::function(&library, "PMIx_Put")?,
                commit: loader::function(&library, "PMIx_Commit")?,
                fence: loader::function(&library, "PMIx_Fence")?,
                get: loader::function(&library, "PMIx_Get")?,
                finalize: loader::function(&library, "PMIx_Finalize")?,
                abort: loader::function(&library, "PMIx_Abort")?,
                error_string: loader::function(&library, "PMIx_Error_string")?,
            })
        }
    }

    pub(super) fn init(self) -> io::Result<Session> {
        let mut me = Process { namespace: [0; _], rank: 0 };
        // SAFETY: the call writes one `Process`, and the list of infos is empty.
        self.check("PMIx_Init", unsafe { (self.init)(&mut me, ptr::null(), 0) })?;
        Ok(Session { library: self, me })
    }

    fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: the call returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(io::Error::other(format!("{call} returned {name} ({status})")))
    }
}

/// An initialised connection to the PMIx server.
#[derive(Clone, Copy)]
pub(super) struct Session {
    library: Library,
    me: Process,
}

impl Session {
    pub(super) fn rank(&self) -> usize {
        self.me.rank as usize
    }

    /// Publishes `bytes`, waits until every rank has done the same, and collects what they gave.
    pub(super) fn publish(&self, key: &CStr, bytes: &[u8]) -> io::Result<()> {
        let bytes = Bytes { start: bytes.as_ptr().cast_mut(), len: bytes.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        let (library, all) = (&self.library, Process { rank: EVERY_RANK, ..self.me });
        // SAFETY: the calls only read their arguments, which outlive them, and keep copies.
        unsafe {
            library.check("PMIx_Put", (library.put)(GLOBAL_SCOPE, key.as_ptr(), &value))?;
            library.check("PMIx_Commit", (library.commit)())?;
            library.check("PMIx_Fence", (library.fence)(&all, 1, &Info::flag("pmix.collect"), 1))
        }
    }

    pub(super) fn of_job(&self, key: &CStr) -> io::Result<Fetched> {
        self.get(EVERY_RANK, key, &[])
    }

    pub(super) fn of_rank(&self, rank: usize, key: &CStr) -> io::Result<Fetched> {
        self.get(rank as u32, key, &[])
    }

    /// Whether this host's server has the value, or gets it within `limit`.
    pub(super) fn has(&self, rank: usize, key: &CStr, limit: Duration) -> bool {
        let timeout = Info::new("pmix.timeout", INT, Data { int: limit.as_secs() as c_int });
        self.get(rank as u32, key, &[Info::flag("pmix.immediate"), timeout]).is_ok()
    }

    fn get(&self, rank: u32, key: &CStr, infos: &[Info]) -> io::Result<Fetched> {
        let (process, mut value) = (Process { rank, ..self.me }, ptr::null_mut());
        let first = infos.first().map_or(ptr::null(), |_| infos.as_ptr());
        // SAFETY: the arguments outlive the call, which writes only `value`.
        let status =
            unsafe { (self.library.get)(&process, key.as_ptr(), first, infos.len(), &mut value) };
        self.library.check("PMIx_Get", status)?;
        ptr::NonNull::new(value).map(Fetched).ok_or(io::ErrorKind::NotFound.into())
    }

    pub(super) fn finalize(&self) {
        // SAFETY: the library is initialised, and the list of infos is empty.
        unsafe { (self.library.finalize)(ptr::null(), 0) };
    }

    /// Asks the launcher to end every rank.
    pub(super) fn abort(&self, code: u8) {
        // SAFETY: the message is a string, and no processes means all of them.
        unsafe { (self.library.abort)(code.into(), c"a PE failed".as_ptr(), ptr::null(), 0) };
    }
}
