"""Arrays whose elements are dealt out to the members of a team."""

import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _native
from ._dtypes import Array, DTypeLike, check_range, convert_plain, dtype_name, is_plain, view
from ._native import Buffer
from ._region import checked_length
from ._staging import ArrayLike
from ._team import Team
from .errors import FileError, InvalidData, OutOfBounds

_PIECE = 1 << 17
"""The elements that iteration fetches at a time."""


_SAVED_TYPES = {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)}
"""NumPy's names, by those in a checkpoint."""


def _element_type(dtype: DTypeLike) -> str:
    name = dtype_name(dtype)
    if name in ("bool", "float16", "bfloat16") or np.dtype(name).kind == "c" or np.dtype(name).itemsize > 8:
        raise TypeError(f"an array holds integers, float32 or float64, not {name}")
    return name


def _run_length(distribution: str | int) -> int | None:
    """The elements that go to each member in turn, or `None` for one run each."""
    names = {"block": None, "cyclic": 1}
    run = names.get(distribution, 0) if isinstance(distribution, str) else operator.index(distribution)
    if run is not None and not 0 < run < 1 << 62:
        raise ValueError(f'the distribution must be "block", "cyclic" or a length above 0, not {distribution!r}')
    return run


def _contiguous(array: Array) -> Array:
    return np.require(array, requirements=("C_CONTIGUOUS", "ALIGNED"))


def _as_numpy(value: ArrayLike) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


