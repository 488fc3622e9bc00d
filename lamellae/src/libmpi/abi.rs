//! The binary interfaces of Open MPI and of the MPICH family, as far as they are used.

use std::ffi::{c_char, c_int, c_void};

use crate::sys::loader;

/// A pointer in Open MPI, and an `int` in MPICH. As an argument either takes one whole register or stack
/// slot, on little-endian x86-64 and AArch64, so one signature serves both. One that MPI writes starts as 0.
pub(crate) type Handle = usize;

pub(super) const SUCCESS: c_int = 0;
pub(super) const THREAD_SERIALIZED: c_int = 2;
pub(super) const THREAD_MULTIPLE: c_int = 3;
/// Room for any `MPI_MAX_ERROR_STRING` and `MPI_MAX_LIBRARY_VERSION_STRING`.
pub(super) const LONGEST_TEXT: usize = 8192;

/// Room for an `MPI_Status` of either family.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub(super) struct Status(pub(super) [c_int; 6]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    OpenMpi,
    Mpich,
}

pub(super) struct Constants {
    pub(super) family: Family,
    pub(super) comm_world: Handle,
    pub(super) comm_self: Handle,
    pub(super) comm_null: Handle,
    pub(super) byte: Handle,
    pub(super) errors_return: Handle,
    pub(super) any_source: c_int,
    /// The `int`s in a status, and where its source is. The tag and the error follow that.
    pub(super) status_len: usize,
    pub(super) source_at: usize,
}

impl Constants {
    pub(super) const MPICH: Self = Self {
        family: Family::Mpich,
        comm_world: 0x4400_0000,
        comm_self: 0x4400_0001,
        comm_null: 0x0400_0000,
        byte: 0x4c00_010d,
        errors_return: 0x5400_0001,
        any_source: -2,
        status_len: 5,
        source_at: 2,
    };

    /// `None` if the library is not Open MPI.
    pub(super) fn of_open_mpi(library: &libloading::os::unix::Library) -> Option<Self> {
        let address = |name| Some(loader::address(library, name).ok()?.expose_provenance());
        Some(Self {
            family: Family::OpenMpi,
            comm_world: address("ompi_mpi_comm_world")?,
            comm_self: address("ompi_mpi_comm_self")?,
            comm_null: address("ompi_mpi_comm_null")?,
            byte: address("ompi_mpi_byte")?,
            errors_return: address("ompi_mpi_errors_return")?,
            any_source: -1,
            status_len: 6,
            source_at: 0,
        })
    }
}

type CopyAttribute =
    unsafe extern "C" fn(Handle, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;
type DeleteAttribute = extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Functions {
            pub(super) fn load(library: &libloading::os::unix::Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of the MPI standard, and the library is never unloaded.
                unsafe { Ok(Self { $($name: loader::function(library, stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    MPI_Get_library_version(*mut c_char, *mut c_int);
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Initialized(*mut c_int);
    MPI_Finalized(*mut c_int);
    MPI_Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int);
    MPI_Query_thread(*mut c_int);
    MPI_Is_thread_main(*mut c_int);
    MPI_Finalize();
    MPI_Abort(Handle, c_int);
    MPI_Comm_create_keyval(CopyAttribute, DeleteAttribute, *mut c_int, *mut c_void);
    MPI_Comm_set_attr(Handle, c_int, *mut c_void);
    MPI_Comm_rank(Handle, *mut c_int);
    MPI_Comm_size(Handle, *mut c_int);
    MPI_Comm_test_inter(Handle, *mut c_int);
    MPI_Comm_idup(Handle, *mut Handle, *mut Handle);
    MPI_Comm_set_errhandler(Handle, Handle);
    MPI_Comm_free(*mut Handle);
    MPI_Iallgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, *mut Handle);
    MPI_Isend(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Irecv(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Improbe(c_int, c_int, Handle, *mut c_int, *mut Handle, *mut Status);
    MPI_Imrecv(*mut u8, c_int, Handle, *mut Handle, *mut Handle);
    MPI_Test(*mut Handle, *mut c_int, *mut Status);
    MPI_Testsome(c_int, *mut c_void, *mut c_int, *mut c_int, *mut Status);
    MPI_Get_count(*const Status, Handle, *mut c_int);
}
