"""Training by gossip: each worker steps by itself, and averages its weights with a few others'."""

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._gossip import Segment
from .._team import Team
from .._world import init
from ..errors import Mismatch, PeerFailed
from ._group import ProcessGroup
from ._weights import Placement, Weights

_FORWARDED = {"param_groups", "state", "defaults", "grad_scale", "found_inf"}
"""What is set on an optimizer for its `step`. `GradScaler` sets the last two."""


def _default_team() -> Team:
    group = dist.group.WORLD if dist.is_initialized() else None
    return group.world if isinstance(group, ProcessGroup) else init()


class _Workers:
    """The living members of a team. Its optimizers recover together, since any may be first to see a death."""

    def __init__(self, parent: Team) -> None:
        self.team = parent.split(0)
        self.optimizers: list[weakref.ref[Gossip]] = []
        self.is_alone = False

    def recover(self) -> None:
        if not self.is_alone and self.team._native.has_failed_member:
            try:
                self.rebuild_graphs(None)
            except Mismatch:
                # A living worker has left without `average`, so training is at its end. This one does the rest alone.
                self.is_alone = True

    def rebuild_graphs(self, to_average: int | None) -> bool:
        """Makes new graphs of the living, and averages one optimizer if they all want to. Returns whether they did.

        A death can fail a call on some workers only. So nothing changes until a `shrink` has found none.
        """
        mine = {index: optimizer for index, ref in enumerate(self.optimizers) if (optimizer := ref())}
        # Neighbours that are still training must not wait for this worker.
        for optimizer in mine.values():
            optimizer.segment.close()
        team = self.team.shrink()
        while True:
            with contextlib.suppress(PeerFailed):
                requests, held = zip(*team.all_gather_object((to_average, set(mine))), strict=True)
                if None not in requests and len(set(requests)) > 1:
                    raise Mismatch("the workers have called `average` on different optimizers")
                segments = {index: mine[index]._new_segment(team) for index in sorted(set.intersection(*held))}
                changes = [] if None in requests else mine[requests[0]]._mean(team)
            survivors = team.shrink()
            if survivors.num_pes == team.num_pes:
                break
            team = survivors
        self.team = team
        with torch.no_grad():
            for tensor, value in changes:
                tensor.copy_(value)
        for index, optimizer in mine.items():
            optimizer._adopt(segments.get(index))
        return None not in requests


_workers_of: weakref.WeakKeyDictionary[Team, _Workers] = weakref.WeakKeyDictionary()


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
        self._weights = Weights(optimizer, model)

        parent = team or _default_team()
        if parent not in _workers_of:
            _workers_of[parent] = _Workers(parent)
        self._workers = _workers_of[parent]
        self._first_size = self.team.num_pes
        shapes = self.team.all_gather_object([tuple(tensor.shape) for tensor in self._weights.all()])
        if (other := next((rank for rank, theirs in enumerate(shapes) if theirs != shapes[0]), None)) is not None:
            raise Mismatch(f"the models of ranks 0 and {other} differ in the number or the shapes of their weights")
        for tensor in self._weights.all():
            self.team.broadcast(tensor)
        self._adopt(self._new_segment(self.team))
        self._index = len(self._workers.optimizers)
        self._workers.optimizers.append(weakref.ref(self))

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FORWARDED:
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in _FORWARDED:
            delattr(self.optimizer, name)
        else:
            super().__delattr__(name)

    def __repr__(self) -> str:
        return f"Gossip({self.optimizer!r})"

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a Gossip cannot be pickled or copied: save its state_dict()")

    @property
    def team(self) -> Team:
        """The workers that are alive, as far as this one knows."""
        return self._workers.team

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
        self._workers.recover()
        if self._workers.is_alone or not self._has_neighbours:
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
        while not self._workers.rebuild_graphs(self._index):
            pass

    def _mean(self, team: Team) -> list[tuple[Tensor, Tensor]]:
        """Each weight, and the value that it is to get."""
        dtype, changes = torch.as_tensor(self.segment.vector).dtype, []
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
        length = self._weights.vector_len()
        # Ranks that the user has named mean nothing among the survivors of a death.
        names_ranks = not isinstance(self._graph, str) or self._graph in ("parameter_server", "one_to_all")
        graph = "halton" if names_ranks and team.num_pes < self._first_size else self._graph
        return team.gossip(length, "float64" if is_double else "float32", graph, device=device, **self._options)

    def _adopt(self, segment: Segment | None) -> None:
        """There is no segment if another worker has dropped its optimizer."""
        self._has_neighbours = segment is not None
        if segment is None:
            return
        self._placement = Placement(segment, self._weights.averaged())
        with self._placement.holding(self._weights.averaged()):
            pass
