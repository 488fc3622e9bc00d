"""New processes that this one starts as PEs. They meet through it, over a socket pair each."""

import contextlib
import multiprocessing.connection
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .errors import PeerFailed

GRACE = 2.0
"""The seconds that the other workers get to end by themselves, once one has failed."""

# The path comes first, since this package may be found only through it. Nothing is left in `__main__`.
_COMMAND = "__import__('sys').path[:] = __import__('sys').argv[3:]; __import__('lamellar._worker')._worker.main()"


class Setup(NamedTuple):
    """A worker's first message."""

    role: Literal["run", "serve"]
    position: tuple[int, int]
    """Its rank, and the job's size."""
    backend: str | None
    argv: list[str]
    work: bytes
    """A pickled function and its arguments: the main function, or an initializer."""


class Report(NamedTuple):
    """A worker's message."""

    kind: Literal["gather", "returned", "raised", "exited"]
    value: Any


def check_count(count: int, name: str) -> int:
    if not isinstance(count, int) or not 1 <= count <= 4096:
        raise ValueError(f"{name} must be a whole number from 1 to 4096, not {count!r}")
    return count


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


class Workers:
    def __init__(self) -> None:
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        """Those whose exit has not been reported."""
        self._connections: dict[int, multiprocessing.connection.Connection] = {}
        """Those that are still open."""

    def start(self, setups: list[Setup]) -> None:
        # The workers are no part of a job that this process is in.
        environment = os.environ | {"LAMELLAR_LAUNCHER": "none", "LAMELLAR_PES": ""}
        for setup in setups:
            pe = setup.position[0]
            self._connections[pe], theirs = multiprocessing.connection.Pipe()
            with theirs:
                self._processes[pe] = subprocess.Popen(
                    [sys.executable, "-c", _COMMAND, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                )
        for setup in setups:
            self.send(setup.position[0], setup)

    def send(self, pe: int, message: object) -> None:
        # If it has exited, `reports` tells of that.
        with contextlib.suppress(KeyError, BrokenPipeError, ConnectionResetError):
            self._connections[pe].send(message)

    def reports(self, limit: float | None = None) -> Iterator[tuple[int, Report]]:
        """Gives reports until every worker has exited, or `limit` seconds have passed."""
        deadline = None if limit is None else time.monotonic() + limit
        while self._processes and (deadline is None or time.monotonic() < deadline):
            # An exit is polled for, since a worker's forks may keep its socket open and its threads may outlast that.
            is_exit_near = len(self._connections) < len(self._processes)
            multiprocessing.connection.wait(list(self._connections.values()), 0.002 if is_exit_near else 0.1)
            for pe in list(self._processes):
                if report := self._next_report(pe):
                    yield pe, report

    def _next_report(self, pe: int) -> Report | None:
        code = self._processes[pe].poll()
        if connection := self._connections.get(pe):
            try:
                if connection.poll():
                    return Report(*pickle.loads(connection.recv_bytes()))
                if code is None:
                    return None
            except (EOFError, OSError):
                pass
            self._connections.pop(pe).close()
        if code is None:
            return None
        del self._processes[pe]
        return Report("exited", code)

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()
        for connection in self._connections.values():
            connection.close()
        self._connections.clear()
        self._processes.clear()


def failure_of(pe: int, report: Report) -> BaseException:
    """The exception for a worker that has raised, or has exited before its time."""
    if report.kind == "raised":
        raised: BaseException = report.value.unpack(pe)
        return raised
    code = report.value
    error = PeerFailed(
        f"PE {pe} was killed by {signal.Signals(-code).name}" if code < 0 else f"PE {pe} exited with code {code}"
    )
    error.pe = pe
    return error
