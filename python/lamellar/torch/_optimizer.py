"""Training by gossip: each worker steps by itself, and averages its weights with a few others'."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._gossip import Segment
from .._team import Team
from .._world import init
from ..errors import Mismatch, PeerFailed
from ._group import ProcessGroup


class _Weights:
    """The tensors that workers share. A module may replace a buffer, so those are looked up at each use."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: torch.nn.Module | None) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        parameters += [] if model is None else model.parameters()
        self.parameters: list[Tensor] = list({id(parameter): parameter for parameter in parameters}.values())
        self._buffers = [] if model is None else list(_saved_buffers(model))

    def all(self) -> list[Tensor]:
        return self.parameters + [getattr(module, name) for module, name in self._buffers]

    def averaged(self) -> list[Tensor]:
        return [tensor for tensor in self.all() if tensor.is_floating_point() or tensor.is_complex()]

    def counters(self) -> list[Tensor]:
        """Those that cannot be averaged, such as a batch norm's number of batches."""
        return [tensor for tensor in self.all() if not (tensor.is_floating_point() or tensor.is_complex())]


def _saved_buffers(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str]]:
    """The others are caches, which may differ between workers even in their shapes."""
    saved = model.state_dict()
    for path in dict(model.named_buffers()):
        if path in saved:
            owner, _, name = path.rpartition(".")
            yield model.get_submodule(owner), name


class _Placement:
    """Gives each tensor a slot in a segment's vector. One of the vector's type lives there, and any other is copied."""

    def __init__(self, segment: Segment, tensors: list[Tensor]) -> None:
        self.segment = segment
        self._slots: list[Tensor] = []
        at = 0
        for tensor in tensors:
            count = _real_count(tensor)
            # Taken through NumPy, each slot has a storage of its own, so that saving one does not save them all.
            flat = torch.as_tensor(segment.vector[at : at + count])
            flat = torch.view_as_complex(flat.view(-1, 2)) if tensor.is_complex() else flat
            self._slots.append(flat.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride()))
            at += _padded(count)

    @contextlib.contextmanager
    def holding(self, tensors: list[Tensor]) -> Iterator[None]:
        """Has the vector hold `tensors` for the time of the block, which may change it."""
        copied = []
        with torch.no_grad():
            for tensor, slot in zip(tensors, self._slots, strict=True):
                # Casting or moving the model gives a parameter new memory, and says nothing.
                if tensor.data_ptr() == slot.data_ptr() and tensor.shape == slot.shape:
                    continue
                if tensor.shape != slot.shape:
                    raise Mismatch(f"a weight's shape has changed from {slot.shape} to {tensor.shape}")
                slot.copy_(tensor)
                if (tensor.dtype, tensor.device) == (slot.dtype, slot.device):
                    tensor.data = slot
                else:
                    copied.append((tensor, slot))
            yield
            for tensor, slot in copied:
                tensor.copy_(slot)


