"""Leaving this process's jobs when its program ends or fails."""

import atexit
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import NoReturn

from . import _native
from ._job import Job
from ._pickling import text_of
from .errors import PeerFailed

_jobs: dict[Job, Callable[[], None]] = {}
"""In the order of their starts, each with the function that shuts it down."""

_printed: list[BaseException] = []
"""The exceptions that the interpreter need not print again."""

_exits: list[tuple[SystemExit, FrameType, int]] = []
"""The main thread's last `sys.exit`, with its outermost frame and the instruction which that was at."""


def watch(job: Job, shut_down: Callable[[], None]) -> None:
    """Has the interpreter's exit leave `job`, if nothing has by then."""
    for ended in [other for other in _jobs if other.has_left]:
        del _jobs[ended]
    _jobs[job] = shut_down
    _add_hooks()


def fail(job: Job, error: BaseException, is_printed: bool) -> None:
    """Leaves `job` at once, because of `error`."""
    if job.has_left or job.native.is_forked:
        return
    # A launcher may kill this PE as soon as another has exited, so the traceback cannot wait.
    if job.world.num_pes > 1 and not is_printed and not isinstance(error, SystemExit):
        _print_once(job.world.my_pe, error)
    _native.announce_failure("" if isinstance(error, PeerFailed) else reason_for(error))
    job.abandon(reason_for(error))


def report_at_exit(job: Job, error: BaseException) -> None:
    """For an error that nothing is left to catch. It would leave the exit code at 0."""
    text = "".join(traceback.format_exception(error.with_traceback(None))).rstrip()
    _native.fail_at_exit(f"PE {job.world.my_pe}: {text}")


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


@functools.cache
def _add_hooks() -> None:
    """Without a `with`, only these hooks see how the program has ended."""
    print_exception, exit = sys.excepthook, sys.exit

    def on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not any(error is printed for printed in _printed):
            print_exception(kind, error, trace)
        # Not left to the exit hook, which would first wait for threads that may be waiting for this PE.
        for job in [] if hasattr(sys, "ps1") else list(_jobs):
            fail(job, error, is_printed=True)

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
    uncaught = _uncaught()
    for job, shut_down in reversed(list(_jobs.items())):
        if uncaught is not None:
            fail(job, uncaught, is_printed=True)
            continue
        try:
            shut_down()
        except BaseException as error:
            report_at_exit(job, error)
