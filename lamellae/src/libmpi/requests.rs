//! Sends and receives that are under way, with the memory that each uses.

use std::ffi::c_int;
use std::mem;

use super::Communicator;
use super::abi::{Family, Handle, Status};
use crate::contract::memory::Pages;
use crate::contract::{Error, LeasableBuffer, Result};

/// Memory that stays in place when it is moved.
pub(crate) enum Buffer {
    Bytes(Vec<u8>),
    Pages(Pages),
    Leasable(LeasableBuffer),
}

impl Buffer {
    fn as_raw(&mut self) -> Result<(*mut u8, c_int)> {
        let (start, len) = match self {
            Self::Bytes(bytes) => (bytes.as_mut_ptr(), bytes.len()),
            Self::Pages(pages) => (pages.as_ptr(), pages.len()),
            Self::Leasable(buffer) => (buffer.bytes_mut().as_mut_ptr(), buffer.bytes().len()),
        };
        Ok((start, len.try_into().map_err(|_| Error::config("MPI moves less than 2 GiB at once"))?))
    }
}

/// A message that has been matched, and must now be received.
pub(crate) struct Matched {
    pub(crate) source: usize,
    message: Handle,
}

pub(crate) struct Request<T> {
    pub(crate) pe: usize,
    pub(crate) purpose: T,
    pub(crate) buffer: Buffer,
    /// How many bytes a receive has got.
    pub(crate) len: usize,
    is_complete: bool,
    is_receive: bool,
}

impl<T> Request<T> {
    fn abandon(self) -> T {
        if !self.is_complete {
            // MPI may still use it.
            mem::forget(self.buffer);
        }
        self.purpose
    }
}

pub(crate) struct Requests<T> {
    communicator: Option<Communicator>,
    /// In the order of their start. Those that are complete have null handles.
    requests: Vec<Request<T>>,
    handles: Vec<Handle>,
    /// These are only for the arguments of one call.
    short_handles: Vec<c_int>,
    indices: Vec<c_int>,
    statuses: Vec<Status>,
}

impl<T> Requests<T> {
    /// Takes a duplicate.
    pub(crate) fn new(communicator: Communicator) -> Self {
        let (requests, handles, short_handles, indices, statuses) = Default::default();
        Self {
            communicator: Some(communicator),
            requests,
            handles,
            short_handles,
            indices,
            statuses,
        }
    }

    fn communicator(&self) -> Result<&Communicator> {
        self.communicator.as_ref().ok_or_else(|| Error::config("the communicator has been freed"))
    }

    pub(crate) fn send(
        &mut self,
        pe: usize,
        tag: c_int,
        mut buffer: Buffer,
        purpose: T,
    ) -> Result<()> {
        let ((start, len), mut request) = (buffer.as_raw()?, 0);
        let &Communicator { library, handle, .. } = self.communicator()?;
        // SAFETY: the buffer is kept, untouched, until the request is complete.
        library.call(|mpi| unsafe {
            (mpi.MPI_Isend)(
                start,
                len,
                library.constants.byte,
                pe as c_int,
                tag,
                handle,
                &mut request,
            )
        })?;
        self.push(request, pe, purpose, buffer, false);
        Ok(())
    }

    pub(crate) fn receive(
        &mut self,
        pe: usize,
        tag: c_int,
        mut buffer: Buffer,
        purpose: T,
    ) -> Result<()> {
        let ((start, len), mut request) = (buffer.as_raw()?, 0);
        let &Communicator { library, handle, .. } = self.communicator()?;
        // SAFETY: as in `send`.
        library.call(|mpi| unsafe {
            (mpi.MPI_Irecv)(
                start,
                len,
                library.constants.byte,
                pe as c_int,
                tag,
                handle,
                &mut request,
            )
        })?;
        self.push(request, pe, purpose, buffer, true);
        Ok(())
    }

    /// Matches a message with `tag` from any PE, if one has begun to arrive.
    pub(crate) fn probe(&mut self, tag: c_int) -> Result<Option<Matched>> {
        let &Communicator { library, handle, .. } = self.communicator()?;
        let (constants, mut message, mut status) = (&library.constants, 0, Status::default());
        // SAFETY: there is room for the flag, the handle and the status.
        let flag = library.query(|mpi, flag| unsafe {
            (mpi.MPI_Improbe)(constants.any_source, tag, handle, flag, &mut message, &mut status)
        })?;
        Ok((flag != 0).then(|| Matched { source: status.0[constants.source_at] as usize, message }))
    }

