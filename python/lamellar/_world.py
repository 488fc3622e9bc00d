"""The world, and joining a job."""

import io
import os
import sys
from types import TracebackType
from typing import Self

from . import _endings, _native
from ._job import Job, join
from ._mpi import join_communicator
from ._pickling import script_definitions
from ._team import Team
from .errors import ConfigError, Mismatch, PeerFailed

_current: "World | None" = None


class World(Team):
    """All the PEs of a job, from `init` or as the argument of `run`'s function.

    Leaving its `with` block shuts it down, and an exception there ends the job. Without one, the interpreter's exit
    does the same.
    """

    backend: str
    """The transport in use, such as "shmem"."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, job.native.world())
        self.backend = job.native.backend
        self._depth = 0
        self._is_hidden = False
        job.world = self

    def quiesce(self) -> None:
        """Waits until every remote call has ended, with those that it has made in turn. Collective.

        Raises `UnseenFailure` if a future of this PE has failed, and nothing has asked for its result.
        """
        if self._job.native.is_serving_here:
            raise Mismatch("quiesce was called inside a remote call, where it would wait for itself")
        self._native.quiesce()
        self._job.operations.wait_for_all()
        self._job.operations.raise_unseen()

    def shutdown(self) -> None:
        """Serves calls until every PE has come here and all calls have ended, and leaves the job. Collective.

        Raises as `quiesce` does, or if a PE has failed and no `shrink` has left it out.
        """
        try:
            self._job.shut_down()
        except PeerFailed:
            if not self._is_hidden:
                raise

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._depth -= 1
        if self._depth > 0:
            return
        if error is None or _endings.is_clean_exit(error):
            self.shutdown()
        else:
            _endings.fail(self._job, error, is_printed=False)


def current() -> World | None:
    """The world of this process, while that runs."""
    is_running = _current is not None and not _current._job.has_left and not _current._job.native.is_forked
    return _current if is_running else None


def init(*, backend: str | None = None, comm: object = None) -> World:
    """Joins the job that `lamrun`, `mpirun`, `srun` or torchrun has started, or makes a job of one PE. Collective.

    While a world is running, this gives that one again. The `backend` overrides `LAMELLAR_BACKEND`. With an mpi4py
    communicator as `comm`, the PEs are its ranks, and MPI goes on after the world has shut down.
    """
    if running := current():
        if comm is not None:
            raise ConfigError("a world is already running: shut it down before making one of a communicator")
        running._is_hidden = False
        return running
    native = join(backend) if comm is None else join_communicator(comm, backend)
    # A process that this PE starts would otherwise try to claim its rank from `lamrun`.
    if "LAMELLAR_LAUNCHER" in os.environ:
        os.environ["LAMELLAR_LAUNCHER"] = "none"
    world = begin(native)
    _endings.watch(world._job, world.shutdown)
    return world


def init_hidden() -> World:
    """`init` for the package's own use. Until the program calls `init` too, the shutdown reports no death.

    The program could not `shrink` a world that it does not have.
    """
    if running := current():
        return running
    world = init()
    world._is_hidden = True
    return world


def begin(native: _native.Job) -> World:
    """Makes the world of this process, and starts to serve calls."""
    global _current
    world = _current = World(Job(native, script_definitions()))
    if world.num_pes > 1:
        write_by_line()
    world._job.calls.begin()
    return world


def write_by_line() -> None:
    """With more buffering a killed PE would lose its output, and with less the PEs' lines would mix."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.closed:
            stream.reconfigure(line_buffering=True, write_through=False)
