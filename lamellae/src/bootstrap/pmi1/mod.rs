//! PMI-1, for MPICH's `mpiexec` and `srun --mpi=pmi2`: one line each way, on an inherited socket.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod reply;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::sockopt::socket_type;

use super::external::{EXIT_LIMIT, Protocol, install};
use super::host_cache::HostCache;
use super::timed::{Timed, deadline_after};
use super::variables::{MAX_PES, Variables};
use crate::contract::{Bootstrap, Context, Error, ErrorKind, Result};
use crate::control::{Fields, LENGTH_BYTES, MAX_PAYLOAD, wire};
use crate::sys::close_on_fork;
use reply::Reply;

/// Servers cut a value at a space, and near 1,000 characters. So values are hex, in short pieces.
const PIECE_BYTES: usize = 256;
const LONGEST_LINE: u64 = 4096;

/// The socket that `PMI_FD` names. One that closes on `exec` cannot have been inherited: the
/// number is stale, and this process has used it for something else.
#[allow(unsafe_code)]
pub(super) fn inherited_socket(variables: &Variables) -> Option<BorrowedFd<'static>> {
    let number: RawFd = variables.text("PMI_FD")?.parse().ok()?;
    // SAFETY: this reads a descriptor's flags, and fails if it is not open.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    // SAFETY: the descriptor is open, and the launcher gave it to this process for its lifetime.
    let socket = (flags == 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })?;
    socket_type(socket).is_ok().then_some(socket)
}

pub(super) fn join(variables: &Variables, limit: Duration) -> Result<Box<dyn Bootstrap>> {
    let num_pes = variables.required("PMI_SIZE", 1..=MAX_PES, "PMI_FD")?;
    let my_pe = variables.required("PMI_RANK", 0..=num_pes - 1, "PMI_FD")?;
    let socket =
        inherited_socket(variables).ok_or_else(|| Error::config("PMI_FD has been closed"))?;
    fcntl_setfd(socket, FdFlags::CLOEXEC).cannot("keep PMI_FD from child processes")?;
    close_on_fork(socket);
    let is_slurm = variables.has("PMI_JOBID") && variables.has("SLURM_STEP_ID");
    let client = Pmi1::greet(socket, my_pe, num_pes, limit)
        .cannot("speak PMI-1 to the launcher on PMI_FD")?;
    Ok(install(my_pe, num_pes, Pmi1 { is_slurm, ..client }))
}

struct Server(BufReader<Timed<BorrowedFd<'static>>>);

impl Server {
    fn allow(&mut self, limit: Duration) {
        self.0.get_mut().deadline = deadline_after(limit);
    }

    /// Sends `cmd=request`, and passes a successful reply of the `expected` kind to `read`.
    fn ask<T>(
        &mut self,
        request: &str,
        expected: &str,
        read: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> io::Result<T> {
        self.0.get_mut().write_all(format!("cmd={request}\n").as_bytes())?;
        let mut line = Vec::new();
        if (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return Err(io::Error::other("it hung up"));
        }
        let reply = line.strip_suffix(b"\n").and_then(Reply::parse);
        reply.filter(|reply| reply.is_good(expected)).and_then(read).ok_or_else(|| {
            let start = String::from_utf8_lossy(&line[..line.len().min(100)]);
            io::Error::other(format!("it said {start:?} in place of a good {expected}"))
        })
    }

    fn tell(&mut self, request: &str, expected: &str) -> io::Result<()> {
        self.ask(request, expected, |_| Some(()))
    }

    /// Returns the name of the job's key-value store.
    fn greet(&mut self) -> io::Result<String> {
        self.tell("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        self.ask("get_maxes", "maxes", |reply| {
            (reply.get("vallen_max")?.parse::<usize>().ok()? > 2 * PIECE_BYTES).then_some(())
        })?;
        self.ask("get_my_kvsname", "my_kvsname", |reply| Some(reply.get("kvsname")?.to_owned()))
    }
}

struct Pmi1 {
    server: Server,
    store: String,
    my_pe: usize,
    num_pes: usize,
    /// Part of every key, since a key may be put only once.
    round: u64,
    is_slurm: bool,
    cache: Arc<HostCache>,
}

impl Pmi1 {
    fn greet(
        socket: BorrowedFd<'static>,
        my_pe: usize,
        num_pes: usize,
        limit: Duration,
    ) -> io::Result<Self> {
        let mut server = Server(BufReader::new(Timed::new(socket, limit)));
        let store = server.greet()?;
        let cache = Arc::new(HostCache::join(&store, my_pe, num_pes)?);
        Ok(Self { server, store, my_pe, num_pes, round: 0, is_slurm: false, cache })
    }

    fn place(&self, pe: usize, piece: usize) -> String {
        format!("kvsname={} key=lamellar-{}-{pe}-{piece}", self.store, self.round)
    }

    fn put(&mut self, mine: &[u8]) -> io::Result<()> {
        for (piece, bytes) in wire::encode(&[], &[mine]).chunks(PIECE_BYTES).enumerate() {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let request = format!("put {} value={hex}", self.place(self.my_pe, piece));
            self.server.tell(&request, "put_result")?;
        }
        Ok(())
    }

    fn get(&mut self, pe: usize) -> io::Result<Vec<u8>> {
        let mut encoded = Vec::new();
        loop {
            let request = format!("get {}", self.place(pe, encoded.len() / PIECE_BYTES));
            let piece = self.server.ask(&request, "get_result", |reply| reply.bytes())?;
            encoded.extend(&piece);
            match Fields(&encoded).size().filter(|&len| len <= 2 * MAX_PAYLOAD) {
                Some(len) if encoded.len() == LENGTH_BYTES + len => {
                    return Ok(encoded.split_off(LENGTH_BYTES));
                }
                Some(len) if encoded.len() < LENGTH_BYTES + len && piece.len() == PIECE_BYTES => {}
                _ => return Err(io::Error::other(format!("the value of PE {pe} is malformed"))),
            }
        }
    }

    fn exchange(&mut self, mine: &[u8], limit: Duration) -> io::Result<Vec<Vec<u8>>> {
        self.server.allow(limit);
        self.put(&self.cache.seal(mine))?;
        self.server.tell("barrier_in", "barrier_out")?;
        self.cache.clone().read(self.round, limit, || {
            // Every PE has joined. Restart the limit, so that a late one does not fail the others.
            self.server.allow(limit);
            (0..self.num_pes).map(|pe| self.get(pe)).collect()
        })
    }
}

impl Protocol for Pmi1 {
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        match self.exchange(mine, limit) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                let message = format!(
                    "some of the {} PEs did not join within {limit:?} (PMI-1 does not say which)",
                    self.num_pes
                );
                Err(Error::new(ErrorKind::Timeout, message))
            }
            outcome => outcome.cannot("gather through the launcher's PMI-1"),
        }
    }

    fn on_exit(&mut self, code: u8) {
        self.server.allow(EXIT_LIMIT);
        if code == 0 {
            let _ = self.server.tell("finalize", "finalize_ack");
        } else if self.is_slurm {
            // Only Slurm needs an abort. Other launchers end the job, and keep its code and output.
            let request = format!("cmd=abort exitcode={code}\n");
            let _ = self.server.0.get_mut().write_all(request.as_bytes());
        }
    }
}