    pub(crate) fn receive_matched(
        &mut self,
        matched: Matched,
        mut buffer: Buffer,
        purpose: T,
    ) -> Result<()> {
        let (Matched { source: pe, mut message }, mut request) = (matched, 0);
        let ((start, len), library) = (buffer.as_raw()?, self.communicator()?.library);
        // SAFETY: as in `send`. The message has been matched, and is received once.
        library.call(|mpi| unsafe {
            (mpi.MPI_Imrecv)(start, len, library.constants.byte, &mut message, &mut request)
        })?;
        self.push(request, pe, purpose, buffer, true);
        Ok(())
    }

    fn push(&mut self, handle: Handle, pe: usize, purpose: T, buffer: Buffer, is_receive: bool) {
        self.handles.push(handle);
        self.requests.push(Request { pe, purpose, buffer, len: 0, is_complete: false, is_receive });
    }

    /// Notes which are complete.
    pub(crate) fn test(&mut self) -> Result<()> {
        let (library, count) = (self.communicator()?.library, self.handles.len());
        if count == 0 {
            return Ok(());
        }
        let (constants, is_mpich) = (&library.constants, library.constants.family == Family::Mpich);
        self.indices.resize(count, 0);
        self.statuses.resize(count, Status::default());
        self.short_handles.clear();
        self.short_handles
            .extend(self.handles.iter().filter(|_| is_mpich).map(|&handle| handle as c_int));
        let handles = if is_mpich {
            self.short_handles.as_mut_ptr().cast()
        } else {
            self.handles.as_mut_ptr().cast()
        };
        // SAFETY: each array has `count` items of at least the size that this MPI has.
        let completed = library.query(|mpi, completed| unsafe {
            (mpi.MPI_Testsome)(
                count as c_int,
                handles,
                completed,
                self.indices.as_mut_ptr(),
                self.statuses.as_mut_ptr(),
            )
        })?;
        for nth in 0..completed.max(0) as usize {
            let index = self.indices[nth] as usize;
            if is_mpich {
                self.handles[index] = self.short_handles[index] as u32 as Handle;
            }
            let request = &mut self.requests[index];
            request.is_complete = true;
            if request.is_receive {
                let status = self
                    .statuses
                    .as_ptr()
                    .cast::<c_int>()
                    .wrapping_add(nth * constants.status_len)
                    .cast();
                // SAFETY: MPI has written a status there, and the call writes one `int`.
                request.len = library
                    .query(|mpi, len| unsafe { (mpi.MPI_Get_count)(status, constants.byte, len) })?
                    as usize;
            }
        }
        Ok(())
    }

    /// Takes a complete one, unless an earlier one with its PE and its kind of purpose is not.
    pub(crate) fn take_complete(&mut self) -> Option<Request<T>> {
        let kind = |request: &Request<T>| (request.pe, mem::discriminant(&request.purpose));
        let index = (0..self.requests.len()).find(|&index| {
            let request = &self.requests[index];
            request.is_complete
                && self.requests[..index].iter().all(|earlier| kind(earlier) != kind(request))
        })?;
        self.handles.remove(index);
        Some(self.requests.remove(index))
    }

    pub(crate) fn purposes(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        self.requests.iter_mut().map(|request| (request.pe, &mut request.purpose))
    }

    /// Forgets those with `pe`, and returns their purposes. MPI cannot cancel a send, so their memory leaks.
    pub(crate) fn abandon(&mut self, pe: usize) -> Vec<T> {
        let mut pes = self.requests.iter().map(|request| request.pe);
        self.handles.retain(|_| pes.next() != Some(pe));
        self.requests.extract_if(.., |request| request.pe == pe).map(Request::abandon).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// For when no message is left, or can come. Later calls fail.
    pub(crate) fn free(&mut self) {
        if let Some(communicator) = self.communicator.take() {
            communicator.free();
        }
    }
}

impl<T> Drop for Requests<T> {
    fn drop(&mut self) {
        for request in self.requests.drain(..) {
            request.abandon();
        }
    }
}
