"""Turns an argument into a native buffer: in place if it is contiguous main memory, and otherwise through a copy.

Strided arrays and tensors on a GPU take the same path.
"""

import contextlib
from typing import Any

from ._libraries import NumPyArray, Tensor, Wait, identify, is_tensor
from ._native import Buffer

ArrayLike = Any
"""Anything with the buffer protocol or DLPack."""


class Staged:
    """An argument that is used in place."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def load(self, end: int, next_end: int = 0) -> None:
        """Makes the buffer hold the items up to `end`, and begins to copy those up to `next_end`."""

    def store(self, end: int) -> None:
        """Begins to copy back the items up to `end`, which a call has written."""

    def finish(self, result: Any = None) -> Any:
        """Completes the copies back, and gives `result`."""
        return result


class _Copied(Staged):
    """Copies go by rows of the first dimension, which are the items themselves if the array is contiguous."""

    def __init__(self, source: NumPyArray | Tensor, is_read: bool, is_written: bool) -> None:
        self._source = source
        self._rows, host = source.prepare_copies()
        buffer = host.export()
        assert buffer is not None
        super().__init__(buffer)
        self._host, self._row_len = host.array, buffer.count // max(1, len(self._rows)) or 1
        self._loaded = 0 if is_read else len(self._rows)
        self._stored = 0 if is_written else len(self._rows)
        # Copies end in order, so to wait for the last is to wait for all.
        self._last_load: Wait = tuple
        self._last_store: Wait = tuple

    def load(self, end: int, next_end: int = 0) -> None:
        self._begin_load(end)
        self._last_load()
        self._begin_load(next_end)

    def _begin_load(self, end: int) -> None:
        rows = slice(self._loaded, -(-end // self._row_len))
        if rows.stop > rows.start:
            self._last_load, self._loaded = self._source.copy(self._host[rows], self._rows[rows]), rows.stop

    def store(self, end: int) -> None:
        rows = slice(self._stored, end // self._row_len)
        if rows.stop > rows.start:
            self._last_store, self._stored = self._source.copy(self._rows[rows], self._host[rows]), rows.stop

    def finish(self, result: Any = None) -> Any:
        self.store(self.buffer.count)
        self._last_store()
        return result


def _export_foreign(value: ArrayLike) -> Buffer | None:
    """The memory of a contiguous DLPack array of any library. NumPy would refuse bfloat16."""
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__()
    with contextlib.suppress(BufferError):
        return Buffer.from_dlpack(capsule, None)
    return None


def _stage(value: ArrayLike, is_read: bool, is_written: bool, must_copy: bool) -> Staged:
    if not must_copy and not is_tensor(value):
        with contextlib.suppress(TypeError, ValueError, BufferError):
            return Staged(Buffer(value))
        is_foreign = hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__")
        if is_foreign and (buffer := _export_foreign(value)):
            return Staged(buffer)
    source = identify(value)
    if (buffer := source.export()) and not must_copy:
        return Staged(buffer)
    if is_written and not source.is_writable:
        raise ValueError("it is read-only")
    return _Copied(source, is_read, is_written)


def prepare(
    value: ArrayLike, name: str, is_read: bool = True, is_written: bool = False, must_copy: bool = False
) -> Staged:
    """Stages `value`, but loads nothing yet. `name` is the parameter's, for errors."""
    try:
        staged = _stage(value, is_read, is_written, must_copy)
        if is_written and not staged.buffer.is_writable:
            raise ValueError("it is read-only")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"`{name}` cannot be used: {error}") from None
    return staged


def stage(
    value: ArrayLike, name: str, is_read: bool = True, is_written: bool = False, must_copy: bool = False
) -> Staged:
    """As `prepare`, and loads it whole."""
    staged = prepare(value, name, is_read, is_written, must_copy)
    staged.load(staged.buffer.count)
    return staged


def stage_pair(
    output: ArrayLike, input: ArrayLike, names: tuple[str, str] = ("output", "input")
) -> tuple[Staged, Buffer]:
    """Stages a call's two buffers. They may overlap, as when the input is one block of the output."""
    written, read = stage(output, names[0], is_read=False, is_written=True), stage(input, names[1]).buffer
    if written.buffer.dtype != read.dtype:
        raise TypeError(f"`{names[0]}` holds {written.buffer.dtype}, but `{names[1]}` holds {read.dtype}")
    if written.buffer.overlaps(read):
        read = stage(input, names[1], must_copy=True).buffer
    return written, read


def empty_like(buffer: Buffer) -> Buffer:
    """For the argument that only the root uses."""
    return Buffer(bytearray(), (buffer.dtype, buffer.item_size))
