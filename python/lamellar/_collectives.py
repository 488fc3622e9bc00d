"""A team's collectives on buffers."""

import operator
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from . import _native
from ._futures import Future
from ._job import Job
from ._libraries import identify
from ._pieces import BlockCall, NativeCall, run_in_pieces
from ._staging import ArrayLike, Staged, empty_like, prepare, prepare_pair
from .errors import InvalidPe

Work = Future[None] | Any
"""`None`, or with `async_op=True` a future."""


def _with(native: Callable[..., Any], argument: object) -> NativeCall:
    return lambda read, written, background: native(read, written, argument, background)


class _Checking:
    """Surrounds the checks of a collective's arguments. If they fail, so does the other members' call."""

    def __init__(self, job: Job, team: _native.Team) -> None:
        self._job, self._team = job, team

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception) and not self._job.native.is_forked:
            self._job.operations.track(self._team.refuse(f"{type(error).__name__}: {error}"))


class Collectives:
    """The part of `Team` that has the collectives on buffers."""

    my_pe: int
    """This PE's rank in the team."""

    num_pes: int
    """The number of members."""

    def __init__(self, job: Job, native: _native.Team) -> None:
        self._job, self._native = job, native
        self._checking = _Checking(job, native)
        self.my_pe, self.num_pes = native.my_pe, native.num_pes

    def _rank(self, rank: int) -> int:
        rank = operator.index(rank)
        if not 0 <= rank < self.num_pes:
            raise InvalidPe(f"there is no PE {rank}: the team's ranks are 0 to {self.num_pes - 1}")
        return rank

    def _in_pieces(self, native: Callable[..., Any], staged: Staged, async_op: bool, *arguments: object) -> Work:
        def call(piece: _native.Buffer, _: int, background: bool) -> Any:
            return native(piece, *arguments, background)

        return run_in_pieces(self._job, self._native.piece_bytes, staged, call, async_op, is_collective=True)

    def _block_call(self, read: Staged, written: Staged, is_receive: bool = False) -> BlockCall:
        return BlockCall(self._job, self._native.piece_bytes, read, written, is_receive)

    def _next_block(self, blocks: Staged) -> int:
        """The start of the next rank's block, which that rank asks for first."""
        return blocks.buffer.count // self.num_pes * ((self.my_pe + 1) % self.num_pes)

    def barrier(self, async_op: bool = False) -> Work:
        """Waits until every member has called `barrier`."""
        if async_op:
            return self._job.operations.track(self._native.barrier(True))
        return self._native.barrier(False)

    def broadcast(self, data: ArrayLike, src: int = 0, async_op: bool = False) -> Work:
        """Copies the `data` of the member `src` to every other's."""
        if not async_op and self._native.try_broadcast(data, src):
            return None
        with self._checking:
            src = self._rank(src)
            staged = prepare(data, "data", is_read=src == self.my_pe, is_written=src != self.my_pe)
            if not staged.buffer.is_writable:
                staged = prepare(data, "data", must_copy=True)
        return self._in_pieces(self._native.broadcast, staged, async_op, src)

    def all_reduce(self, data: ArrayLike, op: str = "sum", async_op: bool = False) -> Work:
        """Combines the members' `data` item by item, into every member's. Floats get the same bits on all."""
        if not async_op and self._native.try_all_reduce(data, op):
            return None
        with self._checking:
            staged = prepare(data, "data", is_written=True)
            reduction = staged.buffer.reduction(op)
        return self._in_pieces(self._native.all_reduce, staged, async_op, reduction)

    def reduce(self, data: ArrayLike, dst: int = 0, op: str = "sum", async_op: bool = False) -> Work:
        """Combines the members' `data` item by item, into that of `dst`. The others' stay as they are."""
        with self._checking:
            dst, staged = self._rank(dst), prepare(data, "data", is_written=True)
            reduction = staged.buffer.reduction(op)
        return self._in_pieces(self._native.reduce, staged, async_op, reduction, dst)

    def gather(self, data: ArrayLike, output: ArrayLike = None, dst: int = 0, async_op: bool = False) -> Work:
        """Puts every member's `data`, in rank order, in the `output` of `dst`. The others need no `output`."""
        with self._checking:
            if (dst := self._rank(dst)) == self.my_pe:
                room, mine = prepare_pair(output, data, ("output", "data"))
            else:
                mine = prepare(data, "data")
                room = empty_like(mine)
        return self._block_call(mine, room).run(_with(self._native.gather, dst), async_op)

    def all_gather(self, output: ArrayLike, input: ArrayLike, async_op: bool = False) -> Work:
        """Puts every member's `input`, in rank order, in every member's `output`."""
        with self._checking:
            room, mine = prepare_pair(output, input)
        return self._block_call(mine, room).run(self._native.all_gather, async_op)

    def scatter(self, output: ArrayLike, input: ArrayLike = None, src: int = 0, async_op: bool = False) -> Work:
        """Cuts the `input` of `src` into equal blocks, and puts each member's in its `output`."""
        with self._checking:
            if (src := self._rank(src)) == self.my_pe:
                room, blocks = prepare_pair(output, input)
            else:
                room = prepare(output, "output", is_read=False, is_written=True)
                blocks = empty_like(room)
        return self._block_call(blocks, room).run(_with(self._native.scatter, src), async_op, self._next_block(blocks))

    def reduce_scatter(self, output: ArrayLike, input: ArrayLike, op: str = "sum", async_op: bool = False) -> Work:
        """Combines the members' `input`, cuts that into equal blocks, and puts each member's in its `output`."""
        with self._checking:
            room, blocks = prepare_pair(output, input)
            reduction = blocks.buffer.reduction(op)
        call = self._block_call(blocks, room)
        if op == "avg":
            call.store_at_end()
        return call.run(_with(self._native.reduce_scatter, reduction), async_op, self.my_pe * room.buffer.count)

    def all_to_all(self, output: ArrayLike, input: ArrayLike, async_op: bool = False) -> Work:
        """Cuts `input` into equal blocks, and sends each member its own. Block `i` of `output` is from rank `i`."""
        with self._checking:
            room, blocks = prepare_pair(output, input)
        return self._block_call(blocks, room).run(self._native.all_to_all, async_op, self._next_block(blocks))

    def all_to_all_varying(self, input: ArrayLike, counts: Sequence[int], async_op: bool = False) -> Any:
        """Cuts `input` into blocks of `counts` items, and sends each member its own.

        Gives what came as one flat tensor or NumPy array, in rank order, and the number of items from each member.
        """
        with self._checking:
            blocks, counts = prepare(input, "input"), [operator.index(count) for count in counts]
            if not all(0 <= count <= blocks.buffer.count for count in counts):
                raise ValueError(f"`counts` must be from 0 to the {blocks.buffer.count} items of `input`: {counts}")
            source = identify(input)
        return self._block_call(blocks, empty_like(blocks)).run(
            lambda read, _, background: self._native.all_to_all_varying(read, counts, background),
            async_op,
            sum(counts[: self.my_pe + 1]),
            lambda came: (source.of_memory(came[0]), came[1]),
        )

    def scan(self, data: ArrayLike, op: str = "sum", async_op: bool = False) -> Work:
        """Replaces each item of `data` with its combination over the ranks up to and including this one."""
        return self._scan(data, op, [], async_op)

    def exclusive_scan(self, data: ArrayLike, op: str = "sum", identity: complex = 0, async_op: bool = False) -> Work:
        """Replaces each item of `data` with its combination over the lower ranks, or on rank 0 with `identity`."""
        return self._scan(data, op, [identity], async_op)

    def _scan(self, data: ArrayLike, op: str, identity: list[complex], async_op: bool) -> Work:
        from ._dtypes import convert_plain

        with self._checking:
            staged = prepare(data, "data", is_written=True)
            buffer, reduction = staged.buffer, staged.buffer.reduction(op)
            item = convert_plain(identity, buffer.dtype).reshape(()).tobytes() if identity else None
        return self._in_pieces(self._native.scan, staged, async_op, reduction, item)
