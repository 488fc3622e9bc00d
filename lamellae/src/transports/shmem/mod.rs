//! PEs as processes of one user on one host.
//!
//! The first PE makes the shared memory, and hands it to the others over a Unix socket, along with a
//! pidfd to every PE.

mod descriptors;
mod pidfd;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::bootstrap::HostExchange;
use crate::contract::{Bootstrap, Config, Context, Error, ErrorKind, ForkGuard, Lamellae, Result};
use crate::libmpi::lifetime;
use crate::rings::{Arena, Mesh};
use crate::sys::unix_socket;
use pidfd::{DeathWatcher, PidFd};

const NAME: &str = "shmem";

/// Joins the other PEs of `job`. Collective.
///
/// # Errors
/// A PE fails to join or is on another host, or the system refuses memory or descriptors.
pub fn connect(job: &dyn Bootstrap, config: &Config) -> Result<impl Lamellae + use<>> {
    let exchange = HostExchange::run(job, config, NAME)?;
    if let Some(pe) = exchange.first_on_second_host() {
        let message = format!(
            "the `shmem` backend serves one host, but PE {pe} is on another than PE 0: use `auto`"
        );
        return Err(Error::config(message).with_pe(pe));
    }
    connect_neighbours(&exchange).map(ForkGuard::new)
}

/// Joins the PEs of this host, which the mesh ranks among themselves. Collective over the job.
#[allow(unsafe_code)]
pub(crate) fn connect_neighbours(exchange: &HostExchange<'_>) -> Result<Mesh> {
    let pes = exchange.neighbours();
    let my_rank = pes.partition_point(|&pe| pe < exchange.job.my_pe());
    let pidfd = PidFd::new().cannot("let peers watch this process")?;
    let (arena, pidfds) = match my_rank {
        0 => serve(exchange, &pes, &pidfd)?,
        _ => join(exchange, &pes, my_rank, &pidfd)?,
    };
    let reporter = arena.clone();
    let watcher = DeathWatcher::start(pidfds, move |rank| reporter.report_death(rank, my_rank))
        .cannot("watch the other PEs")?;
    // SAFETY: the arena is new, and `serve` has let one process claim each rank.
    let mut mesh = unsafe { Mesh::new(NAME, arena, my_rank, Box::new((pidfd, watcher))) };
    // MPI may have started the job.
    mesh.on_departure = lifetime::note_departure;
    Ok(mesh)
}

fn serve(
    exchange: &HostExchange<'_>,
    pes: &[usize],
    pidfd: &PidFd,
) -> Result<(Arena, Vec<OwnedFd>)> {
    let limit = exchange.config.start_timeout;
    let arena = Arena::create(pes.len())?;
    let (listener, name) = unix_socket::listen().cannot("listen for the other PEs")?;
    exchange.job.all_gather(name.as_bytes(), limit)?;
    // After this round every PE's request is queued, so nothing below waits for an absent one.
    exchange.job.all_gather(&[], limit)?;

    let mut streams = Vec::new();
    let mut pidfds = vec![pidfd.as_fd().try_clone_to_owned().cannot("copy a descriptor")?];
    let clients = accept_clients(&listener, pes.len()).cannot("accept the other PEs")?;
    for (&pe, client) in pes.iter().zip(clients).skip(1) {
        let (stream, pidfd) = client.ok_or_else(|| {
            let message = format!(
                "PE {pe} did not reach PE {}, which may be out of descriptors (`ulimit -n`)",
                pes[0]
            );
            Error::new(ErrorKind::PeerFailed, message).with_pe(pe)
        })?;
        streams.push((pe, stream));
        pidfds.push(pidfd);
    }
    let shared: Vec<_> = pidfds.iter().map(AsFd::as_fd).chain([arena.file()]).collect();
    for (pe, mut stream) in streams {
        // The kernel limits descriptors in flight, so wait until each client has taken its own.
        set_limit(&stream, limit)
            .and_then(|()| descriptors::send(&stream, &shared))
            .and_then(|()| stream.read_exact(&mut [0]))
            .map_err(|cause| lost(pe, &cause))?;
    }
    Ok((arena, pidfds))
}

/// The connection and pidfd of each PE that has asked to join.
fn accept_clients(
    listener: &UnixListener,
    num_pes: usize,
) -> io::Result<Vec<Option<(UnixStream, OwnedFd)>>> {
    let mut clients: Vec<_> = (0..num_pes).map(|_| None).collect();
    while let Some(mut stream) = unix_socket::accept(listener)? {
        stream.set_nonblocking(true)?;
        let mut rank = [0; size_of::<usize>()];
        let request = stream.read_exact(&mut rank).and_then(|()| descriptors::receive(&stream, 1));
        if let (Ok(mut pidfd), Some(slot @ None)) =
            (request, clients.get_mut(usize::from_le_bytes(rank)))
        {
            stream.set_nonblocking(false)?;
            *slot = Some((stream, pidfd.remove(0)));
        }
    }
    Ok(clients)
}

fn join(
    exchange: &HostExchange<'_>,
    pes: &[usize],
    my_rank: usize,
    pidfd: &PidFd,
) -> Result<(Arena, Vec<OwnedFd>)> {
    let limit = exchange.config.start_timeout;
    let names = exchange.job.all_gather(&[], limit)?;
    let lost_server = |cause| lost(pes[0], &cause);
    let connection =
        unix_socket::connect(&String::from_utf8_lossy(&names[pes[0]])).map_err(lost_server)?;
    let mut stream = &*connection;
    set_limit(stream, limit)
        .and_then(|()| stream.write_all(&my_rank.to_le_bytes()))
        .and_then(|()| descriptors::send(stream, &[pidfd.as_fd()]))
        .map_err(lost_server)?;
    exchange.job.all_gather(&[], limit)?;

    let mut pidfds = descriptors::receive(stream, pes.len() + 1).map_err(lost_server)?;
    stream.write_all(&[0]).map_err(lost_server)?;
    let file = pidfds.remove(pes.len());
    Ok((Arena::open(file, pes.len())?, pidfds))
}

fn set_limit(stream: &UnixStream, limit: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(limit))?;
    stream.set_write_timeout(Some(limit))
}

fn lost(pe: usize, cause: &io::Error) -> Error {
    Error::new(ErrorKind::PeerFailed, format!("cannot share memory with PE {pe}: {cause}"))
        .with_pe(pe)
}
