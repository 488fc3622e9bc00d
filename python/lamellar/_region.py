"""Memory that other PEs put to, get from and update, without its owner's program taking part."""

import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._collectives import Work
from ._dtypes import Array, DTypeLike, convert_plain, dtype_name, is_plain, item_size, numpy_dtype, view
from ._pieces import run_in_pieces
from ._staging import ArrayLike, prepare
from ._team import Team
from .errors import OutOfBounds, OutOfMemory

os.register_at_fork(before=_native.note_fork)


def checked_length(length: int, size: int) -> int:
    length = operator.index(length)
    if length < 0:
        raise ValueError(f"the length must not be negative, but is {length}")
    if length * size >= 1 << 62:
        raise OutOfMemory(f"{length} items are more than any memory")
    return length


class Region:
    """The same number of items on each member of a team, from `Team.region`. It can be pickled for any member.

    Once a put or an atomic has returned, whatever is ordered after that sees it: a barrier, a message or a call.
    Accesses that race give unspecified values. Atomics need items of 32 or 64 bits, and give the previous value.
    """

    def __init__(self, team: Team, native: _native.Region, length: int, dtype: str) -> None:
        self._team, self._native, self._length, self._dtype = team, native, length, dtype
        self._item_size = item_size(dtype)

    @classmethod
    def _make(cls, team: Team, length: int, dtype: DTypeLike) -> "Region":
        with team._checking:
            name = dtype_name(dtype)
            length = checked_length(length, item_size(name))
        native = _native.Region(team._native, length * item_size(name), f"a region of {length} × {name}")
        return cls(team, native, length, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._team, self._native.id, self._length, self._dtype)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<lamellar.Region of {self._length} × {self._dtype}>"

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._dtype)

    @property
    def local(self) -> Array:
        """This PE's items, with no copy. The view outlives the region and the job."""
        return view(self._native.local(), self._dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if self._dtype != "bfloat16":
            return self.local.__dlpack__(**options)
        capsule = view(self._native.local(), "uint16").__dlpack__(**options)
        _native.mark_as_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def _offset(self, at: int, count: int) -> int:
        at = operator.index(at)
        if not 0 <= at <= self._length - count:
            raise OutOfBounds(f"{count} items at {at} are out of bounds: the region has {self._length}")
        return at * self._item_size

    def put(self, pe: int, at: int, data: ArrayLike, async_op: bool = False) -> Work:
        """Copies `data` to position `at` on the member `pe`."""
        data = convert_plain(data, self._dtype) if is_plain(data) else data
        return self._access(self._native.put, pe, at, data, "data", async_op)

    def get(
        self, pe: int, at: int = 0, out: ArrayLike = None, *, count: int | None = None, async_op: bool = False
    ) -> Any:
        """Fills `out` from position `at` on the member `pe`, and gives it.

        Without `out`, gives a new array of `count` items, or of all from `at` on.
        """
        if out is None:
            self._offset(at, count or 0)
            out = np.empty(self._length - at if count is None else count, self.dtype)
        return self._access(self._native.get, pe, at, out, "out", async_op)

    def _access(self, native: Callable[..., Any], pe: int, at: int, array: ArrayLike, name: str, async_op: bool) -> Any:
        is_get = name == "out"
        staged = prepare(array, name, not is_get, is_get)
        if staged.buffer.dtype != self._dtype:
            raise TypeError(f"`{name}` holds {staged.buffer.dtype}, but must hold {self._dtype}")
        team, pe, offset = self._team, self._team._rank(pe), self._offset(at, staged.buffer.count)
        piece_bytes = team._native.piece_bytes
        if pe == team.my_pe and staged.buffer.overlaps(_native.Buffer(self._native.local())):
            staged = prepare(array, name, not is_get, is_get, must_copy=True)
        # An early piece must not overwrite the source of a later one.
        if pe == team.my_pe:
            piece_bytes = staged.buffer.count * self._item_size

        def call(piece: _native.Buffer, start: int, background: bool) -> Any:
            return native(pe, offset + start * self._item_size, piece, background)

        return run_in_pieces(team._job, piece_bytes, staged, call, async_op, False, array if is_get else None)

    def _update(self, action: str, pe: int, at: int, value: float, current: float = 0) -> Any:
        self._offset(at, 1)
        return self._native.update(self._dtype, action, (self._team._rank(pe), at), value, current)

    def load(self, pe: int, at: int) -> Any:
        """Reads one item atomically."""
        return self._update("load", pe, at, 0)

    def store(self, pe: int, at: int, value: float) -> None:
        """Sets one item atomically."""
        self._update("swap", pe, at, value)

    def swap(self, pe: int, at: int, value: float) -> Any:
        """Sets the item to `value`."""
        return self._update("swap", pe, at, value)

    def compare_exchange(self, pe: int, at: int, current: float, new: float) -> Any:
        """Sets the item to `new` if it has the bits of `current`."""
        return self._update("compare_exchange", pe, at, new, current)

    def fetch_add(self, pe: int, at: int, value: float) -> Any:
        """Adds `value` to the item. Integers wrap."""
        return self._update("fetch_add", pe, at, value)

    def fetch_min(self, pe: int, at: int, value: float) -> Any:
        """Sets the item to the smaller of it and `value`."""
        return self._update("fetch_min", pe, at, value)

    def fetch_max(self, pe: int, at: int, value: float) -> Any:
        """Sets the item to the larger of it and `value`."""
        return self._update("fetch_max", pe, at, value)

    def fetch_and(self, pe: int, at: int, value: int) -> Any:
        """Sets the item to its bitwise and with `value`."""
        return self._update("fetch_and", pe, at, value)

    def fetch_or(self, pe: int, at: int, value: int) -> Any:
        """Sets the item to its bitwise or with `value`."""
        return self._update("fetch_or", pe, at, value)

    def fetch_xor(self, pe: int, at: int, value: int) -> Any:
        """Sets the item to its bitwise exclusive or with `value`."""
        return self._update("fetch_xor", pe, at, value)

    def wait_until(self, at: int, comparison: str, value: float, *, writer: int | None = None) -> Any:
        """Sleeps until this PE's item compares so with `value`, as in `wait_until(0, ">=", 3)`, and gives it.

        Raises `PeerFailed` if any member fails or, given a `writer`, if that one does.
        """
        self._offset(at, 1)
        return self._native.wait_until(self._dtype, at, comparison, value, self._team._source(writer))


def _find(team: Team, id: int, length: int, dtype: str) -> Region:
    return Region(team, team._job.native.find(id), length, dtype)
