"""Futures of the calls that go on in the background."""

import collections
import concurrent.futures
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from . import _native
from .errors import PeerFailed, UnseenFailure

T = TypeVar("T")

COMPLETION_THREAD = "lamellar-futures"


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited."""

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # Slow to import, and most programs never need it.

        return asyncio.wrap_future(self).__await__()

    def wait(self, timeout: float | None = None) -> T:
        """`result`, under torch's name for it."""
        return self.result(timeout)


Step = tuple[Future[Any], Callable[[Any], object]]
"""A future, and what to do with its result."""


class _DrivenFuture(Future[T]):
    """A thread that asks for the outcome drives the call itself, which is quicker than to be told."""

    def __init__(self, owner: "Operations") -> None:
        super().__init__()
        self._owner = owner
        self.set_running_or_notify_cancel()

    def drive(self, timeout: float | None) -> None:
        """Returns once the outcome is set, or another thread is about to set it."""
        raise NotImplementedError

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.drive(timeout)
        error = super().exception()
        self._owner.unseen.pop(self, None)
        return error

    def fail(self, error: BaseException, is_awaited: bool = True) -> None:
        # Every survivor learns of another PE's death anyway, and a receive may be left over at the end.
        if not isinstance(error, PeerFailed) or (is_awaited and error.pe == self._owner.my_pe):
            self._owner.unseen[self] = error
        self.set_exception(error)


class _InOrder(_DrivenFuture[Any]):
    """Ends after several futures, whose results it takes one by one. It has the last value, or the first failure."""

    def __init__(self, owner: "Operations", steps: list[Step], is_awaited: bool, at_end: Callable[[], object]) -> None:
        super().__init__(owner)
        self._is_awaited, self._at_end = is_awaited, at_end
        self._steps = collections.deque(steps)
        self._value: object = None
        self._error: BaseException | None = None
        self._advance()

    def drive(self, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        for future, _ in self._steps.copy():
            future.exception(None if deadline is None else deadline - time.monotonic())

    def _advance(self, _: object = None) -> None:
        while self._steps:
            future, take = self._steps[0]
            if not future.done():
                future.add_done_callback(self._advance)
                return
            self._steps.popleft()
            try:
                result = future.result()
                if self._error is None:
                    self._value = take(result)
            except BaseException as error:
                self._error = self._error or error
        try:
            self._at_end()
        except BaseException as error:
            self._error = self._error or error
        if self._error is None:
            self.set_result(self._value)
        else:
            self.fail(self._error, self._is_awaited)


class _OperationFuture(_DrivenFuture[T]):
    def __init__(self, owner: "Operations", operation: _native.Operation, convert: Callable[[Any], T] | None) -> None:
        super().__init__(owner)
        self._operation, self._convert = operation, convert

    def drive(self, timeout: float | None) -> None:
        if self.done():
            return
        if not self._operation.wait(timeout):
            raise TimeoutError(f"the call has not ended within {timeout} s")
        self.finish()

    def finish(self) -> None:
        """Sets the outcome, unless another thread is doing so."""
        claim = self, threading.get_ident()
        self._owner.finishing.add(claim)
        try:
            if entry := self._owner.running.pop(self._operation.id, None):
                self._settle(is_awaited=entry[1])
        finally:
            self._owner.finishing.discard(claim)

    def _settle(self, is_awaited: bool) -> None:
        convert, self._convert = self._convert, None
        try:
            value = self._operation.take()
            if convert is not None:
                value = convert(value)
        except BaseException as error:
            self.fail(error, is_awaited)
        else:
            self.set_result(value)


class Operations:
    """A job's background operations, and the thread that completes the futures that nobody waits for."""

    def __init__(self, job: _native.Job) -> None:
        self.running: dict[int, tuple[_OperationFuture[Any], bool]] = {}
        """By id: each future, and whether shutting down waits for it."""
        self.unseen: dict[Future[Any], BaseException] = {}
        self.finishing: set[tuple[Future[Any], int]] = set()
        """The futures whose callbacks may be running, each with its thread."""
        self.my_pe = job.world().my_pe
        self._job = job
        self._thread = threading.Thread(target=self._complete, name=COMPLETION_THREAD, daemon=True)
        self._thread.start()

    def track(
        self, operation: _native.Operation, convert: Callable[[Any], T] | None = None, is_awaited: bool = True
    ) -> Future[T]:
        future = _OperationFuture(self, operation, convert)
        self.running[operation.id] = future, is_awaited
        if not operation.continue_in_background():
            future.finish()
        return future

    def in_order(self, steps: list[Step], is_awaited: bool = True, at_end: Callable[[], object] = tuple) -> Future[Any]:
        """`at_end` runs before the outcome is set, also after a failure."""
        return _InOrder(self, steps, is_awaited, at_end)

    def cancel(self, future: Future[Any]) -> None:
        """Drops a tracked call, if it is still running."""
        assert isinstance(future, _OperationFuture)
        future.finish()
        self.unseen.pop(future, None)

    def _complete(self) -> None:
        while ids := self._job.next_completed():
            for id in ids:
                self._finish(id)

    def _finish(self, id: int) -> None:
        if entry := self.running.get(id):
            entry[0].finish()

    def wait_for_all(self) -> None:
        """Waits for all but the receives, which may never be matched, and for what their callbacks start."""
        while True:
            awaited = [future for future, is_awaited in list(self.running.values()) if is_awaited]
            for future in awaited:
                future.drive(None)
            if any(thread != threading.get_ident() for _, thread in list(self.finishing)):
                time.sleep(0.001)
            elif not any(is_awaited for _, is_awaited in list(self.running.values())):
                return

    def close(self, join: bool) -> None:
        """Call this once the job has been left. It fails the operations that are unfinished."""
        self._job.stop_completing()
        if join and self._thread is not threading.current_thread():
            self._thread.join()
        for id in list(self.running):
            self._finish(id)

    def raise_unseen(self) -> None:
        errors = [self.unseen.pop(future) for future in list(self.unseen)]
        if errors:
            more = f" (and {len(errors) - 1} more)" if errors[1:] else ""
            message = f"nothing asked for the result of a future that failed{more}: {errors[0]!r}"
            raise UnseenFailure(message) from errors[0]
