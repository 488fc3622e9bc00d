//! TCP sockets that never block, raise no signal, and notice a host that has gone silent.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::sys::CloseOnFork;

/// A connection that ends when this process does, whatever children it has forked.
pub(crate) type Stream = CloseOnFork<TcpStream>;

/// Every PE of a large job may connect at once. The kernel cuts this to `somaxconn`.
const BACKLOG: i32 = 1 << 16;

fn open<T: AsFd + From<OwnedFd>>(address: SocketAddr) -> io::Result<CloseOnFork<T>> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    CloseOnFork::open(|| Ok(net::socket_with(family, SocketType::STREAM, flags, None)?.into()))
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<CloseOnFork<TcpListener>> {
    let socket = open(address)?;
    // A named port may still have connections of the last job that are timing out.
    sockopt::set_socket_reuseaddr(&socket, address.port() != 0)?;
    if address.is_ipv6() && address.ip().is_unspecified() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Starts to connect. If that fails later, a read says why.
pub(crate) fn dial(address: SocketAddr, silence: Duration) -> io::Result<Stream> {
    let stream = open(address)?;
    tune(&stream, silence)?;
    match net::connect(&stream, &address) {
        Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(stream),
        Err(error) => Err(error.into()),
    }
}

/// Makes the connection fail once its peer has been silent for `silence`. The peer's kernel answers
/// the probes, so a process that is busy or stopped does not count as silent.
pub(crate) fn tune(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    let interval = Duration::from_secs((silence.as_secs() / 5).clamp(1, 3600));
    sockopt::set_tcp_nodelay(stream, true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, interval)?;
    sockopt::set_tcp_keepintvl(stream, interval)?;
    let milliseconds = silence.as_millis().clamp(1, i32::MAX as u128);
    Ok(sockopt::set_tcp_user_timeout(stream, milliseconds as u32)?)
}

/// Removes the timeout of [`tune`] for unsent bytes, which a busy or stopped peer may leave waiting
/// for any time. Something else must then detect a silent host.
pub(crate) fn allow_back_pressure(stream: &TcpStream) -> io::Result<()> {
    Ok(sockopt::set_tcp_user_timeout(stream, 0)?)
}

/// Sets whether closing the socket resets the connection, in place of ending it in order.
pub(crate) fn reset_on_close(stream: &TcpStream, is_on: bool) -> io::Result<()> {
    Ok(sockopt::set_socket_linger(stream, is_on.then_some(Duration::ZERO))?)
}

/// The outcome of a read or write, with 0 for "not now". The end of the stream is an error.
pub(crate) fn progress(outcome: rustix::io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(Errno::AGAIN) => Ok(0),
        outcome => Ok(outcome?),
    }
}

/// Reads what there is into `room`, which is not empty.
pub(crate) fn read(stream: &TcpStream, room: &mut [u8]) -> io::Result<usize> {
    let received = retry_on_intr(|| net::recv(stream, &mut *room, RecvFlags::DONTWAIT));
    progress(received.map(|(len, _)| len))
}

/// Writes what fits of `bytes`, which is not empty.
pub(crate) fn write(stream: &TcpStream, bytes: &[u8]) -> io::Result<usize> {
    progress(retry_on_intr(|| net::send(stream, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)))
}

/// Whether all that was written has reached the peer's kernel, or never will. Closing a socket
/// that has unread bytes discards the rest.
#[allow(unsafe_code)]
pub(crate) fn is_delivered(stream: &TcpStream) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: the request writes one `int`, to a place that outlives the call.
    let failed = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut unacknowledged) };
    failed != 0 || unacknowledged == 0 || stream.peer_addr().is_err()
}

/// Whether the peer's host, or a firewall on the way, has closed or refused the connection.
pub(crate) fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(
        error.kind(),
        UnexpectedEof | ConnectionReset | ConnectionRefused | BrokenPipe | NotConnected
    )
}

/// Whether `error` shows that this process or host has run out of something.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::ADDRNOTAVAIL];
    Errno::from_io_error(error).is_some_and(|code| shortages.contains(&code))
}
