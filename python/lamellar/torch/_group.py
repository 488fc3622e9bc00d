"""The process group. Each is a job of its own, so that its members alone can make it, as torch expects."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .. import _endings
from .._futures import Future
from .._job import Job, join
from .._world import World, write_by_line
from ..errors import Mismatch, PeerFailed
from ._rendezvous import Rendezvous
from ._work import Work

BACKEND = "lamellar"

_OPS = {
    getattr(dist.ReduceOp, name.upper()): name
    for name in ["sum", "product", "min", "max", "avg", "band", "bor", "bxor"]
}

Part = tuple[Callable[..., Any], Callable[[Any], object]]
"""One of a team's calls, which takes `async_op`, and what to do with its result."""


def create(options: Any, _: object) -> "ProcessGroup":
    rank, size, seconds = options.group_rank, options.group_size, options.timeout.total_seconds()
    rendezvous = Rendezvous(options.store, rank, size, seconds)
    # Waits for the others here, where torch's time limit applies and not the runtime's shorter one.
    rendezvous.gather(b"")
    job = Job(join(None, (rank, size), rendezvous.gather), {})
    job.native.set_time_limit(seconds)
    write_by_line()
    return ProcessGroup(World(job), options.store, options.group_id)


def _op(options: Any) -> str:
    kind = dist.ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)
    return _OPS.get(getattr(kind, "op", kind), str(kind))


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _listed(tensors: list[Tensor] | Tensor) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _nested(blocks: Any) -> list[list[Tensor]]:
    return [blocks] if isinstance(blocks[0], Tensor) else list(blocks)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _room_for(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].new_empty(sum(tensor.numel() for tensor in tensors))


