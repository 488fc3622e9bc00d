"""What staging needs of NumPy and of torch. Neither is imported unless an argument needs it."""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ._futures import COMPLETION_THREAD
from ._native import Buffer, Memory

Wait = Callable[[], object]
"""Waits for a copy that has been begun."""


class NumPyArray:
    def __init__(self, array: Any) -> None:
        self.array = array
        self.is_writable: bool = array.flags.writeable

    def export(self) -> Buffer | None:
        """The array's own memory, unless it must be copied."""
        dtype = self.array.dtype
        if dtype.hasobject:
            raise TypeError("it holds Python objects, which only the _object calls can send")
        if not dtype.isnative:
            raise ValueError(f"its byte order ({dtype.str}) is not this machine's: convert it with astype")
        if not self.array.flags.c_contiguous:
            return None
        return Buffer(self.array.reshape(-1).view("uint8"), (str(dtype), dtype.itemsize))

    def addresses(self) -> range:
        array = self.array
        return _addresses(array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize)

    def prepare_copies(self) -> tuple[Any, "NumPyArray"]:
        """The array with at least one dimension, and an empty contiguous one of that shape."""
        rows = self.array.reshape(-1) if self.array.flags.c_contiguous else self.array
        return rows, NumPyArray(sys.modules["numpy"].empty(rows.shape, rows.dtype))

    def copy(self, target: Any, source: Any) -> Wait:
        target[...] = source
        return tuple

    def of_memory(self, memory: Memory) -> Any:
        """A flat array of this one's type."""
        return sys.modules["numpy"].frombuffer(memory, self.array.dtype)


class Tensor:
    """A tensor on any device. torch has streams and events for the CPU too, which do nothing."""

    is_writable = True

    def __init__(self, tensor: Any) -> None:
        self._torch = sys.modules["torch"]
        self.array = tensor.detach() if tensor.requires_grad else tensor
        self._stream: Any = None

    def export(self) -> Buffer | None:
        torch, tensor = self._torch, self.array
        if tensor.layout is not torch.strided or tensor.is_meta:
            raise TypeError(f"only dense tensors with data can be sent, not {tensor.layout} on {tensor.device}")
        # FSDP frees the storage of a tensor, and keeps its shape.
        if tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0:
            raise ValueError("its storage has been freed")
        if not tensor.is_cpu or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            return None
        if tensor.is_floating_point() and tensor.element_size() == 1:
            name = str(tensor.dtype).removeprefix("torch.")
            return Buffer.from_dlpack(torch.utils.dlpack.to_dlpack(tensor.view(torch.uint8)), (name, 1))
        return Buffer.from_dlpack(torch.utils.dlpack.to_dlpack(tensor), None)

    def addresses(self) -> range:
        tensor, size = self.array, self.array.element_size()
        return _addresses(tensor.data_ptr(), tensor.shape, [stride * size for stride in tensor.stride()], size)

    def prepare_copies(self) -> tuple[Any, "Tensor"]:
        torch, tensor = self._torch, self.array
        # The copies have a stream of their own, which begins after all that the current one has been given.
        self._devices = torch.get_device_module(tensor.device)
        self._stream = self._devices.Stream() if tensor.is_cpu else self._devices.Stream(tensor.device)
        self._stream.wait_stream(self._devices.current_stream(tensor.device))
        rows = tensor.view(-1) if tensor.is_contiguous() else tensor
        # torch keeps pinned memory for the next call.
        return rows, Tensor(torch.empty(rows.shape, dtype=rows.dtype, device="cpu", pin_memory=not tensor.is_cpu))

    def copy(self, target: Any, source: Any) -> Wait:
        # A new thread starts on GPU 0, and would make a context there.
        if not self.array.is_cpu and threading.current_thread().name == COMPLETION_THREAD:
            self._devices.set_device(self.array.device)
        # In this mode any thread may write any tensor, whichever mode that was made in.
        with self._torch.inference_mode(), self._devices.stream(self._stream):
            # torch would apply a conjugate or negative view on the host, before the data has arrived there.
            target.copy_(source.resolve_conj().resolve_neg(), non_blocking=True)
            event = self._devices.Event()
            event.record(self._stream)
        wait: Wait = event.synchronize
        return wait

    def of_memory(self, memory: Memory) -> Any:
        if not memoryview(memory):
            return self.array.new_empty(0)
        return self._torch.frombuffer(memory, dtype=self.array.dtype).to(self.array.device)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def identify(value: Any) -> NumPyArray | Tensor:
    """A view of `value` in a library that can copy it."""
    if is_tensor(value):
        return Tensor(value)
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        # A scalar is immutable, so a result must not go to a copy of it.
        if isinstance(value, np.generic):
            array.flags.writeable = False
        return NumPyArray(array)
    with contextlib.suppress(TypeError):
        return NumPyArray(np.asarray(memoryview(value)))
    if hasattr(value, "__dlpack__"):
        return NumPyArray(np.from_dlpack(value))
    raise TypeError(f"a {type(value).__name__} has neither the buffer protocol nor DLPack; the _object calls take it")


def may_share_memory(one: Any, other: Any) -> bool:
    """Whether the two arrays' ranges of addresses meet. A tensor may also share its memory with a NumPy array."""
    a, b = identify(one).addresses(), identify(other).addresses()
    return max(a.start, b.start) < min(a.stop, b.stop)


def _addresses(start: int, shape: Sequence[int], strides: Sequence[int], item_size: int) -> range:
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    below, above = sum(min(0, span) for span in spans), sum(max(0, span) for span in spans)
    return range(start + below, start + above + item_size)
