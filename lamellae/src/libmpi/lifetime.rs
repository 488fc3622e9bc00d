//! MPI's initialization and finalization, by the program or by us, and the threads that may call it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, Weak};
use std::time::Duration;
use std::{mem, ptr};

use super::abi::{Handle, SUCCESS, THREAD_MULTIPLE, THREAD_SERIALIZED};
use super::{Communicator, Library, finalized};
use crate::contract::{Context, Departure, Error, ErrorKind, Result};
use crate::sys::{Sender, channel, helper_thread};

/// Set if we have initialized MPI. It makes the thread that did so finalize it, and answer.
static FINALIZER: OnceLock<Sender<Sender<()>>> = OnceLock::new();

/// Whether another rank has failed, and so may exit without finalizing.
static HAS_FAILED_RANK: AtomicBool = AtomicBool::new(false);
/// Whether one has died or cannot be reached.
static HAS_LOST_RANK: AtomicBool = AtomicBool::new(false);

/// Something that has requests to finish.
pub(crate) trait BeforeFinalize: Send + Sync {
    /// MPI can still be called.
    fn before_finalize(&self);
}

/// # Errors
/// It has been finalized since.
pub(crate) fn is_initialized(library: &Library) -> Result<bool> {
    // SAFETY: both calls are allowed at any time and on any thread, and write one `int`.
    unsafe {
        if library.query(|mpi, flag| (mpi.MPI_Finalized)(flag))? != 0 {
            return Err(finalized());
        }
        Ok(library.query(|mpi, flag| (mpi.MPI_Initialized)(flag))? != 0)
    }
}

/// Collective. The call has no time limit of its own, so it runs on a thread that can be left behind.
/// MPI's threads inherit that one's blocked signals.
pub(crate) fn initialize(library: &'static Library, limit: Duration) -> Result<()> {
    let ((report, started), (finalizer, requests)) = (channel(), channel::<Sender<()>>());
    let run = move || {
        // SAFETY: the arguments of `main` may be null, and the level is one `int`.
        let level = library.query(|mpi, level| unsafe {
            (mpi.MPI_Init_thread)(ptr::null_mut(), ptr::null_mut(), THREAD_MULTIPLE, level)
        });
        let _ = report.send(level);
        if let Ok(answer) = requests.recv() {
            // SAFETY: this thread has initialized MPI, and `finalize` has stopped all other calls.
            unsafe { (library.functions.MPI_Finalize)() };
            let _ = answer.send(());
        }
    };
    helper_thread::spawn("lamellar-mpi", run).cannot("start a thread")?;
    let level = started.recv_timeout(limit).map_err(|_| {
        Error::new(
            ErrorKind::Timeout,
            format!("MPI_Init has not returned within {limit:?} (LAMELLAR_START_SECONDS): a rank is late, or has another \
                 LAMELLAR_BACKEND or LAMELLAR_MPI_LIBRARY, or finds no MPI library"),
        )
    })??;
    if level < THREAD_SERIALIZED {
        return Err(Error::config(
            "this MPI grants neither MPI_THREAD_SERIALIZED nor MPI_THREAD_MULTIPLE",
        ));
    }
    let _ = FINALIZER.set(finalizer);
    watch_finalization(library)
}

/// Finalizes MPI, which we have initialized, once every rank has come to that. Collective.
pub(crate) fn finalize(library: &'static Library, limit: Duration) {
    finish_users(library);
    // `MPI_Finalize` would spin while it waits, and some MPIs can hang in it.
    // Without glibc this process may be failing, which its launcher must get to see.
    let will_all_come = cfg!(target_env = "gnu") && !HAS_FAILED_RANK.load(SeqCst);
    let patience = if will_all_come { Duration::MAX } else { limit };
    let have_all_come = !HAS_LOST_RANK.load(SeqCst)
        && Communicator::world(library).and_then(|world| world.all_gather(&[], patience)).is_ok();
    *library.is_finalized.lock() = true;
    let (answer, answered) = channel();
    if have_all_come
        && FINALIZER.get().is_some_and(|it| it.send(answer).is_ok())
        && answered.recv_timeout(limit).is_err()
    {
        eprintln!(
            "lamellar: MPI_Finalize has not returned within {limit:?} (LAMELLAR_PEER_SECONDS), so this PE exits without it"
        );
        // SAFETY: a null stream means all of them. MPI's own exit hooks would race with that thread.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(0);
        }
    }
}

