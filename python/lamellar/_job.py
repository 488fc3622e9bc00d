"""What the teams, regions and actors of one job share in this process."""

import os
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from . import _native
from ._calls import Calls
from ._futures import Operations
from ._pickling import Codec, PeerPickler, loads
from .errors import ConfigError, Mismatch

Gather = Callable[[bytes], list[bytes]]
"""Gives what each PE has passed to it, in rank order."""

_jobs: weakref.WeakValueDictionary[bytes, "Job"] = weakref.WeakValueDictionary()


def join(
    backend: str | None,
    position: tuple[int, int] | None = None,
    gather: Gather | None = None,
    stalls: bool = True,
    communicator: int | None = None,
) -> _native.Job:
    """Joins the launcher's job or, given this PE's rank and the job's size, one whose PEs meet through `gather`."""
    year = 365 * 24 * 3600
    is_quiet = not stalls and not os.environ.get("LAMELLAR_STALL_SECONDS")
    starting = _native.Starting(position, backend, year if is_quiet else None, communicator)
    while isinstance(event := starting.next(), bytes):
        assert gather is not None
        starting.answer(gather(event))
    return event


class Job:
    def __init__(
        self, native: _native.Job, definitions: Mapping[str, object], pickler: type[PeerPickler] = PeerPickler
    ) -> None:
        """Collective. The `definitions` travel by name from now on, if every PE has them."""
        self.native = native
        self.world: Any = None
        self.has_left = False
        self.segments: weakref.WeakSet[Any] = weakref.WeakSet()
        try:
            self._id, is_alike = self._compare(sorted(definitions))
        except BaseException as error:
            native.abandon(f"could not join: {error!r}")
            raise
        self.codec = Codec(definitions if is_alike else {}, pickler)
        self.operations = Operations(native)
        self.calls = Calls(native, self.codec, self.operations)
        _jobs[self._id] = self

    def _compare(self, names: list[str]) -> tuple[bytes, bool]:
        """Gives the job's id, and whether all PEs have PE 0's `names`."""
        world, version = self.native.world(), sys.version_info[:2]
        mine = pickle.dumps((os.urandom(8), version, names))
        parcel = world.broadcast_object(mine, 0, False)
        id, first_version, first_names = loads(parcel)
        differences = bytearray([version != first_version, names != first_names])
        world.try_all_reduce(differences, "max")
        if differences[0]:
            here, there = ("{}.{}".format(*it) for it in (version, first_version))
            raise ConfigError(f"all PEs must run one minor version of Python: PE 0 has {there}, and this PE {here}")
        return id, not differences[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._id,)

    def run(self, outcome: Any, background: bool, convert: Callable[[Any], Any] | None = None) -> Any:
        """Completes a native call, which has given its `outcome` or, in the `background`, an operation."""
        if background:
            return self.operations.track(outcome, convert)
        return outcome if convert is None else convert(outcome)

    def shut_down(self) -> None:
        if self.has_left or self.native.is_forked:
            return
        if self.native.is_serving_here:
            raise Mismatch("shutdown was called inside a remote call, where it would wait for itself")
        try:
            for segment in list(self.segments):
                segment.close()
            self.operations.wait_for_all()
            self.native.shut_down()
        except BaseException as error:
            self.abandon(f"could not shut down: {error!r}")
            raise
        self._close(join=True)
        self.operations.raise_unseen()

    def abandon(self, reason: str) -> None:
        """Leaves at once. `reason` follows this PE's name in the errors of the others."""
        if not self.has_left and not self.native.is_forked:
            self.native.abandon(reason)
            # A call that is being served may never return.
            self._close(join=False)

    def _close(self, join: bool) -> None:
        self.has_left = True
        self.calls.close(join)
        self.operations.close(join)


def _find(id: bytes) -> Job:
    if job := _jobs.get(id):
        return job
    raise pickle.UnpicklingError("a team, actor, region or array can be unpickled only by a PE of its job")