def _spread(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    with torch.inference_mode():
        for tensor, part in zip(tensors, flat.split_with_sizes([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
    # This may be another thread than the caller's, with another stream.
    if flat.is_cuda:
        torch.cuda.current_stream(flat.device).synchronize()


def _nothing(_: object) -> None:
    pass


class ProcessGroup(dist.ProcessGroup):
    """torch passes each tensor in a list of one, for the sake of an old form with several devices.

    Its short forms have a bare tensor, and a root or an operation in place of the options.
    """

    supports_splitting = False

    def __init__(self, world: World, store: Store, name: str) -> None:
        # The constructor that takes a store cannot make a subclass.
        super().__init__(world.my_pe, world.num_pes)  # type: ignore[call-arg]
        self.world, self._store = world, store
        self._name, self._description = name, ""
        self._unfinished: set[Future[Any]] = set()
        self._coalesced_transfers: list[Future[Any]] | None = None
        self._leaving: threading.Thread | None = None
        _endings.watch(world._job, self._leave_at_exit)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(name) for name in (["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])]

    def _get_backend(self, device: torch.device) -> Any:
        """With a `device_id`, torch asks the device's backend what it can do. The group is its own backend."""
        return self

    def get_group_store(self) -> Store:
        return self._store

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _run(self, options: Any, written: Sequence[Tensor], parts: list[Part]) -> Work:
        if not getattr(options, "asyncOp", True):
            for call, take in parts:
                take(call(async_op=False))
            return Work(None, list(written))
        steps = [(call(async_op=True), take) for call, take in parts]
        is_plain = len(steps) == 1 and steps[0][1] is _nothing
        future = steps[0][0] if is_plain else self.world._job.operations.in_order(steps)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return Work(future, list(written))

    def barrier(self, opts: Any = None) -> Work:
        # As with gloo, it ends after this rank's earlier collectives.
        return self._run(opts, [], [(self.world.barrier, _nothing), *_waits_for(list(self._unfinished))])

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensors, root = _listed(tensors), _root(opts)
        return self._run(
            opts, tensors, [(functools.partial(self.world.broadcast, it, root), _nothing) for it in tensors]
        )

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensors = _listed(tensors)
        return self._run(opts, tensors, [self._all_reduce(tensor, _op(opts)) for tensor in tensors])

    allreduce_coalesced = allreduce

    def _all_reduce(self, tensor: Tensor, op: str) -> Part:
        if not (tensor.is_sparse and op == "sum"):
            return functools.partial(self.world.all_reduce, tensor, op), _nothing

        def take(total: Tensor) -> None:
            with torch.no_grad():
                tensor.copy_(total.coalesce())

        return functools.partial(self.world.all_reduce_object, tensor.detach().cpu().coalesce()), take

    def reduce(self, tensors: list[Tensor], opts: Any, op: Any = None) -> Work:
        tensors = _listed(tensors)
        call = functools.partial(self.world.reduce, tensors[0], _root(opts), _op(op if isinstance(opts, int) else opts))
        return self._run(opts, tensors, [(call, _nothing)])

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        outputs, inputs = _nested(outputs), _listed(inputs)
        parts = [self._all_gather(blocks, input) for blocks, input in zip(outputs, inputs, strict=True)]
        return self._run(opts, [block for blocks in outputs for block in blocks], parts)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        # Here the outer list has an entry for each rank, and the inner ones for each input.
        return self.allgather([list(blocks) for blocks in zip(*outputs, strict=True)], inputs, opts)

    def _all_gather(self, blocks: list[Tensor], input: Tensor) -> Part:
        flat = _room_for(blocks)
        return functools.partial(self.world.all_gather, flat, input), lambda _: _spread(flat, blocks)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(opts, outputs, [(functools.partial(self.world.all_gather, *pair), _nothing) for pair in pairs])

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        blocks = _nested(outputs)[0] if outputs else []
        flat = _room_for(blocks) if blocks else None
        call = functools.partial(self.world.gather, _listed(inputs)[0], flat, _root(opts))
        return self._run(opts, blocks, [(call, _nothing if flat is None else lambda _: _spread(flat, blocks))])

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        outputs, flat = _listed(outputs), _joined(_nested(inputs)[0]) if inputs else None
        call = functools.partial(self.world.scatter, outputs[0], flat, _root(opts))
        return self._run(opts, outputs, [(call, _nothing)])

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Work:
        outputs, blocks = _listed(outputs), _nested(inputs)[0]
        flat, counts = _joined(blocks), [block.numel() for block in blocks]
        if len(set(counts)) == 1:
            return self.reduce_scatter_single(outputs[0], flat, opts)
        mine = flat.split_with_sizes(counts)[self.rank()]
        call = functools.partial(self.world.all_reduce, flat, _op(opts))
        return self._run(opts, outputs, [(call, lambda _: _spread(mine, outputs))])

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        calls = [
            functools.partial(self.world.reduce_scatter, *pair, _op(opts)) for pair in zip(outputs, inputs, strict=True)
        ]
        return self._run(opts, outputs, [(call, _nothing) for call in calls])

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        if not output_rows and not input_rows:
            return self._run(opts, [output], [(functools.partial(self.world.all_to_all, output, input), _nothing)])

        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            return [count * math.prod(tensor.shape[1:]) for count in rows or [len(tensor) // self.size()] * self.size()]

        return self._exchange([output], counts(output, output_rows), input, counts(input, input_rows), opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        expected, counts = ([tensor.numel() for tensor in tensors] for tensors in (outputs, inputs))
        return self._exchange(outputs, expected, _joined(inputs), counts, opts)

    def _exchange(
        self, outputs: list[Tensor], expected: list[int], input: Tensor, counts: list[int], opts: Any
    ) -> Work:
        # With no input to copy, nothing else would order the writes after the caller's stream.
        if input.is_cuda and input.numel() == 0:
            torch.cuda.current_stream(input.device).synchronize()

        def take(came: tuple[Tensor, list[int]]) -> None:
            if came[1] != expected or came[0].dtype != outputs[0].dtype:
                sent, wanted = f"{came[1]} × {came[0].dtype}", f"{expected} × {outputs[0].dtype}"
                raise Mismatch(f"the ranks sent {sent} to rank {self.rank()}, which expects {wanted}")
            _spread(came[0], outputs)

        return self._run(opts, outputs, [(functools.partial(self.world.all_to_all_varying, input, counts), take)])

    # The names in earlier releases of torch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: list[Tensor], dst: int, tag: int) -> Work:
        return self._transfer(self.world.send(tensors[0], dst, tag, async_op=True), tensors)

    def recv(self, tensors: list[Tensor], src: int | None, tag: int) -> Work:
        return self._transfer(self.world.recv(tensors[0], src, tag, async_op=True), tensors)

    def _transfer(self, future: Any, tensors: list[Tensor]) -> Work:
        if self._coalesced_transfers is not None:
            self._coalesced_transfers.append(future)
        return Work(future, tensors)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced_transfers = []

    def _end_coalescing(self, device: torch.device) -> Work:
        futures, self._coalesced_transfers = [*self._unfinished, *(self._coalesced_transfers or [])], None
        return self._run(None, [], _waits_for(futures))

    def abort(self) -> None:
        self.world._job.abandon("has aborted its process group")

    def shutdown(self) -> None:
        """Leaves in the background, since ranks may destroy their groups in any order, or not at all."""
        if self._leaving is None and not self.world._job.native.is_forked:
            self._leaving = threading.Thread(target=self._leave, name="lamellar-leave", daemon=True)
            self._leaving.start()

    def _leave(self) -> None:
        try:
            self.world.shutdown()
        except PeerFailed:
            pass  # As with gloo, only a call that needs the failed rank raises.
        except Exception as error:
            _endings.report_at_exit(self.world._job, error)

    def _leave_at_exit(self) -> None:
        if self._leaving is None:
            self._leave()
        elif not self.world._job.native.is_forked:
            self._leaving.join()


def _waits_for(futures: list[Future[Any]]) -> list[Part]:
    def wait(future: Future[Any], async_op: bool) -> Any:
        return future if async_op else future.result()

    return [(functools.partial(wait, future), _nothing) for future in futures]
