"""A pool of worker processes that outlives the death of some."""

import atexit
import collections
import concurrent.futures
import functools
import itertools
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from . import _worker
from ._calls import outcome_of
from ._futures import Future
from ._job import Job, join
from ._pickling import Codec, Incoming, Outgoing, WorkerPickler
from ._workers import GRACE, Setup, Workers, check_count, failure_of, usable_cores
from .errors import PeerFailed

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class _Task:
    parcel: Outgoing
    future: Future[Any]
    retries: int


class _PickledOnce:
    """The function of a `map`. Pickling and unpickling it would otherwise be most of a small task's cost."""

    def __init__(self, function: Callable[..., Any], data: bytes) -> None:
        self._function, self._data, self._token = function, data, os.urandom(8)

    def __call__(self, *args: object) -> Any:
        return self._function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _worker.load_once, (self._token, pickle.PickleBuffer(self._data))


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` of `max_workers` new processes, by default one for each core.

    Tasks may be lambdas, or functions from a notebook. If a worker dies, its task is run again on another, up to
    `retries` times, and then fails with `PeerFailed`. The dead are not replaced. Each worker first calls
    `initializer(*initargs)`. Workers get a copy of the globals that a task uses, and again whenever one has changed
    here. This process is PE 0 of the pool's job.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        retries: int = 1,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        backend: str | None = None,
    ) -> None:
        count = check_count(usable_cores() if max_workers is None else max_workers, "max_workers")
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be a whole number from 0, not {retries!r}")
        self._retries, self._pes = retries, range(1, count + 1)
        self._changed = threading.Condition()
        self._queue: collections.deque[_Task] = collections.deque()
        self._idle = list(reversed(self._pes))
        self._busy: dict[int, _Task] = {}
        self._is_shut_down = False
        self._workers = Workers()
        work = Codec({}, WorkerPickler).dumps_whole((initializer, tuple(initargs)))
        try:
            self._workers.start([Setup("serve", (pe, count + 1), backend, sys.argv, work) for pe in self._pes])
            # A task may take any time, so waiting for one is no stall.
            self._job = Job(join(backend, (0, count + 1), self._gather, stalls=False), {}, WorkerPickler)
        except BaseException:
            self._workers.kill()
            raise
        self._team = self._job.native.world()
        # Tasks keep their pool alive, so one that is dropped is idle.
        self._release = weakref.finalize(self, _release, self._job, self._workers)
        self._release.atexit = False
        _pools.add(self)

    def _gather(self, mine: bytes) -> list[bytes]:
        gathered = {0: mine}
        for pe, report in self._workers.reports():
            if report.kind != "gather":
                raise failure_of(pe, report)
            gathered[pe] = report.value
            if len(gathered) > len(self._pes):
                break
        answer = [part for _, part in sorted(gathered.items())]
        for pe in self._pes:
            self._workers.send(pe, answer)
        return answer

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedules `fn(*args, **kwargs)`. Arrays among the arguments must be left alone until the future is done."""
        if not callable(fn):
            raise TypeError(f"a {type(fn).__name__} cannot be called")
        if self._job.native.is_forked:
            raise RuntimeError("an executor cannot be used from a forked child")
        task = _Task(self._job.codec.dumps((fn, args, kwargs)), Future(), self._retries)
        with self._changed:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._queue.append(task)
        self._dispatch()
        return task.future

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """As the built-in `map`. Each task takes `chunksize` items, which is quicker if they are small."""
        if chunksize < 1:
            raise ValueError(f"chunksize must be at least 1, not {chunksize}")
        fn = _PickledOnce(fn, self._job.codec.dumps_whole(fn))
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout)
        items = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(items, chunksize)), [])
        return itertools.chain.from_iterable(super().map(functools.partial(_run_chunk, fn), chunks, timeout=timeout))

    def _dispatch(self) -> None:
        """Gives each idle worker a task. A worker has one at a time, so that none waits behind a long one."""
        while assigned := self._assign():
            pe, task = assigned
            if pe is None:
                task.future.set_exception(concurrent.futures.BrokenExecutor("every worker has died"))
                continue
            call: Future[Incoming]
            try:
                call = self._job.operations.track(self._job.native.call(pe, None, task.parcel, True))
            except MemoryError as error:
                call = Future()
                call.set_exception(error)
            call.add_done_callback(functools.partial(self._on_done, pe))

    def _assign(self) -> tuple[int | None, _Task] | None:
        """The next task that can be settled, and its worker if any is alive."""
        while True:
            with self._changed:
                while self._idle and self._team.has_failed(self._idle[-1]):
                    self._idle.pop()
                if not self._queue or (self._busy and not self._idle):
                    self._changed.notify_all()
                    return None
                task = self._queue.popleft()
                if not task.future.running() and not task.future.set_running_or_notify_cancel():
                    continue
                if not self._idle:
                    return None, task
                pe = self._idle.pop()
                self._busy[pe] = task
                return pe, task

    def _on_done(self, pe: int, call: concurrent.futures.Future[Incoming]) -> None:
        death, task = call.exception(), self._busy[pe]
        is_retried = isinstance(death, PeerFailed) and task.retries > 0 and not self._job.has_left
        if not is_retried:
            try:
                result = outcome_of(pe, call.result())
            except BaseException as error:
                task.future.set_exception(error)
            else:
                task.future.set_result(result)
        with self._changed:
            del self._busy[pe]
            self._idle.append(pe)
            if is_retried:
                task.retries -= 1
                self._queue.appendleft(task)
        self._dispatch()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the workers once they have done their tasks. An interruption while waiting kills them."""
        if self._job.native.is_forked:
            return
        with self._changed:
            self._is_shut_down = True
            waiting = [task.future for task in self._queue] if cancel_futures else []
        for future in waiting:
            future.cancel()
        if not wait:
            threading.Thread(target=self.shutdown, name="lamellar-executor").start()
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._queue and not self._busy)
                self._stop_workers()
        finally:
            self._end()

    def _stop_workers(self) -> None:
        while self._idle:
            self._job.calls.submit(self._idle.pop(), _worker.stop, (), {})
        for _ in self._workers.reports(GRACE):
            pass

    def _end(self) -> None:
        with self._changed:
            self._is_shut_down = True
            waiting = [task.future for task in self._queue]
            self._idle.clear()
        for future in waiting:
            future.cancel()
        self._release()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt) and not self._job.native.is_forked:
            self._end()
        else:
            self.shutdown()
        return False


def _release(job: Job, workers: Workers) -> None:
    if not job.native.is_forked:
        job.abandon("has shut its executor down")
        workers.kill()


_pools: weakref.WeakSet[Executor] = weakref.WeakSet()


@atexit.register
def _shut_down_all() -> None:
    for pool in list(_pools):
        pool.shutdown()


def _run_chunk(fn: Callable[..., T], chunk: list[tuple[Any, ...]]) -> list[T]:
    return list(itertools.starmap(fn, chunk))
