"""Joining the ranks of an mpi4py communicator."""

import sys
from typing import Any

from . import _native
from ._job import join
from .errors import ConfigError


def join_communicator(comm: Any, backend: str | None) -> _native.Job:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm):
        raise TypeError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    if not mpi.Is_initialized() or mpi.Is_finalized() or comm == mpi.COMM_NULL:
        raise ConfigError("comm is COMM_NULL, or its MPI is not running")
    if mpi.Query_thread() != mpi.THREAD_MULTIPLE:
        # Only this thread may call MPI, and the runtime joins on another.
        return join(backend, (comm.Get_rank(), comm.Get_size()), comm.allgather)
    # After an interruption the runtime's thread may still use the duplicate, so it is then not freed.
    duplicate = comm.Dup()
    native = join(backend, communicator=mpi._handleof(duplicate))
    duplicate.Free()
    return native
