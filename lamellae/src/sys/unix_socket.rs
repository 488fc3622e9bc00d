//! Abstract Unix sockets that admit only this user. They leave no file behind.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use rustix::process::Pid;

use crate::sys::{CloseOnFork, random};

/// Listens under a fresh random name, which is returned too. The listener does not block.
pub(crate) fn listen() -> io::Result<(UnixListener, String)> {
    let name = format!("lamellar-{:032x}", u128::from_ne_bytes(random::bytes()?));
    Ok((listen_as(&name)?, name))
}

/// Fails if another socket has the `name`. The listener does not block.
pub(crate) fn listen_as(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A socket that only holds `name`, for [`is_reserved`].
pub(crate) fn reserve(name: &str) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.shutdown(std::net::Shutdown::Read)?;
    Ok(socket)
}

pub(crate) fn is_reserved(name: &str) -> bool {
    let connect = || UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?);
    connect().is_ok()
}

/// The next waiting connection of this user. Those of other users are closed unread.
pub(crate) fn accept(listener: &UnixListener) -> io::Result<Option<UnixStream>> {
    loop {
        match listener.accept() {
            Ok((stream, _)) if is_this_user(&stream)? => return Ok(Some(stream)),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }
    }
}

/// Connects to a listener of this user.
pub(crate) fn connect(name: &str) -> io::Result<CloseOnFork<UnixStream>> {
    let address = SocketAddr::from_abstract_name(name)?;
    let stream = CloseOnFork::open(|| UnixStream::connect_addr(&address))?;
    if !is_this_user(&stream)? {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user owns the socket",
        ));
    }
    Ok(stream)
}

// An abstract socket has no file permissions, so this check is all that keeps others out.
fn is_this_user(stream: &UnixStream) -> io::Result<bool> {
    Ok(credentials(stream.as_fd())?.uid == rustix::process::geteuid().as_raw())
}

/// The process at the other end, unless it is outside this one's PID namespace.
pub(crate) fn peer_process(socket: impl AsFd) -> Option<Pid> {
    Pid::from_raw(credentials(socket.as_fd()).ok()?.pid)
}

/// rustix's own call has no room for the id 0 of a peer in another PID namespace.
fn credentials(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and the struct holds only integers.
    let status = unsafe {
        let peer = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &mut len)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}
