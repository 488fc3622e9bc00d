"""Turns an argument into a native buffer: in place if it is contiguous, and otherwise through a copy."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, Protocol

from ._native import Buffer

ArrayLike = Any
"""Anything with the buffer protocol or DLPack."""


class Staged:
    """A buffer, and what must be done once a call has written to it."""

    __slots__ = ("_copy_back", "buffer")

    def __init__(self, buffer: Buffer, copy_back: Callable[[], object] | None = None) -> None:
        self.buffer, self._copy_back = buffer, copy_back

    def finish(self, result: Any = None) -> Any:
        if self._copy_back is not None:
            self._copy_back()
        return result


class Library(Protocol):
    """What staging needs of an array library."""

    def export(self, array: Any) -> Buffer | None:
        """The array's own memory, unless it must be copied."""

    def contiguous_copy(self, array: Any) -> Any: ...

    def copy(self, target: Any, source: Any) -> None: ...


class NumPy:
    def export(self, array: Any) -> Buffer | None:
        dtype = array.dtype
        if dtype.hasobject:
            raise TypeError("it holds Python objects, which only the _object calls can send")
        if not dtype.isnative:
            raise ValueError(f"its byte order ({dtype.str}) is not this machine's: convert it with astype")
        if not array.flags.c_contiguous:
            return None
        return Buffer(array.reshape(-1).view("uint8"), (str(dtype), dtype.itemsize))

    def contiguous_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source


class Torch:
    def export(self, tensor: Any) -> Buffer | None:
        torch = sys.modules["torch"]
        if tensor.layout is not torch.strided:
            raise TypeError(f"its layout is {tensor.layout}, and only dense tensors can be sent")
        if not tensor.is_cpu:
            raise TypeError(f"it is on the device {tensor.device}")
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            return None
        # FSDP frees the storage of a tensor, and keeps its shape.
        if tensor.numel() and tensor.untyped_storage().nbytes() < tensor.nbytes:
            raise ValueError("its storage has been freed")
        return Buffer.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))

    def contiguous_copy(self, tensor: Any) -> Any:
        return tensor.new_empty(tensor.shape).copy_(tensor)

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)


def _identify(value: ArrayLike) -> tuple[Library, Any]:
    """The library that can stage `value`, and a view of it in that library."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return Torch(), value.detach()
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        # A scalar is immutable, so a result must not go to a copy of it.
        if isinstance(value, np.generic):
            array.flags.writeable = False
        return NumPy(), array
    with contextlib.suppress(TypeError):
        return NumPy(), np.asarray(memoryview(value))
    if hasattr(value, "__dlpack__"):
        return NumPy(), np.from_dlpack(value)
    raise TypeError(f"a {type(value).__name__} has neither the buffer protocol nor DLPack; the _object calls take it")


def _export_foreign(value: ArrayLike) -> Buffer | None:
    """The memory of a contiguous DLPack array of any library. NumPy would refuse bfloat16."""
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__()
    with contextlib.suppress(BufferError):
        return Buffer.from_dlpack(capsule)
    return None


def _stage(value: ArrayLike, is_written: bool, must_copy: bool) -> Staged:
    torch = sys.modules.get("torch")
    if not must_copy and not (torch is not None and isinstance(value, torch.Tensor)):
        with contextlib.suppress(TypeError, ValueError, BufferError):
            return Staged(Buffer(value))
        is_foreign = hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__")
        if is_foreign and (buffer := _export_foreign(value)):
            return Staged(buffer)
    library, array = _identify(value)
    if (buffer := library.export(array)) and not must_copy:
        return Staged(buffer)
    if is_written and isinstance(library, NumPy) and not array.flags.writeable:
        raise ValueError("it is read-only")
    # An output is copied in too, since a call may leave some of it as it is.
    copy = library.contiguous_copy(array)
    buffer = library.export(copy)
    assert buffer is not None
    return Staged(buffer, (lambda: library.copy(array, copy)) if is_written else None)


def stage(value: ArrayLike, name: str, is_written: bool = False, must_copy: bool = False) -> Staged:
    """`name` is the parameter's, for errors."""
    try:
        staged = _stage(value, is_written, must_copy)
        if is_written and not staged.buffer.is_writable:
            raise ValueError("it is read-only")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"`{name}` cannot be used: {error}") from None
    return staged


def stage_pair(
    output: ArrayLike, input: ArrayLike, names: tuple[str, str] = ("output", "input")
) -> tuple[Staged, Buffer]:
    """Stages a call's two buffers. They may overlap, as when the input is one block of the output."""
    written, read = stage(output, names[0], is_written=True), stage(input, names[1]).buffer
    if written.buffer.dtype != read.dtype:
        raise TypeError(f"`{names[0]}` holds {written.buffer.dtype}, but `{names[1]}` holds {read.dtype}")
    if written.buffer.overlaps(read):
        read = stage(input, names[1], must_copy=True).buffer
    return written, read


def empty_like(buffer: Buffer) -> Buffer:
    """For the argument that only the root uses."""
    return Buffer(bytearray(), (buffer.dtype, buffer.item_size))
