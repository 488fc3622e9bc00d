"""Making remote calls, and serving them. The native inbox decides which thread serves which call, and when."""

import functools
import itertools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import _native
from ._futures import Future, Operations
from ._pickling import Codec, Incoming, PackedException, loads
from .errors import Mismatch

SWITCH_INTERVAL = 0.0005
"""How soon a thread that computes must give the GIL to a call. Python's own default is ten times that."""

HEAD_START = 0.25
"""The most seconds for which the first call waits for the program to set the globals that it may use."""

Target = Callable[..., Any] | str | tuple[int, str]
"""A function, the name of one that every PE's script has, or an actor's id and the name of its method."""

CREATE, END = "<create>", "<end>"
"""In place of a method's name."""


def outcome_of(pe: int, parcel: Incoming) -> Any:
    """The result of a call on the PE with world rank `pe`. Raises its exception."""
    value, error = loads(parcel)
    if error is not None:
        raise PackedException(*error).unpack(pe)
    return value


class Calls:
    def __init__(self, job: _native.Job, codec: Codec, operations: Operations) -> None:
        self._job, self._codec, self._operations = job, codec, operations
        self._actors: dict[int, object] = {}
        self._threads: list[threading.Thread] = []
        self._held_until = 0.0
        self._actor_ids = itertools.count(job.world().my_pe << 40)

    def new_actor_id(self) -> int:
        return next(self._actor_ids)

    def call(self, pe: int, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return outcome_of(pe, self._send(pe, target, args, kwargs, False))

    def submit(self, pe: int, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        operation = self._send(pe, target, args, kwargs, True)
        return self._operations.track(operation, functools.partial(outcome_of, pe))

    def _send(self, pe: int, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any], background: bool) -> Any:
        actor = target[0] if isinstance(target, tuple) else None
        name = getattr(target, "__name__", "")
        if self._codec.shared.get(name) is target:
            target = name
        parcel = self._codec.dumps((target, args, kwargs))
        if self._job.needs_thread():
            self.start_thread()
        return self._job.call(pe, actor, parcel, background)

    def begin(self) -> None:
        """Serves calls beside a program, from when that first uses the job."""
        self._job.has_acted, self._held_until = False, time.monotonic() + HEAD_START
        # The second is started now, since Python 3.12 starts no thread from an exit hook.
        self.start_thread()
        self.start_thread()

    def start_thread(self) -> None:
        is_added = threading.Event()
        thread = threading.Thread(target=self.serve, args=(is_added.set,), name="lamellar-calls", daemon=True)
        thread.start()
        self._threads.append(thread)
        is_added.wait()

    def serve(self, on_added: Callable[[], object] = tuple) -> None:
        thread = self._job.add_thread()
        on_added()
        parcel = self._job.next_call(thread, None)
        while parcel is not None and not self._job.has_acted and time.monotonic() < self._held_until:
            time.sleep(0.001)
        if parcel is not None and sys.getswitchinterval() > SWITCH_INTERVAL:
            sys.setswitchinterval(SWITCH_INTERVAL)
        while parcel is not None:
            outcome = self._run(parcel)
            # A long argument is not kept until the next call.
            del parcel
            parcel = self._job.next_call(thread, outcome)

    def _run(self, parcel: Incoming) -> _native.Outcome:
        try:
            target, args, kwargs = loads(parcel)
            if isinstance(target, str):
                target = self._codec.shared[target]
            elif isinstance(target, tuple):
                target = self._method(*target)
            return _native.Outcome(self._codec.dumps((target(*args, **kwargs), None)))
        except BaseException as error:
            return _native.Outcome(self._codec.dumps((None, tuple(self._codec.pack(error)))))

    def _method(self, actor: int, name: str) -> Any:
        if name == CREATE:
            return functools.partial(self._create, actor)
        if actor not in self._actors:
            raise Mismatch("the actor has been ended")
        if name == END:
            return functools.partial(self._end, actor)
        return getattr(self._actors[actor], name)

    def _create(self, actor: int, factory: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        self._actors[actor] = factory(*args, **kwargs)

    def _end(self, actor: int) -> None:
        del self._actors[actor]

    def close(self, join: bool) -> None:
        self._job.stop_serving()
        if join:
            for thread in self._threads:
                thread.join()
        self._actors.clear()
