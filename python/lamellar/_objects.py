"""A team's collectives on pickled objects."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ._collectives import Collectives
from ._pickling import Incoming, Outgoing, loads


def _load_all(parcels: list[Incoming] | None) -> list[Any] | None:
    return None if parcels is None else [loads(parcel) for parcel in parcels]


class ObjectCollectives(Collectives):
    """The part of `Team` that has the collectives on objects. Each member gets a copy, of its own object too."""

    def broadcast_object(self, obj: object = None, src: int = 0, async_op: bool = False) -> Any:
        """Gives every member the `obj` of `src`."""
        with self._checking:
            src = self._rank(src)
            parcel = self._job.codec.dumps(obj) if src == self.my_pe else None
        return self._job.run(self._native.broadcast_object(parcel, src, async_op), async_op, loads)

    def gather_object(self, obj: object, dst: int = 0, async_op: bool = False) -> Any:
        """Gives `dst` a list of every member's `obj`, in rank order, and the others `None`."""
        with self._checking:
            dst, parcel = self._rank(dst), self._job.codec.dumps(obj)
        return self._job.run(self._native.gather_object(parcel, dst, async_op), async_op, _load_all)

    def all_gather_object(self, obj: object, async_op: bool = False) -> Any:
        """Gives every member a list of every member's `obj`, in rank order."""
        return self._all_gather_object(obj, _load_all, async_op)

    def scatter_object(self, objs: Sequence[object] | None = None, src: int = 0, async_op: bool = False) -> Any:
        """Gives each member its own of the `objs` of `src`."""
        with self._checking:
            src = self._rank(src)
            parcels = self._dump_each(objs) if src == self.my_pe else []
        return self._job.run(self._native.scatter_object(parcels, src, async_op), async_op, loads)

    def all_to_all_object(self, objs: Sequence[object], async_op: bool = False) -> Any:
        """Sends each member its own of `objs`, and gives a list of what each sent, in rank order."""
        with self._checking:
            parcels = self._dump_each(objs)
        return self._job.run(self._native.all_to_all_object(parcels, async_op), async_op, _load_all)

    def all_reduce_object(
        self, obj: object, op: Callable[[Any, Any], Any] = operator.add, async_op: bool = False
    ) -> Any:
        """Gives every member all members' objects, combined in rank order. Each gathers them all to do so."""
        return self._all_gather_object(obj, lambda parcels: functools.reduce(op, map(loads, parcels)), async_op)

    def scan_object(self, obj: object, op: Callable[[Any, Any], Any] = operator.add, async_op: bool = False) -> Any:
        """As `all_reduce_object`, over the ranks up to and including this one."""

        def combine(parcels: list[Incoming]) -> Any:
            return functools.reduce(op, map(loads, parcels[: self.my_pe + 1]))

        return self._all_gather_object(obj, combine, async_op)

    def exclusive_scan_object(
        self, obj: object, op: Callable[[Any, Any], Any] = operator.add, identity: object = 0, async_op: bool = False
    ) -> Any:
        """As `all_reduce_object`, over the lower ranks. Rank 0 gets `identity`."""

        def combine(parcels: list[Incoming]) -> Any:
            return functools.reduce(op, map(loads, parcels[: self.my_pe])) if self.my_pe else identity

        return self._all_gather_object(obj, combine, async_op)

    def _all_gather_object(self, obj: object, convert: Callable[[list[Incoming]], Any], async_op: bool) -> Any:
        with self._checking:
            parcel = self._job.codec.dumps(obj)
        return self._job.run(self._native.all_gather_object(parcel, async_op), async_op, convert)

    def _dump_each(self, objs: Sequence[object] | None) -> list[Outgoing]:
        if objs is None or len(objs) != self.num_pes:
            raise ValueError(f"`objs` must have an object for each of {self.num_pes} PEs")
        return [self._job.codec.dumps(obj) for obj in objs]
