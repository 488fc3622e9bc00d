"""Joining a job, and leaving it: in order, after an exception, or at the interpreter's exit."""

import atexit
import functools
import io
import os
import sys
import threading
import traceback
from types import FrameType, TracebackType
from typing import NoReturn, Self

from . import _native
from ._job import Job, join
from ._pickling import script_definitions, text_of
from ._team import Team
from .errors import Mismatch, PeerFailed

_current: "World | None" = None

_printed: list[BaseException] = []
"""The exceptions that the interpreter need not print again."""

_exits: list[tuple[SystemExit, FrameType, int]] = []
"""The main thread's last `sys.exit`, with its outermost frame and the instruction which that was at."""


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
        self._job.shut_down()

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._depth -= 1
        if self._depth > 0:
            return
        if error is None or is_clean_exit(error):
            self.shutdown()
        else:
            self._fail(error, is_printed=False)

    def _fail(self, error: BaseException, is_printed: bool) -> None:
        if self._job.has_left or self._job.native.is_forked:
            return
        # A launcher may kill this PE as soon as another has exited, so the traceback cannot wait.
        if self.num_pes > 1 and not is_printed and not isinstance(error, SystemExit):
            _print_once(self.my_pe, error)
        _native.announce_failure("" if isinstance(error, PeerFailed) else reason_for(error))
        self._job.abandon(reason_for(error))


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def reason_for(error: BaseException) -> str:
    """What follows the PE's name in the errors of the others."""
    first_line = text_of(error).partition("\n")[0]
    return f"raised {type(error).__name__}: {first_line}".removesuffix(": ")


def _print_once(pe: int, error: BaseException) -> None:
    if isinstance(error, PeerFailed):
        # Every other PE has one of these, and their tracebacks would bury the cause.
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(os.path.dirname(__file__))] or frames
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        text = f"lamellar: PE {pe} stopped{place} with PeerFailed: {error}\n"
    else:
        text = "".join(traceback.format_exception(error))
    sys.stderr.write(text)
    sys.stderr.flush()
    _printed.append(error)


def init(*, backend: str | None = None) -> World:
    """Joins the job that `lamrun`, `mpirun`, `srun` or torchrun has started, or makes a job of one PE. Collective.

    While a world is running, this gives that one again. The `backend` overrides `LAMELLAR_BACKEND`.
    """
    if _current is not None and not _current._job.has_left and not _current._job.native.is_forked:
        return _current
    native = join(backend)
    # A process that this PE starts would otherwise try to claim its rank from `lamrun`.
    if "LAMELLAR_LAUNCHER" in os.environ:
        os.environ["LAMELLAR_LAUNCHER"] = "none"
    _watch_endings()
    return begin(native)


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


@functools.cache
def _watch_endings() -> None:
    """Without a `with`, only these hooks see how the program has ended."""
    print_exception, exit = sys.excepthook, sys.exit

    def on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not any(error is printed for printed in _printed):
            print_exception(kind, error, trace)
        # Not left to the exit hook, which would first wait for threads that may be waiting for this PE.
        if _current is not None and not hasattr(sys, "ps1"):
            _current._fail(error, is_printed=True)

    @functools.wraps(exit)
    def note_exit(code: str | int | None = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            outermost = list(traceback.walk_stack(sys._getframe()))[-1][0]
            _exits[:] = [(SystemExit(code), outermost, outermost.f_lasti)]
        exit(code)

    sys.excepthook, sys.exit = on_exception, note_exit
    atexit.register(_leave)


def _uncaught() -> BaseException | None:
    """The failure that has ended the program, if that is known."""
    for error, outermost, instruction in _exits:
        # If it had been caught, the program would have gone on from there.
        if outermost.f_lasti == instruction and not is_clean_exit(error):
            return error
    # For a program that has put in its own `sys.excepthook` since.
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _leave() -> None:
    if _current is None:
        return
    if (uncaught := _uncaught()) is not None:
        _current._fail(uncaught, is_printed=True)
        return
    try:
        _current.shutdown()
    except BaseException as error:
        # An exception in an exit hook would leave the exit code at 0.
        text = "".join(traceback.format_exception(error.with_traceback(None))).rstrip()
        _native.fail_at_exit(f"PE {_current.my_pe}: {text}")
