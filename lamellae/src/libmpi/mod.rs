//! An MPI library, which is loaded at run time.

mod abi;
mod communicator;
pub(crate) mod lifetime;
mod loading;
mod requests;

use std::ffi::{CStr, c_char, c_int};
use std::sync::Weak;

use parking_lot::Mutex;

use crate::contract::{Error, ErrorKind, Result};
pub(crate) use abi::Family;
use abi::{Constants, Functions, LONGEST_TEXT, SUCCESS};
pub(crate) use communicator::Communicator;
use lifetime::BeforeFinalize;
pub(crate) use loading::{LIBRARY_VARIABLE, Wanted, load, present};
pub(crate) use requests::{Buffer, Request, Requests};

pub(crate) struct Library {
    functions: Functions,
    constants: Constants,
    /// Held during each call, so that none overlaps another or follows `MPI_Finalize`.
    is_finalized: Mutex<bool>,
    /// `None` until MPI has been asked to report its finalization.
    users: Mutex<Option<Vec<Weak<dyn BeforeFinalize>>>>,
}

impl Library {
    /// Makes a call that returns an MPI error code.
    fn call(&self, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        let is_finalized = self.is_finalized.lock();
        if *is_finalized {
            return Err(finalized());
        }
        match call(&self.functions) {
            SUCCESS => Ok(()),
            code => Err(self.error_of(code)),
        }
    }

    #[cold]
    fn error_of(&self, code: c_int) -> Error {
        // SAFETY: the buffer has room for any error's text.
        let text =
            read_text(|text, len| unsafe { (self.functions.MPI_Error_string)(code, text, len) });
        Error::new(ErrorKind::PeerFailed, format!("MPI has failed: {text}"))
    }

    /// Makes a call that writes one `int`.
    fn query(&self, call: impl FnOnce(&Functions, *mut c_int) -> c_int) -> Result<c_int> {
        let mut answer = 0;
        self.call(|functions| call(functions, &mut answer)).map(|()| answer)
    }
}

fn finalized() -> Error {
    Error::config("MPI has been finalized")
}

fn read_text(write: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let mut text = vec![0_u8; LONGEST_TEXT + 1];
    write(text.as_mut_ptr().cast(), &mut 0);
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}
