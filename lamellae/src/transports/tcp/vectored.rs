//! Reads and writes that go straight to and from exposed memory, which cannot be lent as a slice.

use std::io;
use std::marker::PhantomData;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use rustix::io::{Errno, retry_on_intr};

use crate::contract::memory::Pages;
use crate::net::socket;

/// The most spans in one write.
pub(super) const MAX_SPANS: usize = 16;

/// Bytes that the kernel may read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Span<'a>(libc::iovec, PhantomData<&'a [u8]>);

/// Bytes that the kernel may write.
#[repr(transparent)]
pub(super) struct SpanMut<'a>(libc::iovec, PhantomData<&'a mut [u8]>);

fn iovec(start: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: len }
}

fn tail(pages: &Pages, from: usize) -> libc::iovec {
    let len = pages.len().checked_sub(from).expect("the tail starts within the pages");
    iovec(pages.as_ptr().wrapping_add(from), len)
}

impl<'a> Span<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self(iovec(bytes.as_ptr().cast_mut(), bytes.len()), PhantomData)
    }

    pub(super) fn in_pages(pages: &'a Pages, from: usize) -> Self {
        Self(tail(pages, from), PhantomData)
    }
}

impl<'a> SpanMut<'a> {
    pub(super) fn of(bytes: &'a mut [u8]) -> Self {
        Self(iovec(bytes.as_mut_ptr(), bytes.len()), PhantomData)
    }

    pub(super) fn in_pages(pages: &'a Pages, from: usize) -> Self {
        Self(tail(pages, from), PhantomData)
    }
}

/// Writes what fits of `spans`, which are not all empty.
pub(super) fn write<'a>(
    stream: &TcpStream,
    spans: impl IntoIterator<Item = Span<'a>>,
) -> io::Result<usize> {
    let mut list = [Span::of(&[]); MAX_SPANS];
    let count = list.iter_mut().zip(spans).map(|(slot, span)| *slot = span).count();
    // SAFETY: a header of zeros is an empty message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (list.as_mut_ptr().cast(), count as _);
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: a `Span` is an `iovec` for memory that stays readable while it lives.
    finish(|| unsafe { libc::sendmsg(stream.as_raw_fd(), &message, flags) })
}

/// Reads what there is into `rooms`, in order. They are not both empty.
pub(super) fn read(stream: &TcpStream, rooms: [SpanMut<'_>; 2]) -> io::Result<usize> {
    // SAFETY: a `SpanMut` is an `iovec` for memory that may be written while it lives.
    finish(|| unsafe { libc::readv(stream.as_raw_fd(), rooms.as_ptr().cast(), 2) })
}

fn finish(call: impl Fn() -> isize) -> io::Result<usize> {
    let last_error = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    socket::progress(retry_on_intr(|| usize::try_from(call()).map_err(last_error)))
}
