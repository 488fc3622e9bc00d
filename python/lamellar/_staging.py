"""Turns an argument into a native buffer: in place if it is contiguous main memory, and otherwise through a copy.

Strided arrays and tensors on a GPU take the same path.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ._libraries import NumPyArray, Tensor, Wait, identify, is_tensor, may_share_memory
from ._native import Buffer

ArrayLike = Any
"""Anything with the buffer protocol or DLPack."""


class Staged:
    """An argument that is used in place."""

    is_copy = False

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def begin_load(self, start: int, end: int) -> Wait:
        """Begins to copy these items into the buffer."""
        return tuple

    def begin_store(self, start: int, end: int) -> None:
        """Begins to copy back these items, which a call has written."""

    def wait_for_stores(self) -> None:
        """A call that fails must wait too, or a late copy would overwrite what the program puts there next."""

    def finish(self, result: Any = None) -> Any:
        """Copies all the items back, and gives `result`."""
        self.begin_store(0, self.buffer.count)
        self.wait_for_stores()
        return result


class _Copied(Staged):
    is_copy = True

    def __init__(self, source: NumPyArray | Tensor, is_read: bool, is_written: bool) -> None:
        self._source, self._is_read, self._is_written = source, is_read, is_written
        self._array, host = source.prepare_copies()
        buffer = host.export()
        assert buffer is not None
        super().__init__(buffer)
        self._host = host.array
        self._last_store: Wait = tuple

    def _copy(self, target: Any, source: Any, start: int, end: int) -> Wait:
        # Copies end in order, so to wait for the last is to wait for all.
        wait: Wait = tuple
        for index in _indices(tuple(self._host.shape), start, min(end, self.buffer.count)):
            wait = self._source.copy(target[index], source[index])
        return wait

    def begin_load(self, start: int, end: int) -> Wait:
        return self._copy(self._host, self._array, start, end) if self._is_read else tuple

    def begin_store(self, start: int, end: int) -> None:
        if self._is_written and start < end:
            self._last_store = self._copy(self._array, self._host, start, end)

    def wait_for_stores(self) -> None:
        self._last_store()


def _indices(shape: tuple[int, ...], start: int, end: int) -> Iterator[tuple[int | slice, ...]]:
    """A few subarrays that make up the items from `start` to `end`, in row-major order."""
    if start >= end:
        return
    row_len = math.prod(shape[1:])
    first_whole, last = -(-start // row_len), end // row_len
    if start % row_len:
        row = start // row_len
        for index in _indices(shape[1:], start % row_len, min(row_len, end - row * row_len)):
            yield row, *index
    if first_whole < last:
        yield (slice(first_whole, last),)
    if first_whole <= last:
        for index in _indices(shape[1:], 0, end % row_len):
            yield last, *index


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
    staged.begin_load(0, staged.buffer.count)()
    return staged


def prepare_pair(
    output: ArrayLike, input: ArrayLike, names: tuple[str, str] = ("output", "input")
) -> tuple[Staged, Staged]:
    """Prepares a call's two buffers. They may overlap, as when the input is one block of the output."""
    written, read = prepare(output, names[0], is_read=False, is_written=True), prepare(input, names[1])
    if written.buffer.dtype != read.buffer.dtype:
        raise TypeError(f"`{names[0]}` holds {written.buffer.dtype}, but `{names[1]}` holds {read.buffer.dtype}")
    # The call or an early store could overwrite input that has not been read yet.
    if may_share_memory(output, input) if read.is_copy or written.is_copy else written.buffer.overlaps(read.buffer):
        read = Staged(stage(input, names[1], must_copy=True).buffer)
    return written, read


def empty_like(staged: Staged) -> Staged:
    """For the argument that only the root uses."""
    return Staged(Buffer(bytearray(), (staged.buffer.dtype, staged.buffer.item_size)))
