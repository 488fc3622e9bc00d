"""The `Work` of a process group's call."""

import contextlib
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._futures import COMPLETION_THREAD, Future
from ..errors import Timeout

DRIVE_SECONDS = 0.02
"""Bounded, since a hook other than DDP's may mean its call to outlast the backward pass."""


class _Timeout(Timeout, RuntimeError):
    """Scripts for gloo catch `RuntimeError`."""


class Work(dist.Work):
    """A call that writes `tensors`. Without a `future` it has ended already."""

    def __init__(self, future: Future[Any] | None, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._future, self._tensors = future, tensors

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        if self._future is not None:
            try:
                self._future.result(timeout.total_seconds() or None)
            except TimeoutError as error:
                raise _Timeout(*error.args) from None
        return True

    def is_completed(self) -> bool:
        return self._future is None or self._future.done()

    def exception(self) -> Any:
        return self._future.exception() if self._future is not None and self._future.done() else None

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def _source_rank(self) -> int:
        assert self._future is not None
        return int(self._future.result())

    def source_rank(self) -> int:
        return self._source_rank()

    def get_future(self) -> torch.futures.Future[Any]:
        future, tensors = self._future, self._tensors
        # With its devices, torch orders what callbacks compute before the stream of whoever waits.
        devices: list[Any] = list({tensor.device for tensor in tensors if not tensor.is_cpu})
        ended: torch.futures.Future[Any] = torch.futures.Future(devices=devices)

        def give(_: object) -> list[torch.Tensor]:
            if future is not None:
                future.result()
            return tensors

        # A callback raises the failure. DDP would take one from `set_exception` for a list of tensors, and crash.
        outcome = ended.then(give)
        if future is None:
            ended.set_result(None)
        else:
            future.add_done_callback(lambda _: ended.set_result(None))
            _arrange_driver(future)
        return outcome


def _arrange_driver(future: Future[Any]) -> None:
    """A thread that waits for one of torch's futures only sleeps, so another must complete it."""

    def drive(seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            future.exception(seconds)

    if threading.current_thread().name == COMPLETION_THREAD:
        # A callback may wait, as PowerSGD's does, and would hold up the thread that completes futures.
        threading.Thread(target=drive, args=[None], name=COMPLETION_THREAD, daemon=True).start()
    elif torch._C._current_graph_task_id() != -1:
        # DDP waits at the end of the backward pass. To drive the call just before that saves three wake-ups.
        torch.autograd.Variable._execution_engine.queue_callback(lambda: drive(DRIVE_SECONDS))
