"""Stages a long call in pieces, so that copying one overlaps with sending another."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._futures import Future, Step
from ._job import Job
from ._native import Buffer, Progress
from ._staging import Staged

Call = Callable[[Buffer, int, bool], Any]
"""A native call on a piece, given the position of its first item and whether it runs in the background."""


NativeCall = Callable[[Buffer, Buffer, bool], Any]
"""A native call on an input and an output, given whether it runs in the background."""


def _is_long(staged: Staged, piece_bytes: int) -> bool:
    return staged.buffer.count * staged.buffer.item_size > 2 * piece_bytes


def _loaded(staged: Staged, step: int, starts: Iterable[int]) -> Iterator[int]:
    """Gives the start of each piece once that is loaded, and the next has been begun."""
    previous = None
    for start in starts:
        current = start, staged.begin_load(start, start + step)
        if previous:
            previous[1]()
            yield previous[0]
        previous = current
    if previous:
        previous[1]()
        yield previous[0]


def run_in_pieces(
    job: Job, piece_bytes: int, staged: Staged, call: Call, async_op: bool, is_collective: bool, result: object = None
) -> Any:
    """Makes one call for each piece. The cuts depend only on the length, since the members must agree on them."""
    buffer, count = staged.buffer, staged.buffer.count
    if not _is_long(staged, piece_bytes):
        staged.begin_load(0, count)()
        return job.run(call(buffer, 0, async_op), async_op, lambda _: staged.finish(result))

    def store(start: int, _: object) -> object:
        staged.begin_store(start, start + step)
        return result

    step = max(1, piece_bytes // buffer.item_size)
    steps: list[Step] = []
    if is_collective:
        # Pieces of different wholes could match, so the wholes are compared first.
        steps.append((job.run(call(buffer.without_bytes(), 0, async_op), async_op), bool))
    try:
        for start in _loaded(staged, step, range(0, count, step)):
            work = job.run(call(buffer.piece(start, step), start, async_op), async_op)
            if async_op:
                steps.append((work, functools.partial(store, start)))
            else:
                store(start, None)
    finally:
        staged.wait_for_stores()
    return job.operations.in_order(steps, at_end=staged.wait_for_stores) if async_op else result


class BlockCall:
    """One native call from an input to an output, which sends each piece once that has been loaded.

    Only this member's copies are cut, so a member whose buffers are used in place pays nothing.
    """

    def __init__(self, job: Job, piece_bytes: int, read: Staged, written: Staged, is_receive: bool = False) -> None:
        self._job, self._read, self._written, self._is_receive = job, read, written, is_receive
        self._step = max(1, piece_bytes // read.buffer.item_size)
        self._cuts_input, self._cuts_output = (it.is_copy and _is_long(it, piece_bytes) for it in (read, written))
        self._stored: set[int] = set()

    def store_at_end(self) -> None:
        """For a call that changes its output after that has come."""
        self._cuts_output = False

    def run(self, call: NativeCall, async_op: bool, first: int = 0, convert: Callable[[Any], Any] | None = None) -> Any:
        """Loading starts at the item `first`, which the call needs first, and wraps around."""
        self._convert = convert
        read, written, operations = self._read.buffer, self._written.buffer, self._job.operations
        if not self._cuts_input:
            self._read.begin_load(0, read.count)()
        if not self._cuts_input and not self._cuts_output:
            outcome = call(read, written, async_op)
            return operations.track(outcome, self._finish, not self._is_receive) if async_op else self._finish(outcome)

        progress = Progress(read if self._cuts_input else None, written if self._cuts_output else None, self._step)
        operation = call(read.with_progress(progress), written.with_progress(progress), True)
        track = functools.partial(operations.track, is_awaited=not self._is_receive)
        work: Future[Any] = track(operation)
        try:
            starts = range(0, read.count if self._cuts_input else 0, self._step)
            turn = first // self._step
            for start in _loaded(self._read, self._step, [*starts[turn:], *starts[:turn]]):
                progress.note_loaded(start // self._step)
            pieces = range(-(-written.count // self._step) if self._cuts_output else 0)
            steps: list[Step] = [(track(operation.complete_piece(progress, it)), self._store) for it in pieces]
            whole = operations.in_order(
                [*steps, (work, self._finish)], not self._is_receive, self._written.wait_for_stores
            )
            return whole if async_op else whole.result()
        except BaseException:
            operations.cancel(work)
            raise

    def _store(self, piece: int | None) -> None:
        if piece is not None:
            self._stored.add(piece)
            self._written.begin_store(piece * self._step, (piece + 1) * self._step)

    def _finish(self, outcome: Any) -> Any:
        if self._written.is_copy:
            count = outcome.count if self._is_receive else self._written.buffer.count
            for start in range(0, count, self._step):
                if start // self._step not in self._stored:
                    self._written.begin_store(start, min(count, start + self._step))
            self._written.wait_for_stores()
        return outcome if self._convert is None else self._convert(outcome)
