"""Calls whose buffers are copied in pieces. Strided arrays take the path of tensors on a GPU."""

import itertools
import math

import numpy as np
import pytest

from lamellar._staging import _indices

PRELUDE = """
world = lamellar.init()
me, pes, n = world.my_pe, world.num_pes, 1_200_003

def holding(values, is_strided):
    array = np.zeros((len(values) // 3, 6))[:, ::2] if is_strided else np.zeros((len(values) // 3, 3))
    array[...] = values.reshape(-1, 3)
    return array

def of(pe, blocks=1):
    return np.arange(blocks * n) * 8.0 + pe
"""


def test_subarrays_cover_each_range_of_items_in_order():
    for shape in [(5,), (3, 4), (2, 1, 3), (2, 3, 4)]:
        array = np.arange(math.prod(shape)).reshape(shape)
        for start, end in itertools.combinations_with_replacement(range(array.size + 1), 2):
            covered = [item for index in _indices(shape, start, end) for item in array[index].flat]
            assert covered == list(range(start, end))


@pytest.mark.parametrize(
    ("pes", "backend", "per_host"), [(1, "shmem", 1), (2, "shmem", 2), (3, "shmem", 3), (3, "auto", 2)]
)
def test_long_calls_are_right_whichever_members_stage(scripts, pes, backend, per_host):
    program = """
for staging, async_op in [(range(pes), False), (range(pes), True), ([0], False), ([pes - 1], True)]:
    def check(name, input, expected, **options):
        input, output = holding(input, me in staging), holding(np.zeros(len(expected)), me in staging)
        work = getattr(world, name)(**{"data" if name == "gather" else "input": input}, output=output,
                                    async_op=async_op, **options)
        if async_op:
            work.result()
        assert (name == "gather" and me != 0) or np.array_equal(output.reshape(-1), expected), name

    own = slice(me * n, (me + 1) * n)
    total = sum(of(pe, pes) for pe in range(pes))[own]
    check("gather", of(me), np.concatenate([of(pe) for pe in range(pes)]))
    check("all_gather", of(me), np.concatenate([of(pe) for pe in range(pes)]))
    check("scatter", of(me, pes), of(0, pes)[own])
    check("all_to_all", of(me, pes), np.concatenate([of(pe, pes)[own] for pe in range(pes)]))
    check("reduce_scatter", of(me, pes), total)
    check("reduce_scatter", of(me, pes), total / pes, op="avg")
    came, _ = world.all_to_all_varying(holding(of(me, pes), me in staging), [n] * pes)
    assert np.array_equal(came, np.concatenate([of(pe, pes)[own] for pe in range(pes)]))

    # The message is shorter than the room, whose end must stay as it is.
    room = holding(np.full(2 * n, -1.0), me in staging)
    sending = world.send(holding(of(me), me in staging), (me + 1) % pes, async_op=True)
    received = world.recv(room, async_op=async_op)
    assert (received.result() if async_op else received).count == n
    sending.result()
    assert np.array_equal(room.reshape(-1), np.concatenate([of((me - 1) % pes), np.full(n, -1.0)]))

    both = holding(of(me, pes), me in staging)
    world.all_to_all(both, both)
    assert np.array_equal(both.reshape(-1), np.concatenate([of(pe, pes)[own] for pe in range(pes)]))
print("right")
"""
    settings = {"LAMELLAR_BACKEND": backend, "LAMELLAR_PES_PER_HOST": str(per_host)}
    assert scripts.lines(PRELUDE + program, pes=pes, env=settings) == ["right"] * pes


def test_the_first_piece_arrives_before_the_last_is_loaded(scripts):
    program = """
from lamellar._staging import _Copied

room = holding(np.zeros(3 * n), True)
if me == 0:
    begin_load = _Copied.begin_load

    def held_up(self, start, end):
        if end >= 3 * n:
            print(world.recv_object(1))
        return begin_load(self, start, end)

    _Copied.begin_load = held_up
    world.send(holding(of(1, 3), True), 1)
else:
    work = world.recv(room, 0, async_op=True)
    while room[0, 0] == 0:
        time.sleep(0.001)
    world.send_object("stored", 0)
    work.result()
    print(np.array_equal(room.reshape(-1), of(1, 3)))
"""
    assert scripts.lines(PRELUDE + program, pes=2) == ["True", "stored"]


def test_a_staged_call_that_fails_raises_and_changes_nothing(scripts):
    program = """
output = holding(np.zeros((2 + 2 * me) * n), True)
if me == 1:
    try:
        world.recv(holding(np.zeros(n), True), 0)
    except lamellar.Mismatch as error:
        print("holds 1200003" in str(error))
else:
    try:
        world.send(holding(of(0, 2), True), 1)
    except lamellar.Mismatch as error:
        print("holds 1200003" in str(error))
team = world.split(0)
try:
    team.all_gather(output, holding(of(1, 1 + me), True))
except lamellar.Mismatch:
    print(not output.any())
if me == 1:
    try:
        world.recv(output, 0)
    except lamellar.Mismatch as error:
        print("PE 0" in str(error))
"""
    assert scripts.lines(PRELUDE + program, pes=2) == ["True"] * 5