def _real_count(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _padded(count: int) -> int:
    """Slots start on whole cache lines, as torch's own tensors do."""
    return count + -count % 16


def _default_team() -> Team:
    group = dist.group.WORLD if dist.is_initialized() else None
    return group.world if isinstance(group, ProcessGroup) else init()


class Gossip(torch.optim.Optimizer):
    """Wraps an optimizer, in place of `DistributedDataParallel`. Making it is collective.

    All workers start from the first one's weights. After each `every` steps, a worker averages its weights with those
    that its neighbours in the `graph` have pushed, and pushes its own. By default it waits for nobody. Call `average`
    at the end, to give all the same weights. If a worker dies, the others make a new graph and go on.

    With `model`, its buffers and all its parameters are averaged too. The `team` is by default the process group of
    the backend "lamellar", or else `lamellar.init()`. `graph`, `mode` and `graph_options` are as for `Team.gossip`.
    The optimizer's state stays each worker's own.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module | None = None,
        *,
        every: int = 1,
        graph: str | Iterable[tuple[int, int]] = "halton",
        mode: str = "asynchronous",
        team: Team | None = None,
        **graph_options: int,
    ) -> None:
        # The base class is only for the sake of learning-rate schedulers. All its state is the wrapped optimizer's.
        self.optimizer = optimizer
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"every must be a whole number from 1, not {every!r}")
        self.every, self._steps, self._waits = every, 0, mode != "asynchronous"
        self._graph = graph if isinstance(graph, str) else list(graph)
        self._options: dict[str, Any] = {"mode": mode, **graph_options}
        self._weights = _Weights(optimizer, model)
        self._is_alone = False

        self.team = (team or _default_team()).split(0)
        """The workers that are alive, as far as this one knows."""
        self._first_size = self.team.num_pes
        shapes = self.team.all_gather_object([tuple(tensor.shape) for tensor in self._weights.all()])
        if (other := next((rank for rank, theirs in enumerate(shapes) if theirs != shapes[0]), None)) is not None:
            raise Mismatch(f"the models of ranks 0 and {other} differ in the number or the shapes of their weights")
        for tensor in self._weights.all():
            self.team.broadcast(tensor)
        self._adopt(self._new_segment(self.team))

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __repr__(self) -> str:
        return f"Gossip({self.optimizer!r})"

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a Gossip cannot be pickled or copied: save its state_dict()")

    @property
    def segment(self) -> Segment:
        """The segment in which the weights live."""
        return self._placement.segment

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """The wrapped optimizer's, so a checkpoint also loads without gossip."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        added = param_group["params"]
        added = [added] if isinstance(added, Tensor) else list(added)
        if not {id(parameter) for parameter in added} <= {id(parameter) for parameter in self._weights.parameters}:
            raise ValueError("these parameters would never be averaged: give Gossip the whole `model` at the start")
        self.optimizer.add_param_group(param_group | {"params": added})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Steps the wrapped optimizer, and every so often gossips."""
        loss = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        self._steps += 1
        if self._steps % self.every == 0:
            self._gossip()
        return loss

    def _gossip(self) -> None:
        if not self._is_alone and self.team._native.has_failed_member:
            try:
                self._meet(wants_average=False)
            except Mismatch:
                # A living worker has left without `average`, so training is at its end. This one does the rest alone.
                self._is_alone = True
        if self._is_alone:
            return
        with self._placement.holding(self._weights.averaged()):
            if self._waits:
                self.segment.push()
                self.segment.reduce()
            else:
                # In this order, even a slow worker pushes weights that are nearly up to date.
                self.segment.reduce()
                self.segment.push()

    def average(self) -> None:
        """Gives every living worker exactly the same weights, their mean. Collective among those.

        Buffers of integers become the first worker's. Training may go on afterwards.
        """
        while not self._meet(wants_average=True):
            pass

    def _meet(self, wants_average: bool) -> bool:
        """Makes a new graph of the living, and averages if they all want to. Returns whether they did.

        A death can fail a call on some workers only. So nothing changes until a `shrink` has found none.
        """
        # Neighbours that are still training must not wait for this worker.
        self.segment.close()
        team = self.team.shrink()
        while True:
            with contextlib.suppress(PeerFailed):
                segment = self._new_segment(team)
                does_average = all(team.all_gather_object(wants_average))
                changes = self._mean(team, segment) if does_average else []
            survivors = team.shrink()
            if survivors.num_pes == team.num_pes:
                break
            team = survivors
        self.team = team
        with torch.no_grad():
            for tensor, value in changes:
                tensor.copy_(value)
        self._adopt(segment)
        return does_average

    def _mean(self, team: Team, segment: Segment) -> list[tuple[Tensor, Tensor]]:
        """Each weight, and the value that it is to get."""
        dtype, changes = torch.as_tensor(segment.vector).dtype, []
        for tensor in self._weights.averaged():
            mean = tensor.detach().to(torch.promote_types(tensor.dtype, dtype), copy=True)
            team.all_reduce(mean, "avg")
            changes.append((tensor, mean))
        for tensor in self._weights.counters():
            first = tensor.detach().clone()
            team.broadcast(first)
            changes.append((tensor, first))
        return changes

    def _new_segment(self, team: Team) -> Segment:
        tensors = self._weights.averaged()
        is_double = any(tensor.dtype in (torch.float64, torch.complex128) for tensor in tensors)
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
        length = sum(_padded(_real_count(tensor)) for tensor in tensors)
        # Ranks that the user has named mean nothing among the survivors of a death.
        names_ranks = not isinstance(self._graph, str) or self._graph in ("parameter_server", "one_to_all")
        graph = "halton" if names_ranks and team.num_pes < self._first_size else self._graph
        return team.gossip(length, "float64" if is_double else "float32", graph, device=device, **self._options)

    def _adopt(self, segment: Segment) -> None:
        self._placement = _Placement(segment, self._weights.averaged())
        with self._placement.holding(self._weights.averaged()):
            pass
