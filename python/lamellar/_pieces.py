"""Runs a long call in pieces, so that staging one overlaps with sending another."""

import functools
from collections.abc import Callable
from typing import Any

from ._futures import Step
from ._job import Job
from ._native import Buffer
from ._staging import Staged

Call = Callable[[Buffer, int, bool], Any]
"""A native call on a piece, given the position of its first item and whether it runs in the background."""


def run_in_pieces(
    job: Job, piece_bytes: int, staged: Staged, call: Call, async_op: bool, is_collective: bool, result: object = None
) -> Any:
    """The cuts depend only on the length, since the members of a collective must agree on them."""
    buffer, count = staged.buffer, staged.buffer.count
    if count * buffer.item_size <= 2 * piece_bytes:
        staged.load(count)
        return job.run(call(buffer, 0, async_op), async_op, lambda _: staged.finish(result))

    step = max(1, piece_bytes // buffer.item_size)
    steps: list[Step] = []
    if is_collective:
        # Pieces of different wholes could match, so the wholes are compared first.
        steps.append((job.run(call(buffer.without_bytes(), 0, async_op), async_op), bool))
    for start in range(0, count, step):
        end = min(count, start + step)
        staged.load(end, min(count, end + step))
        work = job.run(call(buffer.piece(start, step), start, async_op), async_op)
        store = functools.partial(_store, staged, end, result)
        if async_op:
            steps.append((work, store))
        else:
            store(None)
    return job.operations.in_order(steps) if async_op else result


def _store(staged: Staged, end: int, result: object, _: object) -> object:
    staged.store(end)
    return staged.finish(result) if end == staged.buffer.count else None