class DistArray:
    """An array of one dimension that any member of its team can read and update. It can be pickled for any member.

    It is indexed as a NumPy array is, by an integer, a slice or an array of indices, and what that gives is a copy.
    Each element's update is atomic, and has been applied when the call returns. `a[i] += 1` is a read and a write, so
    use `add`. A call with many indices costs far less for each than a call with one.
    """

    def __init__(self, team: Team, native: _native.Array, dtype: str) -> None:
        self._team, self._native = team, native
        self.dtype: np.dtype[Any] = np.dtype(dtype)

    @classmethod
    def _make(cls, team: Team, length: int, dtype: DTypeLike, distribution: str | int) -> "DistArray":
        with team._checking:
            name = _element_type(dtype)
            length = checked_length(length, np.dtype(name).itemsize)
            run = _run_length(distribution)
        return cls(team, _native.Array(team._native, name, length, run), name)

    @classmethod
    def _join(cls, team: Team, items: ArrayLike) -> "DistArray":
        with team._checking:
            local = _as_numpy(items)
            name = _element_type(local.dtype)
            buffer = Buffer(_contiguous(local))
        return cls(team, _native.Array.from_local(team._native, buffer), name)

    @classmethod
    def _load(cls, team: Team, path: str | os.PathLike[str], distribution: str | int) -> "DistArray":
        with team._checking:
            path, run = os.fsdecode(path), _run_length(distribution)
        contents = _native.Array.describe(team._native, path)
        if contents is None:
            raise FileError(f"{path}: there is no checkpoint")
        kind, item_type = contents
        if kind != "array" or item_type not in _SAVED_TYPES:
            raise InvalidData(f"{path}: it holds {kind}<{item_type}>, and only an array of numbers can be loaded here")
        name = _SAVED_TYPES[item_type]
        return cls(team, _native.Array.load(team._native, name, path, run), name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the elements as a checkpoint in the folder `path`, for `load_array`. Collective.

        A kill or a full disk leaves the checkpoint that was there.
        """
        with self._team._checking:
            path = os.fsdecode(path)
        self._native.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._team, self._native.id, self.dtype.name)

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<lamellar.DistArray of {len(self)} × {self.dtype}>"

    @property
    def local(self) -> Array:
        """This PE's elements in the order of their indices, with no copy. Keep updates away by a barrier."""
        return view(self._native.local(), self.dtype.name)

    def local_indices(self) -> Array:
        """The indices of the elements of `local`."""
        indices = np.empty(len(self.local), np.int64)
        self._native.local_indices(Buffer(indices))
        return indices

    def locate(self, index: int) -> tuple[int, int]:
        """The member that has an element, and the element's position in that one's `local`."""
        return self._native.locate(int(self._wrapped(self._indices(index))))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and (span := range(len(self))[key]).step == 1:
            out = np.empty(len(span), self.dtype)
            self._native.get(span.start, Buffer(out))
            return out
        return self.gather(key)

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        if isinstance(key, slice) and (span := range(len(self))[key]).step == 1:
            data = np.broadcast_to(self._values(values), len(span))
            self._native.put(span.start, Buffer(_contiguous(data)))
        else:
            self.update("store", key, values)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _PIECE):
            yield from self[start : start + _PIECE]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a distributed array cannot be viewed without a copy; `local` is this PE's part")
        return np.asarray(self[:], dtype)

    def gather(self, indices: ArrayLike) -> Any:
        """The elements at `indices`, in the shape of those. `a[indices]` is the same."""
        indices = self._indices(indices)
        out = np.empty(indices.shape, self.dtype)
        self._with_indices(indices, lambda buffer: self._native.gather(buffer, Buffer(out)))
        return out[()]

    def add(self, indices: ArrayLike, values: ArrayLike = 1) -> None:
        """Adds one value, or one each, to the elements at `indices`. Every occurrence of an index counts."""
        self.update("sum", indices, values)

    def fetch_add(self, indices: ArrayLike, values: ArrayLike = 1) -> Any:
        """As `add`, and gives the previous values."""
        return self.fetch_update("sum", indices, values)

    def update(self, op: str, indices: ArrayLike, values: ArrayLike) -> None:
        """As `add`, by "sum", "subtract", "product", "min", "max", "band", "bor", "bxor" or "store"."""
        self._update(op, self._indices(indices), values, None)

    def fetch_update(self, op: str, indices: ArrayLike, values: ArrayLike) -> Any:
        """As `update`, and gives the previous values."""
        indices = self._indices(indices)
        previous = np.empty(indices.shape, self.dtype)
        self._update(op, indices, values, Buffer(previous))
        return previous[()]

    def reduce(self, op: str = "sum") -> Any:
        """Combines all the elements. It is not collective."""
        out = np.empty((), self.dtype)
        self._native.reduce(op, Buffer(out))
        return out[()]

    def _update(self, op: str, indices: Array, values: ArrayLike, previous: Buffer | None) -> None:
        values = self._values(values)
        if values.size != 1:
            values = np.broadcast_to(values, indices.shape)
        buffer = Buffer(_contiguous(values))
        self._with_indices(indices, lambda places: self._native.update(op, places, buffer, previous))

    def _values(self, values: ArrayLike) -> Array:
        if is_plain(values):
            return convert_plain(values, self.dtype.name)
        array = _as_numpy(values)
        check_range(array, self.dtype)
        # The owners may change `local` while the values are still being read.
        is_own = array.size > 1 and np.may_share_memory(array, self.local)
        return array.astype(self.dtype, casting="same_kind", copy=is_own)

    def _indices(self, key: Any) -> Array:
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        if isinstance(key, tuple):
            raise IndexError("a distributed array has one dimension")
        indices = _as_numpy(key)
        if indices.dtype == bool and indices.shape == (len(self),):
            return np.flatnonzero(indices)
        if indices.size and indices.dtype.kind not in "iu":
            raise IndexError(f"indices must be integers, or a mask of {len(self)} bools, not {indices.dtype}")
        is_own = indices.size > 1 and np.may_share_memory(indices, self.local)
        indices = indices.astype(np.uint64 if indices.dtype.kind == "u" else np.int64, copy=is_own)
        return _contiguous(indices)

    def _with_indices(self, indices: Array, call: Callable[[Buffer], None]) -> None:
        # A call with a bad index changes nothing. So negative ones are looked for only then, which saves a pass.
        try:
            call(Buffer(indices))
        except OutOfBounds:
            if indices.min() >= 0:
                raise
        else:
            return
        call(Buffer(self._wrapped(indices)))

    def _wrapped(self, indices: Array) -> Array:
        if (lowest := indices.min()) < -len(self):
            raise OutOfBounds(f"index {lowest} is out of bounds: there are {len(self)} items")
        return np.where(indices < 0, indices + len(self), indices)


def _find(team: Team, id: int, dtype: str) -> DistArray:
    return DistArray(team, team._job.native.find(id), dtype)
