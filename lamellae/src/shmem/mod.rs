//! PEs as processes of one user on one host.
//!
//! PE 0 makes the shared memory, and hands it to the others over a Unix socket, along with a
//! lifeline to every PE.

mod descriptors;
mod lifeline;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::bootstrap::Bootstrap;
use crate::error::Context;
use crate::mesh::{Arena, Mesh};
use crate::{Error, ErrorKind, Lamellae, Result, unix_socket};
use lifeline::{Lifeline, Monitor};

/// Joins the other PEs of `job`, waiting up to `limit` at each step. Collective.
///
/// # Errors
/// A PE fails to join, or the system refuses memory or descriptors.
pub fn connect(job: &dyn Bootstrap, limit: Duration) -> Result<impl Lamellae + use<>> {
    let my_pe = job.my_pe();
    let lifeline = Lifeline::new().cannot("let peers watch this process")?;
    let (arena, lifelines) = match my_pe {
        0 => host(job, &lifeline, limit)?,
        _ => join(job, &lifeline, limit)?,
    };
    let reporter = arena.clone();
    let monitor = Monitor::start(lifelines, move |pe| reporter.report_death(pe, my_pe))
        .cannot("watch the other PEs")?;
    // SAFETY: the arena is new, and `host` has let one process claim each rank.
    Ok(unsafe { Mesh::new("shmem", arena, my_pe, (lifeline, monitor)) })
}

fn host(
    job: &dyn Bootstrap,
    lifeline: &Lifeline,
    limit: Duration,
) -> Result<(Arena, Vec<OwnedFd>)> {
    let arena = Arena::create(job.num_pes())?;
    let (listener, name) = unix_socket::listen().cannot("listen for the other PEs")?;
    job.all_gather(name.as_bytes(), limit)?;
    // After this round every PE's request is queued, so nothing below waits for an absent one.
    job.all_gather(&[], limit)?;

    let mut streams = Vec::new();
    let mut lifelines = vec![lifeline.as_fd().try_clone_to_owned().cannot("copy a descriptor")?];
    let guests = accept_guests(&listener, job.num_pes()).cannot("accept the other PEs")?;
    for (pe, guest) in guests.into_iter().enumerate().skip(1) {
        let (stream, lifeline) = guest.ok_or_else(|| {
            let message = format!(
                "PE {pe} did not reach PE 0, which may be out of descriptors (`ulimit -n`)"
            );
            Error::new(ErrorKind::PeerFailed, message).with_pe(pe)
        })?;
        streams.push(stream);
        lifelines.push(lifeline);
    }
    let shared: Vec<_> = lifelines.iter().map(AsFd::as_fd).chain([arena.file()]).collect();
    for (pe, mut stream) in (1..).zip(streams) {
        // The kernel limits descriptors in flight, so wait until each guest has taken its own.
        set_limit(&stream, limit)
            .and_then(|()| descriptors::send(&stream, &shared))
            .and_then(|()| stream.read_exact(&mut [0]))
            .map_err(|cause| lost(pe, &cause))?;
    }
    Ok((arena, lifelines))
}

/// The connection and lifeline of each PE that has asked to join.
fn accept_guests(
    listener: &UnixListener,
    num_pes: usize,
) -> io::Result<Vec<Option<(UnixStream, OwnedFd)>>> {
    let mut guests: Vec<_> = (0..num_pes).map(|_| None).collect();
    while let Some(mut stream) = unix_socket::accept(listener)? {
        stream.set_nonblocking(true)?;
        let mut rank = [0; size_of::<usize>()];
        let request = stream.read_exact(&mut rank).and_then(|()| descriptors::receive(&stream, 1));
        if let (Ok(mut lifeline), Some(seat @ None)) =
            (request, guests.get_mut(usize::from_le_bytes(rank)))
        {
            stream.set_nonblocking(false)?;
            *seat = Some((stream, lifeline.remove(0)));
        }
    }
    Ok(guests)
}

fn join(
    job: &dyn Bootstrap,
    lifeline: &Lifeline,
    limit: Duration,
) -> Result<(Arena, Vec<OwnedFd>)> {
    let names = job.all_gather(&[], limit)?;
    let lost_host = |cause| lost(0, &cause);
    let mut stream =
        unix_socket::connect(&String::from_utf8_lossy(&names[0])).map_err(lost_host)?;
    set_limit(&stream, limit)
        .and_then(|()| stream.write_all(&job.my_pe().to_le_bytes()))
        .and_then(|()| descriptors::send(&stream, &[lifeline.as_fd()]))
        .map_err(lost_host)?;
    job.all_gather(&[], limit)?;

    let mut lifelines = descriptors::receive(&stream, job.num_pes() + 1).map_err(lost_host)?;
    stream.write_all(&[0]).map_err(lost_host)?;
    let file = lifelines.remove(job.num_pes());
    Ok((Arena::open(file, job.num_pes())?, lifelines))
}

fn set_limit(stream: &UnixStream, limit: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(limit))?;
    stream.set_write_timeout(Some(limit))
}

fn lost(pe: usize, cause: &io::Error) -> Error {
    Error::new(ErrorKind::PeerFailed, format!("cannot share memory with PE {pe}: {cause}"))
        .with_pe(pe)
}