/// Keeps [`finalize`] from waiting for a rank that will not come.
pub(crate) fn note_departure(how: &Departure) {
    match how {
        Departure::Goodbye => {}
        Departure::Failed(_) if *how != Departure::died() => HAS_FAILED_RANK.store(true, SeqCst),
        _ => HAS_LOST_RANK.store(true, SeqCst),
    }
}

pub(crate) fn abort(library: &Library, code: u8) {
    // This thread holds the lock if MPI itself is ending the process, after a fatal error.
    let is_finalized = library.is_finalized.try_lock_for(Duration::from_secs(1));
    if is_finalized.as_deref() == Some(&false) {
        // SAFETY: the communicator is predefined.
        unsafe { (library.functions.MPI_Abort)(library.constants.comm_world, code.into()) };
    }
}

/// Whether we have initialized MPI.
pub(crate) fn is_ours() -> bool {
    FINALIZER.get().is_some()
}

/// Whether the runtime's threads may call MPI, while the program's do so too.
pub(crate) fn allows_any_thread(library: &Library) -> bool {
    is_ours() || thread_level(library).is_ok_and(|level| level == THREAD_MULTIPLE)
}

/// Whether this thread may call MPI, if no other does meanwhile.
pub(crate) fn allows_this_thread(library: &Library) -> bool {
    // SAFETY: any thread may ask once MPI is initialized, and the call writes one `int`.
    let is_main = library.query(|mpi, flag| unsafe { (mpi.MPI_Is_thread_main)(flag) });
    thread_level(library).is_ok_and(|level| level >= THREAD_SERIALIZED)
        || is_main.is_ok_and(|flag| flag != 0)
}

fn thread_level(library: &Library) -> Result<c_int> {
    // SAFETY: any thread may ask once MPI is initialized, and the call writes one `int`.
    library.query(|mpi, level| unsafe { (mpi.MPI_Query_thread)(level) })
}

/// Has `user` called as `MPI_Finalize` begins, whoever calls that.
pub(crate) fn add_user(library: &Library, user: Weak<dyn BeforeFinalize>) -> Result<()> {
    watch_finalization(library)?;
    if let Some(users) = &mut *library.users.lock() {
        users.retain(|user| user.strong_count() > 0);
        users.push(user);
    }
    Ok(())
}

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`.
fn watch_finalization(library: &Library) -> Result<()> {
    let mut users = library.users.lock();
    if users.is_none() {
        let state = ptr::from_ref(library).cast_mut().cast();
        // SAFETY: the callbacks have the standard's signatures, and a library lives for ever.
        unsafe {
            let key = library.query(|mpi, key| {
                (mpi.MPI_Comm_create_keyval)(copy_nothing, on_finalize, key, state)
            })?;
            library.call(|mpi| {
                (mpi.MPI_Comm_set_attr)(library.constants.comm_self, key, ptr::null_mut())
            })?;
        }
        *users = Some(Vec::new());
    }
    Ok(())
}

fn finish_users(library: &Library) {
    let users = library.users.lock().as_mut().map(mem::take).unwrap_or_default();
    for user in users.iter().filter_map(Weak::upgrade) {
        user.before_finalize();
    }
}

unsafe extern "C" fn copy_nothing(
    _: Handle,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a place for the flag.
    unsafe { is_copied.write(0) };
    SUCCESS
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: *mut c_void, library: *mut c_void) -> c_int {
    // SAFETY: `watch_finalization` has given MPI this pointer.
    let library = unsafe { &*library.cast::<Library>() };
    finish_users(library);
    *library.is_finalized.lock() = true;
    SUCCESS
}
