"""Running a function on new PEs, with no launcher."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ._pickling import Codec, WorkerPickler
from ._workers import GRACE, Report, Setup, Workers, check_count, failure_of, usable_cores
from .errors import PeerFailed

T = TypeVar("T")


def run(
    main: Callable[..., T],
    pes: int | None = None,
    *,
    args: Iterable[object] = (),
    keep_going: bool | None = None,
    backend: str | None = None,
) -> list[T]:
    """Runs `main(world, *args)` on `pes` new processes, and gives their results in rank order.

    `pes` is by default `LAMELLAR_PES`, or the number of cores. The script is not run again, so it needs no
    `if __name__ == "__main__"`, and this works in a notebook. Each PE gets a copy of what `main` refers to.

    The first exception or death ends the job, and is raised here with its traceback. With `keep_going`
    (`LAMELLAR_KEEP_GOING`) the others run on, and the list has the exception in the place of each PE that failed.
    """
    if pes is None:
        pes = int(os.environ.get("LAMELLAR_PES", "").strip() or usable_cores())
    check_count(pes, "the number of PEs")
    if keep_going is None:
        keep_going = os.environ.get("LAMELLAR_KEEP_GOING", "").strip().lower() in ("on", "1", "true")
    if not callable(main):
        raise TypeError(f"`main` must be a function, not a {type(main).__name__}")
    work = Codec({}, WorkerPickler).dumps_whole((main, tuple(args)))
    workers, outcomes = Workers(), _Outcomes()
    try:
        workers.start([Setup("run", (pe, pes), backend, sys.argv, work) for pe in range(pes)])
        _supervise(workers, pes, outcomes, keep_going)
    finally:
        workers.kill()
    failures = outcomes.failures
    if failures and not (keep_going and outcomes.results):
        raise outcomes.cause()
    return [failures[pe] if pe in failures else pickle.loads(outcomes.results[pe]) for pe in range(pes)]  # type: ignore[misc]


class _Outcomes:
    def __init__(self) -> None:
        self.results: dict[int, bytes] = {}
        self.failures: dict[int, BaseException] = {}
        """In the order in which they were learned."""

    def add(self, pe: int, report: Report) -> None:
        if report.kind == "returned":
            self.results[pe] = report.value
        elif pe not in self.failures and not (pe in self.results and report == ("exited", 0)):
            self.failures[pe] = failure_of(pe, report)

    def cause(self) -> BaseException:
        """The first failure that is not only the result of another PE's."""
        own = (error for pe, error in self.failures.items() if not _blames_another(pe, error))
        return next(own, next(iter(self.failures.values())))


def _blames_another(pe: int, error: Any) -> bool:
    return isinstance(error, PeerFailed) and error.pe != pe


def _supervise(workers: Workers, pes: int, outcomes: _Outcomes, keep_going: bool) -> None:
    gathered: dict[int, bytes] = {}
    for pe, report in workers.reports():
        if report.kind == "gather":
            gathered[pe] = report.value
        else:
            outcomes.add(pe, report)
        if len(gathered) == pes:
            answer = [gathered.pop(pe) for pe in range(pes)]
            for pe in range(pes):
                workers.send(pe, answer)
        # A gather can never end once a PE has failed.
        if outcomes.failures and gathered:
            return
        if outcomes.failures and not keep_going:
            break
    for pe, report in workers.reports(GRACE):
        if report.kind == "gather":
            return
        outcomes.add(pe, report)
