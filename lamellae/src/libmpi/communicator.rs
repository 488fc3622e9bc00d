//! A communicator, and its collective calls, each under a time limit.

use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::Library;
use super::abi::{Family, Functions, Handle, Status};
use crate::contract::{Error, ErrorKind, Result};

pub(crate) struct Communicator {
    pub(crate) library: &'static Library,
    pub(super) handle: Handle,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

impl Communicator {
    /// MPI must be initialized.
    pub(crate) fn world(library: &'static Library) -> Result<Self> {
        // SAFETY: a predefined communicator lasts as long as MPI, after which calls are refused.
        unsafe { Self::from_raw(library, library.constants.comm_world) }
    }

    /// # Safety
    /// `handle` must be a communicator of `library`, or null, for as long as the result is used.
    pub(crate) unsafe fn from_raw(library: &'static Library, handle: Handle) -> Result<Self> {
        let handle = if library.constants.family == Family::Mpich {
            handle as u32 as Handle
        } else {
            handle
        };
        if handle == library.constants.comm_null {
            return Err(Error::config("the communicator is MPI_COMM_NULL"));
        }
        // SAFETY: the caller vouches for the handle, and each call writes one `int`.
        let (is_inter, rank, size) = unsafe {
            (
                library.query(|mpi, flag| (mpi.MPI_Comm_test_inter)(handle, flag))? != 0,
                library.query(|mpi, rank| (mpi.MPI_Comm_rank)(handle, rank))? as usize,
                library.query(|mpi, size| (mpi.MPI_Comm_size)(handle, size))? as usize,
            )
        };
        if is_inter {
            return Err(Error::config(
                "a world cannot be made of an intercommunicator: merge it first",
            ));
        }
        Ok(Self { library, handle, rank, size })
    }

    /// One whose messages meet no others, and whose errors are returned. Collective.
    pub(crate) fn duplicate(&self, limit: Duration) -> Result<Self> {
        let (mut copy, mut request) = (Box::new(0), 0);
        // SAFETY: `finish` keeps the place for the new handle until the request is complete.
        let start =
            |mpi: &Functions| unsafe { (mpi.MPI_Comm_idup)(self.handle, &mut *copy, &mut request) };
        self.library.call(start)?;
        let handle = *self.finish(request, copy, limit)?;
        let errors_return = self.library.constants.errors_return;
        // SAFETY: the communicator is new, and the handler predefined.
        self.library.call(|mpi| unsafe { (mpi.MPI_Comm_set_errhandler)(handle, errors_return) })?;
        Ok(Self { handle, ..*self })
    }

    /// For a [duplicate](Self::duplicate) on which no message is left. Another could later get its messages.
    pub(crate) fn free(mut self) {
        // SAFETY: `self` has the only copy of the handle.
        let _ = self.library.call(|mpi| unsafe { (mpi.MPI_Comm_free)(&mut self.handle) });
    }

    /// Collective.
    pub(crate) fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        let lengths = self.all_gather_equal((mine.len() as u32).to_le_bytes().into(), limit)?;
        let lengths = Vec::from_iter(
            lengths.as_chunks().0.iter().map(|&len| u32::from_le_bytes(len) as usize),
        );
        let mut padded = mine.to_vec();
        padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
        let stride = padded.len();
        let all = self.all_gather_equal(padded, limit)?;
        Ok(all.chunks(stride).zip(lengths).map(|(padded, len)| padded[..len].to_vec()).collect())
    }

    fn all_gather_equal(&self, mine: Vec<u8>, limit: Duration) -> Result<Vec<u8>> {
        let len = c_int::try_from(mine.len())
            .map_err(|_| Error::config("a gather is too long for MPI"))?;
        let (mut all, byte, mut request) =
            (vec![0; mine.len() * self.size], self.library.constants.byte, 0);
        // SAFETY: the lengths are the buffers', which `finish` keeps until the request is complete.
        self.library.call(|mpi| unsafe {
            (mpi.MPI_Iallgather)(
                mine.as_ptr(),
                len,
                byte,
                all.as_mut_ptr(),
                len,
                byte,
                self.handle,
                &mut request,
            )
        })?;
        Ok(self.finish(request, (mine, all), limit)?.1)
    }

    /// Gives back the request's `memory` once it is complete, and otherwise leaks it.
    fn finish<T>(&self, mut request: Handle, memory: T, limit: Duration) -> Result<T> {
        let (start, memory) = (Instant::now(), mem::ManuallyDrop::new(memory));
        // SAFETY: the request is active, and there is room for the flag and the status.
        while self.library.query(|mpi, flag| unsafe {
            (mpi.MPI_Test)(&mut request, flag, &mut Status::default())
        })? == 0
        {
            if start.elapsed() > limit {
                let message = format!(
                    "not all of MPI's ranks have joined within {limit:?} (LAMELLAR_START_SECONDS)"
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            thread::sleep((start.elapsed() / 64).min(Duration::from_millis(1)));
        }
        Ok(mem::ManuallyDrop::into_inner(memory))
    }
}
