"""Averaging vectors over a graph of PEs, with no barrier."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from . import _native
from ._dtypes import Array, DTypeLike, dtype_name, view
from ._region import checked_length
from ._team import Team
from .errors import OutOfBounds

Combine = Callable[[Array, Array, int], object]


class Reduced(NamedTuple):
    """What `Segment.reduce` did."""

    count: int  # type: ignore[assignment]
    """The number of pushes that it used."""
    range: range
    """From the first element that any of them covered to the last."""
    has_ended: bool
    """Whether every in-neighbour has ended or failed, and left no push."""


class _DeviceVector:
    """A segment's vector as a tensor. The segment's own memory is its pinned copy on the host."""

    def __init__(self, length: int, dtype: str, device: Any) -> None:
        import torch

        self._torch = torch
        self.tensor = torch.zeros(length, dtype=getattr(torch, dtype), device=device)

    def pin(self, vector: Array) -> None:
        self._host = self._torch.from_numpy(vector)
        if self.tensor.is_cuda and vector.size:
            cuda, address = self._torch.cuda.cudart(), self._host.data_ptr()  # type: ignore[no-untyped-call]
            self._torch.cuda.check_error(cuda.cudaHostRegister(address, vector.nbytes, 0))
            # The function holds the vector, which so stays mapped for as long as it is pinned.
            weakref.finalize(self, lambda: (cuda.cudaHostUnregister(address), vector)).atexit = False

    def download(self, part: slice) -> None:
        """Each copy is on the current stream, and has ended when it returns."""
        self._host[part].copy_(self.tensor[part])

    def upload(self, part: slice) -> None:
        self.tensor[part].copy_(self._host[part])


class Segment:
    """One PE's part in gossip, from `Team.gossip`. One thread may use it at a time.

    Keep the vector in `vector`, `push` it to the neighbours, and `reduce` into it what they have pushed. A neighbour
    that fails is left out.
    """

    sources: list[int]
    """The ranks that push to this PE."""

    targets: list[int]
    """The ranks that this PE pushes to."""

    def __init__(
        self,
        team: Team,
        length: int,
        dtype: DTypeLike,
        graph: str | Iterable[tuple[int, int]],
        mode: str,
        reduction: str | Combine,
        graph_parameters: tuple[int, int, int],
        device: Any,
    ) -> None:
        with team._checking:
            name = dtype_name(dtype)
            if name not in ("float32", "float64"):
                raise TypeError(f"a segment holds float32 or float64, not {name}")
            length = checked_length(length, 8)
            named, edges = (graph, None) if isinstance(graph, str) else ("", [(a, b) for a, b in graph])
            self._combine = reduction if callable(reduction) else None
            plan = _native.Plan(named, edges, *graph_parameters, None if callable(reduction) else reduction, mode)
            on_device = None if device is None else _DeviceVector(length, name, device)
        self._team, self._on_device = team, on_device
        self._native = _native.Segment(team._native, length, name == "float64", plan)
        self._vector = view(self._native.vector(), name)
        if on_device:
            on_device.pin(self._vector)
        self.sources, self.targets, _ = self._native.neighbours()
        team._job.segments.add(self)

    def __len__(self) -> int:
        return len(self._vector)

    def __repr__(self) -> str:
        return f"<lamellar.Segment of {len(self)} × {self._vector.dtype}>"

    def __dlpack__(self, **options: Any) -> Any:
        return self.vector.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self.vector.__dlpack_device__()
        return device

    @property
    def vector(self) -> Any:
        """This PE's vector, with no copy: an array, or with a `device` a tensor. It outlives the job."""
        return self._on_device.tensor if self._on_device else self._vector

    @vector.setter
    def vector(self, values: Any) -> None:
        # Rebinding it would silently part the program's vector from the one that is pushed.
        if values is not self.vector:
            self.vector[:] = values

    @property
    def failed_neighbours(self) -> list[int]:
        """The neighbours, in or out, that have failed."""
        return self._native.neighbours()[2]

    def push(self, at: int = 0, count: int | None = None, *, to: int | None = None) -> int:
        """Sends all elements, or `count` from `at` on, to every target or the one `to`. Gives the bytes sent."""
        if count is None:
            count = len(self) - at
        if at < 0 or count < 0 or at + count > len(self):
            raise OutOfBounds(f"{count} items at {at} are out of bounds: the segment has {len(self)}")
        if self._on_device:
            self._on_device.download(slice(at, at + count))
        return self._native.push(at, count, self._team._source(to))

    def reduce(self) -> Reduced:
        """Combines one push from each source that has one into `vector`. Unless asynchronous, it waits for them."""
        if self._on_device:
            self._on_device.download(slice(None))
        count, start, end, has_ended = self._native.reduce()
        if self._combine is not None:
            for source, at, memory in self._native.take_arrivals():
                values = view(memory, self._vector.dtype.name)
                self._combine(self._vector[at : at + len(values)], values, source)
        if self._on_device:
            self._on_device.upload(slice(start, end))
        return Reduced(count, range(start, end), has_ended)

    def end(self) -> None:
        """Tells the targets that no more pushes will come."""
        self._native.end()

    def wait(self, timeout: float | None = None) -> int:
        """In acknowledged mode, waits until this PE's pushes have been reduced. Gives how many have not."""
        return self._native.wait(timeout)

    def close(self) -> None:
        """Ends this PE's part, so that no neighbour waits for it. Dropping the segment or shutting down does too."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
