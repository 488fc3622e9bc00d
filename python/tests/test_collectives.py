import asyncio
import concurrent.futures
import operator
import time

import ml_dtypes
import numpy as np
import pytest

import lamellar

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
UFUNCS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


def items(pe, length, dtype):
    """Small whole numbers, whose sums and products every type holds exactly."""
    values = np.random.default_rng(pe).integers(0, 4, length)
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


def finish(work, async_op):
    return work.result() if async_op else work


@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_on_any_pe_wins_min_and_max(op):
    def main(world):
        inputs = np.array([[np.nan, 1, 2], [3, np.nan, 4]])
        expected = UFUNCS[op].reduce(inputs)
        for dtype in FLOATS:
            data = inputs[world.my_pe].astype(dtype)
            world.all_reduce(data, op)
            np.testing.assert_array_equal(data.astype(float), expected)

        array = world.array(3, "float64")
        array.update("store", [2], 3)
        world.barrier()
        array.update(op, [0, 1, 2], inputs[world.my_pe])
        world.barrier()
        np.testing.assert_array_equal(array[[0, 1, 2]], expected)
        assert np.isnan(array.reduce(op))

    lamellar.run(main, 2)


@pytest.mark.parametrize("pes", [1, 2, 3])
def test_reductions_agree_with_numpy(pes):
    def main(world):
        me, ran = world.my_pe, 0
        cases = [(dtype, UFUNCS | BITWISE) for dtype in [*INTEGERS, "bool"]] + [(dtype, UFUNCS) for dtype in FLOATS]
        cases += [(dtype, {"sum": np.add, "product": np.multiply}) for dtype in ["complex64", "complex128"]]
        for dtype, ops in cases:
            for length in [0, 6, 60_000]:
                inputs = np.stack([items(pe, length, dtype) for pe in range(pes)])
                for op, ufunc in ops.items():
                    prefixes = ufunc.accumulate(inputs, dtype=inputs.dtype)
                    data = inputs[me].copy()
                    world.all_reduce(data, op)
                    assert np.array_equal(data, prefixes[-1]), (dtype, op)

                    data = inputs[me].copy()
                    world.reduce(data, pes - 1, op)
                    assert np.array_equal(data, prefixes[-1] if me == pes - 1 else inputs[me])

                    block = np.empty(length // pes, dtype)
                    world.reduce_scatter(block, inputs[me], op)
                    assert np.array_equal(block, np.split(prefixes[-1], pes)[me])

                    data = inputs[me].copy()
                    world.scan(data, op)
                    assert np.array_equal(data, prefixes[me])

                    data = inputs[me].copy()
                    world.exclusive_scan(data, op, identity=1)
                    assert np.array_equal(data, prefixes[me - 1] if me else np.ones(length, dtype))
                    ran += 1
        return ran

    assert lamellar.run(main, pes) == [249] * pes


def test_avg_divides_and_differs_from_sum():
    def main(world):
        for dtype in [*FLOATS, "complex64"]:
            data = np.full(5, 1 + 2 * world.my_pe, dtype)
            world.all_reduce(data, "avg")
            assert (data == 2).all()
        with pytest.raises(TypeError, match="cannot combine int64"):
            world.all_reduce(np.zeros(1, "int64"), "avg")
        team = world.split(0)
        with pytest.raises(lamellar.Mismatch, match="by Average"):
            team.all_reduce(np.zeros(1), ["avg", "sum"][world.my_pe])

    lamellar.run(main, 2)


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("step", [1, -2])
def test_data_moves_between_plain_and_strided_arrays(async_op, step):
    def main(world):
        me, pes = world.my_pe, world.num_pes

        def laid_out(values):
            # Only some PEs have strides, which must not matter to the others.
            own_step = step if me != 1 else 1
            array = np.zeros(len(values) * abs(own_step), "int32")[::own_step]
            array[:] = values
            return array

        for length in [0, 3, 100_000]:
            blocks = np.arange(pes * pes * length).reshape(pes, pes, length)
            data = laid_out(blocks[me, 0])
            finish(world.broadcast(data, 2, async_op=async_op), async_op)
            assert np.array_equal(data, blocks[2, 0])

            data = laid_out(blocks[me, 0])
            finish(world.all_reduce(data, async_op=async_op), async_op)
            assert np.array_equal(data, blocks[:, 0].sum(0))

            output = laid_out([0] * (pes * length))
            finish(world.all_gather(output, laid_out(blocks[me, 0]), async_op=async_op), async_op)
            assert np.array_equal(output, blocks[:, 0].ravel())

            output = laid_out([0] * (pes * length)) if me == 2 else None
            finish(world.gather(laid_out(blocks[me, 1]), output, 2, async_op=async_op), async_op)
            assert me != 2 or np.array_equal(output, blocks[:, 1].ravel())

            output, whole = laid_out([0] * length), laid_out(blocks[0].ravel()) if me == 0 else None
            finish(world.scatter(output, whole, 0, async_op=async_op), async_op)
            assert np.array_equal(output, blocks[0, me])

            output = laid_out([0] * (pes * length))
            finish(world.all_to_all(output, laid_out(blocks[me].ravel()), async_op=async_op), async_op)
            assert np.array_equal(output, blocks[:, me].ravel())

        work = world.all_to_all_varying(laid_out([me] * 3), [0, 1, 2], async_op=async_op)
        came, counts = finish(work, async_op)
        assert (came.tolist(), came.dtype, counts) == (sorted([0, 1, 2] * me), "int32", [me] * 3)

    lamellar.run(main, 3)


def test_layout_does_not_change_the_order_of_items():
    def main(world):
        data = np.arange(6.0).reshape(2, 3).copy(order="CF"[world.my_pe])
        world.all_reduce(data)
        return data.tolist()

    assert lamellar.run(main, 2) == [[[0, 2, 4], [6, 8, 10]]] * 2


def test_an_input_may_be_part_of_the_output():
    def main(world):
        whole = np.full((2, 50_000), world.my_pe + 1)
        world.all_gather(whole, whole[world.my_pe])
        assert (whole == [[1], [2]]).all()
        whole *= world.my_pe + 1
        world.all_to_all(whole, whole)
        return whole[:, -1].tolist()

    assert lamellar.run(main, 2) == [[1, 2], [2, 4]]


@pytest.mark.parametrize("async_op", [False, True])
def test_object_collectives(async_op):
    def main(world):
        me, how = world.my_pe, {"async_op": async_op}
        assert finish(world.broadcast_object({"f": abs} if me == 1 else None, 1, **how), async_op) == {"f": abs}
        assert finish(world.gather_object("ab"[:me], 2, **how), async_op) == (["", "a", "ab"] if me == 2 else None)
        arrays = finish(world.all_gather_object(np.full(me * 50_000, me), **how), async_op)
        assert [(len(array), array.sum(), array.flags.writeable) for array in arrays] == [
            (pe * 50_000, pe * pe * 50_000, True) for pe in range(3)
        ]
        assert finish(world.scatter_object([None, 1, [2]] if me == 0 else None, **how), async_op) == [None, 1, [2]][me]
        came = finish(world.all_to_all_object([(me, pe) for pe in range(3)], **how), async_op)
        assert came == [(pe, me) for pe in range(3)]
        assert finish(world.all_reduce_object(str(me), **how), async_op) == "012"
        assert finish(world.scan_object(me + 2, operator.mul, **how), async_op) == [2, 6, 24][me]
        assert finish(world.exclusive_scan_object([me], identity=[], **how), async_op) == [[], [0], [0, 1]][me]

    lamellar.run(main, 3)


def test_a_background_call_goes_on_while_its_pe_does_not_wait(tmp_path):
    def main(world):
        data = np.ones(1 << 20)
        if world.my_pe == 1:
            world.all_reduce(data)
            (tmp_path / "done").touch()
        else:
            work = world.all_reduce(data, async_op=True)
            while not ((tmp_path / "done").exists() and work.done()):
                time.sleep(0.01)
        return data.sum()

    assert lamellar.run(main, 2) == [2 << 20] * 2


def test_futures_can_be_awaited_timed_out_and_taken_in_any_order():
    def main(world):
        arrays = [np.full(70_000, float(number)) for number in range(20)]
        works = [world.all_reduce(array, async_op=True) for array in arrays]
        for work in works[:: 1 - 2 * world.my_pe]:
            assert isinstance(work, concurrent.futures.Future) and work.result() is None
        assert [array[-1] for array in arrays] == list(range(0, 40, 2))

        if world.my_pe == 0:
            work = world.barrier(async_op=True)
            with pytest.raises(TimeoutError):
                work.result(0.05)
            world.send_object("go", 1)
            assert concurrent.futures.wait([work]).done == {work}
        else:
            world.recv_object(0)
            world.barrier()

        async def both():
            return await asyncio.gather(*(world.all_gather_object(word, async_op=True) for word in "ab"))

        return asyncio.run(both())

    assert lamellar.run(main, 2) == [[["a", "a"], ["b", "b"]]] * 2


def test_teams():
    def main(world):
        half = world.split(world.my_pe % 2, key=-world.my_pe)
        members = half.all_gather_object(world.my_pe)
        assert members == [half.to_world(rank) for rank in range(2)]
        assert half.rank_of(world.my_pe) == half.my_pe and half.rank_of(1 - world.my_pe % 2) is None
        assert half.call(1 - half.my_pe, lambda: (half.my_pe, world.my_pe)) == (1 - half.my_pe, world.my_pe ^ 2)
        assert world.split_by_host().num_pes == 4
        pair = world.subteam([3, 0])
        return members, pair and pair.my_pe

    assert lamellar.run(main, 4) == [([2, 0], 1), ([3, 1], None), ([2, 0], None), ([3, 1], 0)]


def test_calls_that_differ_are_named():
    def main(world):
        data = np.ones(4, ["float16", "int16"][world.my_pe])
        with pytest.raises(lamellar.Mismatch) as caught:
            world.all_reduce(data)
        assert "4 × float16" in str(caught.value) and "4 × int16" in str(caught.value)
        assert (data == 1).all()
        # The shutdown then succeeds too.
        return world.shrink().all_gather_object(world.my_pe)

    assert lamellar.run(main, 2) == [[0, 1]] * 2


@pytest.mark.parametrize("pes_per_host", ["", "2"])
def test_one_members_bad_arguments_fail_that_call_on_all(monkeypatch, pes_per_host):
    monkeypatch.setenv("LAMELLAR_PES_PER_HOST", pes_per_host)
    monkeypatch.delenv("LAMELLAR_BACKEND", raising=False)

    def main(world):
        for culprit in range(world.num_pes):
            is_bad = world.my_pe == culprit
            error = (TypeError, ValueError) if is_bad else lamellar.Mismatch
            cause = "" if is_bad else f"PE {culprit} gave bad arguments"
            for length in [1, 2000, 300_000]:
                data = np.ones(length)
                data.flags.writeable = not is_bad
                with pytest.raises(error, match=cause + ".*read-only"):
                    world.all_reduce(data)
                assert (data == 1).all()
            with pytest.raises(error, match=cause + ".*generator"):
                world.all_gather_object((x for x in []) if is_bad else 1)
            with pytest.raises(error, match=cause + ".*negative"):
                world.array(-1 if is_bad else 5)
        return world.all_reduce_object(1)

    assert lamellar.run(main, 5) == [5] * 5
