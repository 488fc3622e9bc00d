//! PMIx, for Open MPI's `mpirun` and `oshrun`, and for `srun --mpi=pmix`.

#[allow(unsafe_code)]
mod library;

use std::ffi::{CStr, CString};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use library::{Library, Session};

use super::external::{EXIT_LIMIT, Protocol, install};
use super::host_cache::HostCache;
use super::variables::{MAX_PES, Variables};
use crate::contract::{Bootstrap, Context, Error, ErrorKind, Result};
use crate::control::{Fields, name_pes, wire};
use crate::sys::{channel, helper_thread, loader};

const LIBRARY_VARIABLE: &str = "LAMELLAR_PMIX_LIBRARY";
/// How long to spend on finding out who is late.
const LATE_QUERY_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn library_name(variables: &Variables) -> &str {
    variables.text(LIBRARY_VARIABLE).unwrap_or("libpmix.so.2")
}

/// Whether the variables are those of `srun`, and not of a launcher inside it.
pub(super) fn is_slurms(variables: &Variables) -> bool {
    variables.text("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm."))
}

pub(super) fn join(variables: &Variables, limit: Duration) -> Result<Box<dyn Bootstrap>> {
    let name = library_name(variables);
    let library = Library::load(name).map_err(|error| {
        let cause = loader::message(&error);
        Error::config(format!(
            "PMIX_RANK is set, but the PMIx library cannot be loaded: {cause} (install libpmix2 on \
             Debian or pmix on Fedora, or set {LIBRARY_VARIABLE} to the launcher's libpmix.so)"
        ))
    })?;
    let greet = move || {
        let session = library.init()?;
        let size = session.of_job(c"pmix.job.size")?.number().map(|size| size as usize);
        let size = size.filter(|size| (session.rank() + 1..=MAX_PES).contains(size));
        Ok((session, size.ok_or_else(|| io::Error::other("the job's size is nonsense"))?))
    };
    let (session, num_pes) = within(limit, greet).cannot(format_args!(
        "reach the launcher that set PMIX_RANK through {name} ({LIBRARY_VARIABLE} names another \
         library)"
    ))?;
    let cache = HostCache::join(
        variables.text("PMIX_NAMESPACE").unwrap_or_default(),
        session.rank(),
        num_pes,
    );
    let (cache, is_slurm) = (Arc::new(cache.cannot("make a random number")?), is_slurms(variables));
    let pmix = Pmix { session, num_pes, round: 0, is_broken: false, is_slurm, cache };
    Ok(install(session.rank(), num_pes, pmix))
}

/// Waits until every rank's `MPI_Init` has returned, if MPI is a client of the shared PMIx library. Collective.
///
/// Under Slurm 22.05 with PMIx 4.2.2, a fence that collects no data holds only the ranks of one node. Open MPI ends
/// `MPI_Init` with such a fence, and crashes on a message that comes before its own has begun.
pub(super) fn wait_for_mpi_init(variables: &Variables, limit: Duration) -> Result<()> {
    let Some(library) = Library::present(library_name(variables)) else { return Ok(()) };
    let fence = move || {
        // The library counts its users, so MPI's connection is shared and stays open.
        let session = library.init()?;
        session.publish(c"lamellar.mpi", &[1])?;
        session.finalize();
        Ok(())
    };
    match within(limit, fence) {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(Error::new(
            ErrorKind::Timeout,
            format!("some ranks did not join within {limit:?} (LAMELLAR_START_SECONDS)"),
        )),
        outcome => outcome.cannot("wait for the other ranks through the launcher's PMIx"),
    }
}

/// Not every server honours a timeout, so calls run on a thread that can be left behind. The
/// library's own thread inherits its blocked signals.
fn within<T: Send + 'static>(
    limit: Duration,
    calls: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (tell, outcome) = channel();
    helper_thread::spawn("lamellar-pmix", move || drop(tell.send(calls())))?;
    outcome.recv_timeout(limit).map_err(|_| io::ErrorKind::TimedOut)?
}

struct Pmix {
    session: Session,
    num_pes: usize,
    round: u64,
    /// A gather has failed, and a thread may still be in it.
    is_broken: bool,
    is_slurm: bool,
    cache: Arc<HostCache>,
}

impl Pmix {
    fn exchange(&self, key: &CStr, mine: &[u8], limit: Duration) -> io::Result<Vec<Vec<u8>>> {
        let (session, num_pes, key) = (self.session, self.num_pes, key.to_owned());
        // The value carries its length, since a server may drop an empty one.
        let mine = wire::encode(&[], &[&self.cache.seal(mine)]);
        let (cache, round) = (self.cache.clone(), self.round);
        within(limit, move || {
            session.publish(&key, &mine)?;
            let fetch = |pe| {
                let value = session.of_rank(pe, &key)?;
                let part = value.bytes().and_then(|bytes| Some(Fields(bytes).bytes()?.to_vec()));
                part.ok_or_else(|| io::Error::other(format!("the value of PE {pe} is malformed")))
            };
            cache.read(round, limit / 2, || (0..num_pes).map(fetch).collect())
        })
    }

    /// The late PEs of this host. A server learns of other hosts only when a fence completes.
    fn late_on_this_host(&self, key: CString) -> io::Result<Vec<usize>> {
        let session = self.session;
        within(LATE_QUERY_LIMIT, move || {
            let peers = session.of_job(c"pmix.lpeers")?;
            let peers = peers.text().unwrap_or_default().split(',').flat_map(str::parse);
            let is_late =
                |&pe: &usize| pe != session.rank() && !session.has(pe, &key, LATE_QUERY_LIMIT);
            let mut late: Vec<_> = peers.filter(is_late).collect();
            crate::sort_by_number(&mut late, |&pe| pe as u64);
            Ok(late)
        })
    }
}

impl Protocol for Pmix {
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        let key = CString::new(format!("lamellar.{}", self.round)).expect("it has no zero byte");
        let outcome = self.exchange(&key, mine, limit);
        self.is_broken = outcome.is_err();
        if !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            return outcome.cannot("gather through the launcher's PMIx");
        }
        let timeout = |who: &str| {
            Error::new(ErrorKind::Timeout, format!("{who} did not join within {limit:?}"))
        };
        Err(match &self.late_on_this_host(key).unwrap_or_default()[..] {
            [] => timeout(&format!("some of the {} PEs", self.num_pes)),
            late => timeout(&name_pes(late)).with_pe(late[0]),
        })
    }

    fn on_exit(&mut self, code: u8) {
        let session = self.session;
        if code == 0 && !self.is_broken {
            let _ = within(EXIT_LIMIT, move || {
                session.finalize();
                Ok(())
            });
        } else if code != 0 && self.is_slurm {
            // Only Slurm needs an abort. Other launchers end the job, and keep its code and output.
            let _ = within(EXIT_LIMIT, move || {
                session.abort(code);
                Ok(())
            });
        }
    }
}
